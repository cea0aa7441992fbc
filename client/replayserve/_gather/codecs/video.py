"""Decoding video packets with PyAV. A decoder sees only packets, never a container, a path or a URL.

A row's parameters are the stream's `format`, `extradata`, `colorspace` and `color_range`, and for a depth
video also `depth`, which `_millimetres` explains. Its payload is packets in decoding order, each after a
`PACKET_HEADER` of its size and its place in display order.
"""

import os
import struct
import threading
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from ...frame import Array

PACKET_HEADER = struct.Struct("<Ii")
# FFmpeg's decoder for each format. It has hundreds more, which are far less used and tested.
DECODER_NAMES = {"av1": "libdav1d", "h264": "h264", "hevc": "hevc", "vp9": "vp9", "mpeg4": "mpeg4"}

_DEPTH_CODES = 4096
_KEPT_DECODERS = 8
_SPARE_PIXELS = (
    1 << 20
)  # decoders round frames up to whole blocks, and the limit applies to their buffers too


class Decoder:
    """Turns packets into arrays of `shape`, which is (H, W, C). Only one thread may use it at a time."""

    def __init__(self, parameters: Mapping[str, Any], shape: tuple[int, ...], threads: int = 1):
        """More `threads` pay only in a long series of packets."""
        import av

        context: Any = av.CodecContext.create(DECODER_NAMES[parameters["format"]], "r")
        context.thread_count, context.thread_type = threads, "AUTO"
        context.options = {"max_pixels": str(2 * shape[0] * shape[1] + _SPARE_PIXELS)}
        context.extradata = parameters["extradata"] or None
        context.colorspace, context.color_range = parameters["colorspace"], parameters["color_range"]
        self._context, self._new_packet = context, av.Packet
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._reformat_options = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 17 else {}
        self._depths = _millimetres(*parameters["depth"]) if "depth" in parameters else None

    def decode(self, content: Any, place: int) -> list[Any]:
        """The frames that are ready after this packet. Each has its packet's `place` as its `pts`."""
        packet = self._new_packet(len(content))  # unlike a wrapped buffer, this has the padding FFmpeg needs
        packet.update(content)
        packet.pts = place
        return self._context.decode(packet)

    def drain(self) -> list[Any]:
        """The frames that were held back for reordering. `reset` must follow."""
        return self._context.decode(None)

    def reset(self) -> None:
        if self._context.is_open:
            self._context.flush_buffers()

    def convert(self, frame: Any, out: Array) -> None:
        if (frame.height, frame.width) != out.shape[:2]:
            raise ValueError(f"it has {frame.height}x{frame.width} pixels, not {out.shape[0]}x{out.shape[1]}")
        layout = "gray12le" if self._depths is not None else {1: "gray", 3: "rgb24"}[out.shape[2]]
        plane: Any = self._reformatter.reformat(frame, format=layout, **self._reformat_options).planes[0]
        dtype = np.dtype(np.uint8 if self._depths is None else "<u2")
        strides = plane.line_size, out.shape[2] * dtype.itemsize, dtype.itemsize
        pixels = np.ndarray(out.shape, dtype, plane, strides=strides)
        out[...] = pixels if self._depths is None else self._depths.take(pixels, mode="clip")


@lru_cache(8)
def _millimetres(nearest: float, farthest: float, shift: float | None) -> Array:
    """The depth of each 12-bit code, in whole millimetres.

    The codes are evenly spaced from `nearest` to `farthest` metres, or in log(metres + shift) if there is a
    shift. The arithmetic is in float32, so that depths round as they do in LeRobot.
    """
    low, high = (nearest, farthest) if shift is None else np.log([nearest + shift, farthest + shift])
    step = np.float32((high - low) / (_DEPTH_CODES - 1))
    metres = np.arange(_DEPTH_CODES, dtype=np.float32) * step + np.float32(low)
    if shift is not None:
        metres = np.exp(metres.astype(np.float64)).astype(np.float32) - np.float32(shift)
    return np.rint(metres.clip(nearest, farthest) * np.float32(1000))


def packets_in(payload: memoryview) -> Iterator[tuple[memoryview, int, int]]:
    """Each packet, its place in display order, and where it ends in the payload."""
    stop = 0
    while stop < len(payload):
        size, place = PACKET_HEADER.unpack_from(payload, stop)
        start, stop = stop + PACKET_HEADER.size, stop + PACKET_HEADER.size + size
        if not size or stop > len(payload):
            raise ValueError("a packet is cut off")
        yield payload[start:stop], place, stop


_of_thread = threading.local()


def _decoder_for(parameters: Mapping[str, Any], shape: tuple[int, ...]) -> Decoder:
    """This thread's decoder for such rows. Opening one costs more than decoding a frame does."""
    decoders = vars(_of_thread).setdefault("decoders", {})
    key = os.getpid(), repr(parameters), shape
    if key not in decoders:
        if len(decoders) >= _KEPT_DECODERS:
            del decoders[next(iter(decoders))]
        decoders[key] = Decoder(parameters, shape)
    return decoders[key]


def decode_run(parameters: Mapping[str, Any], payload: memoryview, outs: Mapping[int, Array]) -> None:
    """Decode the frames whose packets end at the keys of `outs`."""
    packets = list(packets_in(payload))
    wanted = {place: outs[stop] for _, place, stop in packets if stop in outs}
    if len(wanted) != len(outs):
        raise ValueError("it does not end with a packet")
    decoder = _decoder_for(parameters, next(iter(outs.values())).shape)

    def take(frames: list[Any]) -> None:
        for frame in frames:
            if frame.pts in wanted:
                decoder.convert(frame, wanted.pop(frame.pts))

    try:
        for content, place, _ in packets:
            take(decoder.decode(content, place))
        if wanted:
            take(decoder.drain())
    finally:
        decoder.reset()
    if wanted:
        raise ValueError("its packets give no picture")
