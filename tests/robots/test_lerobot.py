"""Reading and writing LeRobot's folders."""

import json
import os
import re

import numpy as np
import pyarrow.parquet as pq
import pytest

import replayserve
from formats.support import load
from harness import run_cli
from replayserve.errors import BadFile, InvalidRequest
from replayserve_app.cli.local import convert
from replayserve_app.formats._reading import image_storage
from robots.lerobot_files import CAMERA, ENCODINGS, FPS, change_info, pictures, write_lerobot, write_video

TOP = "observations/images/top"
COLUMNS = {
    CAMERA: TOP,
    "observation.state": "observations/state",
    "action": "actions",
    "next.reward": "rewards",
    "next.done": "done",
    "next.success": "success",
}
SECOND_VIDEO = f"videos/{CAMERA}/chunk-000/file-001.mp4"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n"


def assert_has(source, truth, columns=COLUMNS):
    assert source.each("length") == [len(episode["index"]) for episode in truth]
    for key in truth[0]:
        assert source.values(columns.get(key, key)) == [episode[key].ravel().tolist() for episode in truth], (
            key
        )


@pytest.mark.parametrize(
    ("version", "encoding"),
    [("v2.0", "h264"), ("v2.1", "png"), ("v3.0", "png"), *(("v3.0", each) for each in ENCODINGS)],
)
def test_every_layout_and_codec_is_exact_in_each_exact_storage(tmp_path, version, encoding):
    truth = write_lerobot(tmp_path, version, (9, 14, 23), encoding)
    for storage, codec in (
        ("raw", None),
        ("zstd", "zstd"),
        ("source", "png" if encoding == "png" else "video"),
    ):
        source = load(tmp_path, image_storage=storage)
        assert_has(source, truth)
        assert source.header.columns[TOP].codec == codec
    assert source.each("terminated") == [True, False, True] and source.each("truncated") == [
        False,
        True,
        False,
    ]
    assert source.header.splits == {"train": [0, 1], "val": [2]}
    assert source.header.attributes["fps"] == FPS and source.header.attributes["names"]["actions"] == [
        "a0",
        "a1",
    ]


def test_jpeg_is_close_and_says_that_it_is_lossy(tmp_path):
    truth = write_lerobot(tmp_path)
    source = load(tmp_path, image_storage="jpeg")
    errors = np.abs(np.array(source.values(TOP)[1]) - truth[1][CAMERA].ravel())
    assert 0 < errors.mean() < 1.5 and TOP in source.warnings["lossy_images"]["message"]


def test_frames_stay_encoded_by_default_only_if_they_would_be_huge(tmp_path, monkeypatch):
    write_lerobot(tmp_path)
    assert load(tmp_path).header.columns[TOP].codec is None
    monkeypatch.setattr(image_storage, "LARGEST_RAW_BYTES", 28 * 64 * 64 * 3 - 1)
    assert load(tmp_path).header.columns[TOP].codec == "video"
    resized = load(tmp_path, image_size=32).header.columns[TOP]
    assert (resized.shape, resized.codec) == ((32, 32, 3), None)


def test_features_may_have_any_names(tmp_path):
    more = {
        "action.wrist": lambda number, length: np.full((length, 2), number + 0.5, np.float32),
        "action.gripper": lambda number, length: np.arange(length, dtype=np.float32),
        "observation.state.joints": lambda number, length: np.ones((length, 2, 3)),
        "observation.note": lambda number, length: np.array([f"note {number}"] * length),
        "speed": lambda number, length: np.arange(length),
    }
    truth = write_lerobot(tmp_path, encoding="png", more=more, without=["action"])
    source = load(tmp_path)
    assert source.header.action_parts == {"wrist": [0, 2], "gripper": [2, 3]}
    assert source.values("actions")[1][:6] == [1.5, 1.5, 0, 1.5, 1.5, 1]
    names = {"observation.state.joints": "observations/state.joints", "observation.note": "note"}
    plain = [{key: rows for key, rows in each.items() if not key.startswith("action.")} for each in truth]
    assert_has(source, plain, COLUMNS | names)

    chosen = load(
        tmp_path, columns={"observations": "speed", "actions": "action.wrist", "terminals": "next.success"}
    )
    assert [name for name in chosen.header.columns if name.startswith("observations")] == [
        "observations/speed"
    ]
    assert chosen.values("actions")[1][:2] == [1.5, 1.5] and chosen.each("terminated") == [True, False, False]


def test_missing_actions_and_rewards_are_zeros_with_a_warning(tmp_path):
    write_lerobot(tmp_path, encoding="png", without=["action", "next.reward", "next.done"])
    source = load(tmp_path)
    assert source.values("actions")[2] == source.values("rewards")[2] == [0] * 5
    assert {"missing_actions", "missing_rewards"} <= source.warnings.keys() and not any(
        source.each("terminated")
    )


def test_what_the_metadata_gets_wrong_follows_the_files(tmp_path):
    more = {
        "touch": lambda number, length: np.ones((length, 3)),
        "points": lambda number, length: np.ones((length, 2)),
    }
    truth = write_lerobot(tmp_path, encoding="mpeg4", more=more)
    features = json.loads((tmp_path / "meta/info.json").read_text())["features"]
    features["touch"]["shape"], features["points"]["shape"] = [1], [None]
    features[CAMERA] |= {"shape": [3, 64, 64], "info": {"video.is_depth_map": True}}
    change_info(tmp_path, features=features)
    source = load(tmp_path, image_storage="source")
    assert_has(source, [{key: rows for key, rows in each.items() if key != "points"} for each in truth])
    assert "'points' is neither numbers of one shape" in source.warnings["columns_skipped"]["message"]


def _shortened(folder):
    write_video(folder / SECOND_VIDEO, [pictures(1, 16)])


def _late_frame(folder):
    write_video(
        folder / SECOND_VIDEO, [pictures(1, 19)], times=(np.arange(19) + 0.2 * (np.arange(19) == 3)) / FPS
    )


def _cut_off(folder):
    (folder / SECOND_VIDEO).write_bytes((folder / SECOND_VIDEO).read_bytes()[:900])


def _scrambled(folder):
    content = bytearray((folder / SECOND_VIDEO).read_bytes())
    start = content.index(b"moov") - 700
    content[start : start + 600] = bytes(600)
    (folder / SECOND_VIDEO).write_bytes(content)


def _playlist(folder):
    (folder / SECOND_VIDEO).write_text("ffconcat version 1.0\nfile file-000.mp4\n")


def _dropped_row(folder):
    path = folder / "data/chunk-000/file-001.parquet"
    pq.write_table(pq.read_table(path).slice(1), path)


@pytest.mark.parametrize("storage", ["raw", "source"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / SECOND_VIDEO).unlink(), "missing the file 'videos/.*file-001.mp4'"),
        (
            lambda folder: (folder / SECOND_VIDEO).write_text(POINTER),
            "file-001.mp4', which is a Git LFS pointer",
        ),
        (
            lambda folder: (folder / "data/chunk-000/file-001.parquet").write_text(POINTER),
            "001.parquet'.* LFS",
        ),
        (
            lambda folder: (folder / "data/chunk-000/file-001.parquet").write_text("x"),
            "damaged.*001.parquet'",
        ),
        (_shortened, "file-001.mp4', which is too short: its 16 frames .* episode 2 needs"),
        (_late_frame, "file-001.mp4', which has no frame at the right time: step 3 of episode 1"),
        (_cut_off, "file-001.mp4', which is cut off, damaged or not MP4"),
        (_scrambled, "file-001.mp4', which is .*damaged"),
        (_playlist, "file-001.mp4', which is cut off, damaged or not MP4"),
        (
            lambda folder: write_video(folder / SECOND_VIDEO, [pictures(1, 19)], "mjpeg"),
            "001.mp4'.* codec 'mjpeg'",
        ),
        (
            lambda folder: write_video(folder / SECOND_VIDEO, [pictures(1, 19, (64, 96))]),
            r"001.mp4'.*\[64, 96\]",
        ),
        (_dropped_row, "4 consecutive rows of episode 2 in 'data/.*001.parquet'.* says 5"),
        (lambda folder: change_info(folder, codebase_version="v1.6"), "'v1.6' in meta/info.json"),
        (lambda folder: change_info(folder, storage_format="lance"), "storage_format 'lance'"),
        (lambda folder: change_info(folder, fps=0), "meta/info.json: fps is 0"),
        (lambda folder: change_info(folder, total_episodes=4), "counts 4 episodes, and 3 are listed"),
        (lambda folder: change_info(folder, video_path="../{file_index}.mp4"), "'../0.mp4', which leaves"),
        (lambda folder: change_info(folder, data_path="/{file_index}"), "'/0', which leaves"),
        (lambda folder: change_info(folder, data_path="{file_index.real}"), "template '{file_index.real}'"),
        (lambda folder: change_info(folder, data_path="{file_index:0999999999d}"), "path template"),
    ],
)
def test_bad_input_is_refused_with_its_file_and_its_cause(tmp_path, damage, cause, storage):
    write_lerobot(tmp_path)
    damage(tmp_path)
    with pytest.raises(BadFile, match=cause):
        load(tmp_path, image_storage=storage)


def test_an_import_says_what_it_chose_and_what_else_it_could(client, name, tmp_path, capsys):
    write_lerobot(tmp_path)
    words = client.upload(name, tmp_path).info.image_storage
    assert words.startswith("Frames are stored with image_storage=raw (about 344kB")
    assert re.findall(r"(\w+) \(about", words) == ["raw", "source", "zstd", "jpeg"]
    assert words in run_cli("upload", tmp_path, f"--name={name}", "--overwrite", f"--url={client.url}").stdout
    replayserve.open(tmp_path)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "storage", "dtype"),
    [
        ("av1", "source", "video"),
        ("h264 reordered", "source", "video"),
        ("h264", "raw", "image"),
        ("png", "source", "image"),
    ],
)
def test_an_export_reads_back_equal_and_keeps_its_video(client, name, tmp_path, encoding, storage, dtype):
    more = {"observation.grid": lambda number, length: np.full((length, 2, 3), number, np.int32)}
    truth = write_lerobot(tmp_path / "in", encoding=encoding, more=more)
    dataset = client.upload(name, tmp_path / "in", image_storage=storage)
    out = dataset.dump(tmp_path / "out", "lerobot")
    assert_has(load(out), truth, COLUMNS | {"observation.grid": "observations/grid"})
    info, stats = (json.loads((out / f"meta/{file}.json").read_text()) for file in ("info", "stats"))
    assert info["features"][CAMERA]["dtype"] == dtype and info["splits"] == {"train": "0:2", "val": "2:3"}
    actions = np.concatenate([episode["action"] for episode in truth])
    assert stats["action"]["q99"] == pytest.approx(np.quantile(actions, 0.99, axis=0))
    frames = np.concatenate([episode[CAMERA] for episode in truth]) / 255
    assert np.ravel(stats[CAMERA]["mean"]) == pytest.approx(frames.mean(axis=(0, 1, 2)))


@pytest.mark.skipif(
    not hasattr(os, "sched_getscheduler"), reason="this system does not tell a thread's policy"
)
def test_an_export_of_av1_keeps_its_ordinary_priority(tmp_path):
    """Only root can fail this, since the encoder asks for real-time priority as no other user."""
    write_lerobot(tmp_path / "in", encoding="av1")
    convert(str(tmp_path / "in"), tmp_path / "out", "lerobot", ["image_storage=source"])
    assert (tmp_path / "out/videos").exists()
    assert os.sched_getscheduler(0) != os.SCHED_FIFO


def test_an_export_keeps_the_numbers_of_its_tasks(client, name, tmp_path):
    truth = write_lerobot(tmp_path / "in", encoding="png")
    out = client.upload(name, tmp_path / "in").view(episodes=[1]).dump(tmp_path / "out", "lerobot")
    assert load(out).values("task_index") == [truth[1]["task_index"].tolist()] == [[1] * 11 + [0] * 3]


def test_episodes_that_share_their_key_frames_are_exported_as_images(client, name, tmp_path):
    truth = write_lerobot(tmp_path / "in", encoding="hevc open")
    out = (
        client.upload(name, tmp_path / "in", image_storage="source")
        .view(episodes=[2])
        .dump(tmp_path / "out", "lerobot")
    )
    assert load(out).values(TOP) == [truth[2][CAMERA].ravel().tolist()] and not (out / "videos").exists()


def test_video_of_a_size_that_no_encoder_takes_is_exported_as_images(client, name, tmp_path):
    write_lerobot(tmp_path / "in", "v2.1", lengths=[5])
    (frames,) = write_video(tmp_path / f"in/videos/{CAMERA}/000000.mp4", [pictures(0, 5, (65, 63))])
    out = client.upload(name, tmp_path / "in", image_storage="source").dump(tmp_path / "out", "lerobot")
    assert load(out).values(TOP) == [frames.ravel().tolist()] and not (out / "videos").exists()


def test_an_export_names_what_lerobot_cannot_hold(client, tmp_path):
    with pytest.raises(InvalidRequest, match="would lose: the final observations of 250 episodes"):
        client.dataset("pendulum").dump(tmp_path / "out", "lerobot")
    found = load(client.dataset("pendulum").dump(tmp_path / "out", "lerobot", lossy=True))
    assert (
        found.values("observations/state")[3] == client.dataset("pendulum")[3].observations.ravel().tolist()
    )
