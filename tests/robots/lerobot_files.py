"""Small LeRobot datasets in each layout, written with PyAV and pyarrow alone, and their true values."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FPS = 30
TASKS = ["lift the <red> cube", "öffne die Schublade"]
CAMERA = "observation.images.top"
# Short and long groups of pictures, in display order and out of it. x265's are open by default.
ENCODINGS = {
    "av1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "h264": ("libx264", {"g": "2"}),
    "h264 reordered": ("libx264", {"g": "250", "bf": "3", "b_strategy": "0"}),
    "hevc open": ("libx265", {"x265-params": "log-level=none:keyint=6:bframes=3:b-adapt=0:scenecut=0"}),
}

os.environ.setdefault("SVT_LOG", "0")


def pictures(episode, length, size=(64, 64)):
    """Each frame shows a bar whose place is its step, on a colour that is its episode."""
    frames = np.full((length, *size, 3), (40 * episode + 20, 90, 200 - 30 * episode), np.uint8)
    for step, frame in enumerate(frames):
        frame[8:40, 2 * step % size[1] :][:, :6] = 255
    return frames


def write_video(path, clips, encoding="h264", *, times=None):
    """Encode the clips one after another, and return the frames as a plain decoder gives them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames, (encoder, options) = np.concatenate(clips), ENCODINGS.get(encoding, (encoding, {}))
    firsts = np.cumsum([0, *map(len, clips)])
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream(encoder, FPS, dict(options))
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "yuvj420p" if encoder == "mjpeg" else "yuv444p" if stream.width % 2 else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 100 * FPS)
        # As root, SVT-AV1 gives the thread that opens it real-time priority, which its children inherit.
        with ThreadPoolExecutor(1) as opener:
            opener.submit(container.start_encoding).result()
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = 100 * number if times is None else round(times[number] * 100 * FPS)
            if number in firsts and encoding != "hevc open":
                frame.pict_type = av.video.frame.PictureType.I
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    with av.open(str(path)) as container:
        decoded = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    return np.split(decoded, firsts[1:-1])


def as_file(frame, format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, format)
    return buffer.getvalue()


def write_lerobot(folder, version="v3.0", lengths=(9, 14, 5), encoding="h264", *, more=None, without=()):
    """Return each episode's values by key. With `encoding="png"`, the camera is images.

    `more` maps further keys to functions of an episode's number and length. In v3.0, the rows go to a new
    file after two episodes and the camera after one, since they do so independently.
    """
    episodes = [_values(number, lengths, more or {}) for number in range(len(lengths))]
    episodes = [{key: rows for key, rows in episode.items() if key not in without} for episode in episodes]
    features = {key: _feature(key, rows) for key, rows in episodes[0].items()}
    features[CAMERA] = {"dtype": "image" if encoding == "png" else "video", "shape": [64, 64, 3]}
    features[CAMERA]["names"] = ["height", "width", "channels"]
    is_v3, numbers = version == "v3.0", range(len(lengths))
    where = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    data_path = (
        f"data/{where}.parquet" if is_v3 else "data/chunk-{episode_chunk:03d}/{episode_index:06d}.parquet"
    )
    video_path = (
        f"videos/{{video_key}}/{where}.mp4" if is_v3 else "videos/{video_key}/{episode_index:06d}.mp4"
    )

    def files(template, first_group):
        groups = [numbers[:first_group], numbers[first_group:]] if is_v3 else [[each] for each in numbers]
        for file, group in enumerate(filter(None, groups)):
            place = {"chunk_index": 0, "file_index": file, "episode_index": file, "episode_chunk": file // 2}
            (path := folder / template.format(video_key=CAMERA, **place)).parent.mkdir(
                parents=True, exist_ok=True
            )
            yield file, path, group

    table = [{"episode_index": number, "length": length} for number, length in enumerate(lengths)]
    frames = [pictures(number, length) for number, length in enumerate(lengths)]
    for file, path, group in files(video_path, 1) if encoding != "png" else ():
        second = 0.0
        for number, decoded in zip(
            group, write_video(path, [frames[i] for i in group], encoding), strict=True
        ):
            frames[number] = decoded
            place = {"chunk_index": 0, "file_index": file, "from_timestamp": second}
            table[number] |= {f"videos/{CAMERA}/{name}": value for name, value in place.items()}
            second += lengths[number] / FPS
    for file, path, group in files(data_path, 2):
        columns = {key: _cells(np.concatenate([episodes[i][key] for i in group])) for key in episodes[0]}
        if encoding == "png":
            columns[CAMERA] = [
                {"bytes": as_file(frame), "path": "x.png"} for i in group for frame in frames[i]
            ]
        pq.write_table(pa.table(columns), path)
        for number in group:
            table[number] |= {"data/chunk_index": 0, "data/file_index": file}

    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    if is_v3:
        pq.write_table(pa.Table.from_pylist(table), folder / "meta/episodes/chunk-000/file-000.parquet")
        pq.write_table(
            pa.table({"task_index": [0, 1], "__index_level_0__": TASKS}), folder / "meta/tasks.parquet"
        )
    else:
        tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
        for name, lines in (("episodes", table), ("tasks", tasks)):
            (folder / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    info = {"codebase_version": version, "fps": FPS, "features": features, "chunks_size": 2}
    info |= {"data_path": data_path, "video_path": video_path, "total_episodes": len(lengths)}
    (folder / "meta/info.json").write_text(json.dumps(info | {"splits": {"train": "0:2", "val": "2:9"}}))
    return [
        episode | {CAMERA: frames[number], "task": np.array(TASKS)[episode["task_index"]]}
        for number, episode in enumerate(episodes)
    ]


def change_info(folder, **changes):
    path = folder / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def _values(number, lengths, more):
    length, steps = lengths[number], np.arange(lengths[number])
    state = np.random.default_rng(number).normal(size=(length, 4)).astype(np.float32)
    return {
        "observation.state": state,
        "action": np.tanh(state[:, :2] + state[:, 2:]),
        "next.reward": steps.astype(np.float32),
        "next.done": (steps == length - 1) & (number != 1),
        "next.success": (steps == length - 1) & (number == 0),
        **{key: make(number, length) for key, make in more.items()},
        "timestamp": (steps / FPS).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full(length, number),
        "index": sum(lengths[:number]) + steps,
        "task_index": (number + (steps > 10)) % 2,  # it changes within a long episode
    }


def _feature(key, rows):
    names = [f"{key[0]}{i}" for i in range(rows.shape[1])] if rows.ndim == 2 else None
    dtype = "string" if rows.dtype.kind == "U" else rows.dtype.name
    return {"dtype": dtype, "shape": rows.shape[1:] or [1], "names": names}


def _cells(rows):
    cells = pa.array(rows.ravel())
    for size in reversed(rows.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells
