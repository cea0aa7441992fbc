"""Applies the option `image_storage`: which codec each column of frames gets, and what each choice costs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from replayserve._gather.codecs import split_row
from replayserve._gather.encoded import HeapWriter

from ...encoding import JPEG_QUALITY, LOSSY_WARNING, encode_frames, fits_jpeg
from ...model import Array, Column, Piece
from ...text import format_size
from .._containers.names import listed
from .._containers.rows import Read, Rows
from .checks import unused_option
from .structure import FileStructure, Run

LARGEST_RAW_BYTES = 16 << 30

_SAMPLED_FRAMES, _SAMPLED_SOURCE_ROWS = 2, 30
_TRAITS = {
    "raw": "exact, and the quickest to sample",
    "source": "exact, but each sample has to decode the file's own frames",
    "zstd": "exact, and quick to decode",
    "jpeg": "lossy, and several times quicker to decode than video",
}


class ImageStorage:
    """How one import stores its frames.

    Attributes:
        codecs: The codec of each column that is stored encoded.
        words: What was chosen and what else could be, or None where that is of no interest.
    """

    def __init__(self, structure: FileStructure, columns: Mapping[str, Column], asked: str | None):
        self._runs, self._steps = structure.runs, sum(run.length for run in structure.runs)
        self._columns = {
            name: each for name, each in columns.items() if each.is_picture and name != "actions"
        }
        if asked not in (None, "raw") and not self._columns:
            unused_option(structure.warnings, "image_storage", "no column has images")
        if not (asked or structure.is_robot_data):
            self._columns = {}
        self._own_codecs = {name: codec for name in self._columns if (codec := self._own_codec(name))}
        decoded_bytes = self._steps * sum(self._columns[name].row_bytes for name in self._own_codecs)
        chosen = asked or ("source" if decoded_bytes > LARGEST_RAW_BYTES else "raw")
        self.codecs = {name: codec for name in self._columns if (codec := self._codec(name, chosen))}
        self._kept = [name for name, codec in self.codecs.items() if codec == self._own_codecs.get(name)]
        self.words = self._in_words(chosen) if self._columns else None
        if lossy := [
            name for name, codec in self.codecs.items() if codec == "jpeg" and name not in self._kept
        ]:
            message = f"{listed(lossy)} became JPEG of quality {JPEG_QUALITY}, so their pixels are not exact."
            structure.warnings.add(LOSSY_WARNING, message)

    def with_own_encoding(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Have the runs give encoded rows where the file's encoding is kept, and return what they give."""
        for run in self._runs:
            for rows in (run.columns, run.successors):
                rows |= {
                    name: _checked_source(rows[name], self.codecs[name]) for name in rows.keys() & self._kept
                }
        return {**columns, **{name: replace(columns[name], codec=self.codecs[name]) for name in self._kept}}

    def encode(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Encode the frames that the runs gave decoded."""
        codecs = {name: codec for name, codec in self.codecs.items() if name not in self._kept}
        for piece in pieces:
            for name, codec in codecs.items():
                piece.columns[name] = encode_frames(piece.columns[name], codec)
                if name in piece.finals:
                    piece.finals[name] = _encode_finals(piece.finals[name], codec)
            yield piece

    def _own_codec(self, name: str) -> str | None:
        """The codec in which the file has all of a column's frames, if it can be kept."""
        given = [rows[name] for run in self._runs for rows in (run.columns, run.successors) if name in rows]
        if any(rows.source is None or rows.column != self._columns[name] for rows in given):
            return None
        return next((_codec_of(row) for row in _first_source_rows(self._runs[0], name) if row), None)

    def _codec(self, name: str, storage: str) -> str | None:
        if storage == "jpeg":
            return "jpeg" if fits_jpeg(self._columns[name]) else "zstd"
        return {"raw": None, "zstd": "zstd", "source": self._own_codecs.get(name)}[storage]

    def _in_words(self, chosen: str) -> str:
        run = self._runs[0]
        frames = {
            name: run.columns[name].open()(0, min(run.length, _SAMPLED_FRAMES)) for name in self._columns
        }

        def row_bytes(name: str, codec: str | None) -> float:
            if codec is None:
                return self._columns[name].row_bytes
            if codec == self._own_codecs.get(name):
                rows = _first_source_rows(run, name)
                return len(HeapWriter().add(rows)[1]) / len(rows)
            return float(np.mean([len(row) for row in encode_frames(frames[name], codec)]))

        def described(storage: str) -> str:
            nbytes = self._steps * sum(row_bytes(name, self._codec(name, storage)) for name in self._columns)
            is_raw = storage == "source" and not self._own_codecs
            traits = (
                "the file has no JPEG, PNG or video to keep, so this is raw" if is_raw else _TRAITS[storage]
            )
            return f"{storage} (about {format_size(nbytes)}; {traits})"

        others = ", ".join(described(storage) for storage in _TRAITS if storage != chosen)
        return f"Frames are stored with image_storage={described(chosen)}. The other choices are {others}."


def _codec_of(row: bytes) -> str:
    return split_row(memoryview(row))[0]["codec"]


def _first_source_rows(run: Run, name: str) -> Array:
    source = run.columns[name].source
    assert source
    return source.open()(0, min(run.length, _SAMPLED_SOURCE_ROWS))


def _checked_source(frames: Rows, codec: str) -> Rows:
    """The frames' own rows. They are decoded too, so that damage stops the import and not a trainer."""
    source = frames.source
    assert source

    def open_checked() -> Read:
        read_frames, read_source = frames.open(), source.open()

        def read(start: int, stop: int) -> Array:
            decoded, rows = read_frames(start, stop), read_source(start, stop)
            if strays := [i for i, row in enumerate(rows) if row and _codec_of(row) != codec]:
                rows[strays] = encode_frames(decoded[strays], "zstd")
            return rows

        return read

    return replace(frames, open=open_checked)


def _encode_finals(frames: Array, codec: str) -> Array:
    """A final row of zeros is blank, just as an absent one is."""
    rows = np.zeros(len(frames), object)
    has_values = np.array([frame.tobytes().strip(b"\0") != b"" for frame in frames], bool)
    rows[has_values] = encode_frames(frames[has_values], codec)
    return rows
