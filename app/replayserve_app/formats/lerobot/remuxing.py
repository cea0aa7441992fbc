"""Puts the packets of a video column back into MP4 files, unchanged."""

import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from replayserve._gather.codecs import is_installed, split_row
from replayserve._gather.codecs.video import packets_in

from ...model import StoredEpisodes
from ...stopping import check_wanted
from .layout import VIDEO_MEGABYTES, VIDEO_PATH, new_file, place_of

# PyAV gives an output stream its parameters only through an encoder, although that never gets a frame.
_ENCODERS = {"av1": "libsvtav1", "h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9", "mpeg4": "mpeg4"}
_MOST_REORDERED = 16  # frames, in any of these formats


class _Packet(NamedTuple):
    step: int
    content: memoryview
    is_key: bool


class _Clip(NamedTuple):
    parameters: dict[str, Any]
    packets: list[_Packet]  # in decoding order


def _clips(source: StoredEpisodes, name: str) -> Iterator[_Clip | None]:
    """Each episode's video, or None if its rows are not exactly the frames of one, as when it was cut."""
    for episode, length in enumerate(source.episodes["length"].tolist()):
        check_wanted()
        yield _clip_of(source.read_stored(name, np.full(length, episode), np.arange(length)).tolist())


def _clip_of(rows: list[memoryview]) -> _Clip | None:
    packets: dict[int, _Packet] = {}
    first = split_row(rows[0])[0]
    for step, (parameters, payload) in enumerate(map(split_row, rows)):
        if parameters != first or first["codec"] != "video" or "depth" in first:
            return None
        run = list(packets_in(payload))
        for number, (content, place, _) in enumerate(run):
            shown_at = step - run[-1][1] + place
            known = packets.get(shown_at)
            if known and len(known.content) != len(content):
                return None
            packets[shown_at] = _Packet(shown_at, content, not number or bool(known and known.is_key))
    return _Clip(first, list(packets.values())) if packets.keys() == set(range(len(rows))) else None


def can_remux(source: StoredEpisodes, name: str) -> bool:
    column = source.header.columns[name]
    is_video = column.codec == "video" and column.shape[2] == 3 and is_installed("video")
    openable: list[dict[str, Any]] = []
    for clip in _clips(source, name) if is_video else [None]:
        if clip is None or (clip.parameters not in openable and not _can_open(clip.parameters, column.shape)):
            return False
        openable = [clip.parameters]
    return True


def _can_open(parameters: dict[str, Any], shape: tuple[int, ...]) -> bool:
    """Encoders refuse some sizes, such as odd ones, and a build of FFmpeg may lack an encoder."""
    import av

    try:
        with av.open(io.BytesIO(), "w", "mp4") as container:
            _add_stream(container, parameters, Fraction(30), shape)
    except (av.FFmpegError, ValueError):
        return False
    return True


def write_videos(
    source: StoredEpisodes, name: str, folder: Path, key: str, fps: float
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Return the feature's `info`, and the columns of the table of episodes that say where each one is."""
    import av

    height, width, _ = source.header.columns[name].shape
    rate, where = Fraction(fps).limit_denominator(100_000), []
    files, frames, nbytes = -1, 0, 0
    parameters: dict[str, Any] = {}
    with ExitStack() as stack:
        for clip in _clips(source, name):
            assert clip, "`can_remux` has passed"
            if clip.parameters != parameters or nbytes >= VIDEO_MEGABYTES << 20:
                stack.close()
                files, frames, nbytes, parameters = files + 1, 0, 0, clip.parameters
                path = new_file(folder, VIDEO_PATH.format(video_key=key, **place_of(files)))
                container = stack.enter_context(av.open(stack.enter_context(path.open("wb")), "w", "mp4"))
                stream = _add_stream(container, parameters, rate, (height, width))
            _mux(clip.packets, frames, stream, rate)
            start, frames = frames, frames + len(clip.packets)
            nbytes += sum(len(packet.content) for packet in clip.packets)
            where.append(place_of(files) | {"from_timestamp": start / fps, "to_timestamp": frames / fps})
    info = {"height": height, "width": width, "channels": 3, "codec": parameters["format"], "fps": fps}
    described = {f"video.{each}": value for each, value in info.items()}
    columns = {column: [entry[column] for entry in where] for column in where[0]}
    return described | {"video.is_depth_map": False, "has_audio": False}, columns


def _add_stream(container: Any, parameters: dict[str, Any], rate: Fraction, shape: tuple[int, ...]) -> Any:
    os.environ.setdefault("SVT_LOG", "0")  # or that encoder prints its settings
    quiet = {"x265-params": "log-level=none"} if parameters["format"] == "hevc" else {}
    stream: Any = container.add_stream(_ENCODERS[parameters["format"]], rate, quiet)
    context = stream.codec_context
    context.height, context.width = shape[:2]
    context.pix_fmt, context.colorspace, context.color_range = (
        "yuv420p",
        parameters["colorspace"],
        parameters["color_range"],
    )
    # As root, SVT-AV1 gives the thread that opens it real-time priority, which would starve all other work.
    with ThreadPoolExecutor(1) as opener:
        opener.submit(context.open).result()
    context.extradata = parameters["extradata"] or None
    return stream


def _mux(packets: list[_Packet], first: int, stream: Any, rate: Fraction) -> None:
    import av

    for number, (step, content, is_key) in enumerate(packets, first):
        packet = av.Packet(bytes(content))
        packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / rate, is_key
        # No packet may be decoded later than it is shown.
        packet.pts, packet.dts, packet.duration = first + step, number - _MOST_REORDERED, 1
        stream.container.mux(packet)
