"""Reads the frames of an MP4 file by their times, either decoded in one pass or as rows of packets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, groupby
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

from replayserve._gather.codecs import is_installed, row_header
from replayserve._gather.codecs.video import DECODER_NAMES, PACKET_HEADER, Decoder
from replayserve._gather.encoded import CORES
from replayserve.errors import BadFile, InvalidRequest

from ...model import Array, Column
from ...schema import MAX_ROW_BYTES
from .images import MAX_PIXELS

_PACKET = np.dtype([("position", "<i8"), ("size", "<i8"), ("pts", "<i8"), ("is_key", "?")])
_NOTES_START = b"\x4e\x01\x05"  # the header of a unit of supplemental information, of the kind "user data"
_TOLERANCE_SECONDS = 1e-4  # as LeRobot's
_DECODER_THREADS = min(CORES, 4)  # cameras are decoded side by side too, and each thread holds frames


class Video:
    """An index of a file's packets, which are numbered in decoding order. It holds no open file.

    Attributes:
        size: The height and the width of a frame.
        is_depth: Whether its frames are depth, and not pictures.
    """

    def __init__(self, path: Path, label: str, depth: list[float | None] | None = None):
        """Messages call the file `label`. If its frames are 12-bit grey, `depth` goes into their rows."""
        if not is_installed("video"):
            raise InvalidRequest(f"has the video {label!r}; reading that needs replayserve's 'robots' extra")
        self._path, self._label = path, label
        with self._reading() as file, _demuxer(file) as container:
            if not container.streams.video:
                raise self._refusal("has no pictures")
            stream = container.streams.video[0]
            self._parameters = self._describe(stream.codec_context)
            self.is_depth = bool(depth) and (stream.codec_context.pix_fmt or "").startswith("gray12")
            if self.is_depth:
                self._parameters["depth"] = depth
            self.size: tuple[int, int] = stream.codec_context.height, stream.codec_context.width
            whole = (packet for packet in container.demux(stream) if packet.size and not packet.is_corrupt)
            entries = ((packet.pos, packet.size, packet.pts, packet.is_keyframe) for packet in whole)
            self._packets, time_base = np.fromiter(entries, _PACKET), float(stream.time_base)
        if not len(self._packets):
            raise self._refusal("has no frames")
        self._shown = np.argsort(self._packets["pts"], kind="stable")  # the packets in display order
        self._places = np.argsort(self._shown)  # each packet's place in that order
        self._times = self._packets["pts"][self._shown] * time_base
        self._keys = np.union1d([0], np.flatnonzero(self._packets["is_key"]))

    def packets_at(self, times: Array, start: float, what: str) -> Array:
        """The packet of the frame at each of `times`, which count from `start` seconds into the video."""
        wanted = start + times.astype(np.float64)
        places = np.searchsorted((self._times[1:] + self._times[:-1]) / 2, wanted)
        # Far into an episode, float32 is coarser than the tolerance.
        is_near = np.abs(self._times[places] - wanted) < np.maximum(_TOLERANCE_SECONDS, np.spacing(times))
        if not is_near.all():
            step = int(is_near.argmin())
            needed, nearest = f"step {step} of {what} needs {wanted[step]:.4f} s", self._times[places[step]]
            if wanted[-1] > self._times[-1] + np.diff(self._times[-2:]).sum() / 2:
                raise self._refusal(
                    f"is too short: its {len(self._times):,} frames end at {self._times[-1]:.4f} s, "
                    f"and {what} needs {wanted[-1]:.4f} s"
                )
            raise self._refusal(
                f"has no frame at the right time: {needed}, and the nearest is at {nearest:.4f} s"
            )
        return self._shown[places]

    def frames(self, packets: Array, column: Column) -> Iterator[Array]:
        """Decode these packets' frames, each as a row of `column`."""
        with self._reading() as file:
            decoder = Decoder(self._parameters, column.shape, _DECODER_THREADS)
            decoded: Iterator[Any] = iter(())
            frame = None
            if self.size != column.shape[:2]:
                raise self._refusal(
                    f"has frames of {list(self.size)}, unlike the first video's {list(column.shape[:2])}"
                )
            for packet, place in zip(packets.tolist(), self._places[packets].tolist(), strict=True):
                if frame is None or frame.pts > place:
                    decoded, frame = self._decode_from(self._key_of(packet), decoder, file), None
                while frame is None or frame.pts < place:
                    if (frame := next(decoded, None)) is None or frame.pts > place:
                        raise self._refusal(f"is damaged: its frame {place} cannot be decoded")
                out = np.empty(column.shape, column.dtype)
                decoder.convert(frame, out)
                yield out

    def rows(self, packets: Array) -> Iterator[memoryview]:
        """These packets' frames as encoded rows, which `replayserve._gather.codecs` describes."""
        header = row_header("video", **self._parameters)
        with self._reading() as file:
            for key, group in groupby(packets.tolist(), self._key_of):
                wanted = list(group)
                run = range(key, max(wanted) + 1)
                if self._packets["size"][run.start : run.stop].sum() > MAX_ROW_BYTES:
                    raise self._refusal("has too few key frames for image_storage=source; choose another")
                parts = [self._framed(packet, key, file) for packet in run]
                content, stops = memoryview(header + b"".join(parts)), list(accumulate(map(len, parts)))
                yield from (content[: len(header) + stops[packet - key]] for packet in wanted)

    def _framed(self, packet: int, key: int, file: IO[bytes]) -> bytes:
        # Places count from the key frame, so that a row does not depend on where its file had it.
        content = self._content(packet, file)
        return PACKET_HEADER.pack(len(content), self._places[packet] - self._places[key]) + content

    def _key_of(self, packet: int) -> int:
        """The key frame to decode from. A frame that is shown before its key frame needs the one before."""
        number = int(np.searchsorted(self._keys, packet, side="right")) - 1
        while number and self._places[self._keys[number]] > self._places[packet]:
            number -= 1
        return int(self._keys[number])

    def _decode_from(self, key: int, decoder: Decoder, file: IO[bytes]) -> Iterator[Any]:
        decoder.reset()
        for packet in range(key, len(self._packets)):
            yield from decoder.decode(self._content(packet, file), int(self._places[packet]))
        yield from decoder.drain()

    def _content(self, packet: int, file: IO[bytes]) -> bytes:
        position, size, *_ = self._packets[packet].tolist()
        return os.pread(file.fileno(), size, position)

    def _describe(self, context: Any) -> dict[str, Any]:
        name = context.codec.canonical_name if context else "unknown"
        if name not in DECODER_NAMES:
            raise self._refusal(f"has the codec {name!r}; only {', '.join(DECODER_NAMES)} are read")
        if context.height * context.width > MAX_PIXELS:
            raise self._refusal(f"has frames of {context.width}x{context.height} pixels: too many")
        extradata = context.extradata or b""
        return {
            "format": name,
            "extradata": _without_notes(extradata) if name == "hevc" else extradata,
            "colorspace": int(context.colorspace),
            "color_range": int(context.color_range),
        }

    @contextmanager
    def _reading(self) -> Iterator[IO[bytes]]:
        import av

        try:
            with self._path.open("rb") as file:
                yield file
        except MemoryError:
            raise
        except (av.FFmpegError, ValueError, TypeError) as error:
            if isinstance(error, BadFile):
                raise
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            raise self._refusal(f"is cut off, damaged or not MP4 ({cause})") from error

    def _refusal(self, cause: str) -> BadFile:
        return BadFile(f"has the video {self._label!r}, which {cause}")


def _without_notes(configuration: bytes) -> bytes:
    """HEVC's configuration without the 2 kB of text in which x265 lists its settings.

    Every group of pictures repeats the configuration. The text is the last of the lists of units that its
    byte 22 counts: a byte for its kind, two for its number of units, and two for the length of the one unit.
    """
    start = configuration.find(_NOTES_START, 23) - 2
    length = int.from_bytes(configuration[start : start + 2], "big")
    if start < 26 or configuration[start - 2 : start] != b"\0\1" or start + 2 + length != len(configuration):
        return configuration
    return configuration[:22] + bytes([configuration[22] - 1]) + configuration[23 : start - 3]


def _demuxer(file: IO[bytes]) -> Any:
    """Open `file` as MP4 and nothing else, since a playlist in its place could name other files or URLs."""
    import av

    def refuse(url: str, *_: object) -> NoReturn:
        raise ValueError(f"it refers to {url!r:.100}")

    options = {"enable_drefs": "0", "codec_whitelist": ",".join(DECODER_NAMES.values())}
    return av.open(file, "r", "mp4", container_options=options, io_open=refuse, metadata_errors="ignore")
