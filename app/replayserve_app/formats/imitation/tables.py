"""Reads tables that have a row per trajectory. Import this late, as pyarrow is slow to load."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from replayserve.errors import BadFile

from ...model import Array
from .._containers.cells import is_list, is_string
from .._containers.input import Input
from .._containers.parquet import ParquetFile
from .._containers.rows import Rows
from .._containers.table_reading import Batch, read_table

_BATCH_BYTES = 4 << 20
_PER_STEP = ("obs", "acts", "rews")


def has_trajectories(path: Path) -> bool:
    """A log with a row per step may have these names too, but not a list of strings in each of `infos`."""
    types = ParquetFile(path, "").types
    has_names = types.keys() >= {"obs", "acts", "infos", "terminal"}
    return has_names and is_list(types["infos"]) and is_string(types["infos"].value_type)


def read_arrays(file: Input, paths: list[Path]) -> tuple[dict[str, Rows], dict[str, Array], dict[str, str]]:
    """The columns, with the lists in `_PER_STEP` end to end; the lengths of those; and what was left out."""
    skipped = {}

    def batches() -> Iterator[Batch]:
        start = 0
        for path in paths:
            is_parquet = file.at(path).container == "parquet" if path.suffix != ".arrow" else False
            for batch in ParquetFile(path, path.name).batches() if is_parquet else _arrow_batches(path):
                if "infos" in batch.columns:
                    skipped["infos"] = "is encoded by jsonpickle, which is never loaded"
                columns = {name: cells for name, cells in batch.columns.items() if name != "infos"}
                yield Batch(columns, start + np.arange(len(batch.row_numbers)))
                start += len(batch.row_numbers)

    table = read_table(file, batches, lambda name: False)
    arrays, lengths = dict(table.arrays), {}
    for name in (name for name in (*_PER_STEP, "terminal") if name in table.names):
        table.require_numbers(name)
        table.require_filled(name)
    for name in (name for name in _PER_STEP if name in arrays):
        if name in table.lengths:
            lengths[name] = table.lengths[name]
        elif len(shape := arrays[name].shape) > 1:
            arrays[name], lengths[name] = arrays[name].items(), np.full(shape[0], shape[1])
        else:
            raise BadFile(f"has a single number in each row of {name!r}, where a trajectory's list is needed")
    return arrays, lengths, skipped | table.unusable


def _arrow_batches(path: Path) -> Iterator[Batch]:
    try:
        with pa.memory_map(str(path)) as source:
            for stored in pa.ipc.open_stream(source):
                stored.validate(full=True)  # Arrow follows a mapped file's offsets without checking them.
                size = max(1, _BATCH_BYTES * stored.num_rows // max(1, stored.nbytes))
                for part in (stored.slice(start, size) for start in range(0, stored.num_rows, size)):
                    yield Batch(dict(zip(part.schema.names, part.columns, strict=True)), np.arange(len(part)))
            # A stream that stops between two batches looks whole, except that it lacks its end mark.
            if source.read_at(8, max(0, source.size() - 8)) != b"\xff\xff\xff\xff\0\0\0\0":
                raise EOFError("it has no end mark")
    except (pa.ArrowException, OSError, EOFError) as error:
        raise BadFile(f"has the file {path.name!r}, which is cut off or damaged ({error})") from error
