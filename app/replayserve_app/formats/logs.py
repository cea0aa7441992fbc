"""People's own logs: steps under common names, in HDF5, .npz, CSV, Parquet or JSON Lines."""

import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from replayserve.errors import BadFile

from ._containers.csv_file import CsvFile
from ._containers.input import Input
from ._containers.json_lines import first_keys, is_json, json_table
from ._containers.table import Table
from ._reading.base_options import BaseOptions
from ._reading.common_names import meaning, roles_among
from ._reading.logged import OPTIONS, logged_structure, without_groups
from ._reading.roles import matching
from ._reading.structure import FileStructure, Format

_STARTS_LIKE_A_NUMBER = re.compile(r"[-+\[(. ]*[0-9]")


def _recognises(file: Input) -> bool:
    """A file that fails this is still tried, for the option `columns` or to list its columns."""
    if file.container == "parquet":
        from ._containers.parquet import ParquetFile  # This is imported late, as pyarrow is slow to load.

        return _has_main_roles(list(ParquetFile(file.path, "").types))
    if file.container != "text":
        return _has_main_roles([part for name in islice(file.arrays, 1000) for part in name.split("/")])
    if not is_json(file.path):
        return CsvFile.find(file.path, _has_main_roles) is not None
    # Settings and statistics have such keys too, but words or further keys as their values.
    keys = first_keys(file.path)
    has_numbers = roles_among(key for key, first in keys.items() if first in "[-0123456789")
    return _has_main_roles(list(keys)) and bool(has_numbers & {"actions", "rewards"})


def _has_main_roles(names: list[str]) -> bool:
    found = [each for each in map(meaning, names) if each and each.form != "worded"]
    roles = {each.role for each in found}
    return "observations" in roles and len(roles & {"actions", "rewards"}) > 0


def _read(file: Input, options: BaseOptions) -> FileStructure:
    def facts_of(group: str) -> Mapping[str, Any]:
        return dict(file.hdf5[group].attrs) if file.container == "hdf5" and group in file.hdf5 else {}

    structure = logged_structure(file, without_groups(_table(file, options), options, facts_of), options)
    structure.attributes = {**facts_of("/"), **structure.attributes}
    return structure


def _table(file: Input, options: BaseOptions) -> Table:
    patterns = [
        pattern for role, each in (options.columns or {}).items() if role != "episode" for pattern in each
    ]

    def is_given(name: str) -> bool:
        return any(matching([name], pattern) for pattern in patterns)

    def needs_numbers(name: str) -> bool:
        """Where a file tells text from numbers, only a column with a role is taken for numbers in quotes."""
        found = meaning(name)
        return is_given(name) or bool(
            found and found.form != "group" and found.role not in ("episode", "environment")
        )

    if file.container in ("hdf5", "npz"):
        return Table(dict(file.arrays))
    if file.container == "parquet":
        from ._containers.parquet import parquet_table  # This is imported late, as pyarrow is slow to load.

        return parquet_table(file, [file.path], needs_numbers)
    if is_json(file.path):
        return json_table(file, needs_numbers)
    return _find_header(file, is_given).table(file)


def _find_header(file: Input, is_given: Callable[[str], bool]) -> CsvFile:
    """The row near the top that has the most roles. If none has any, it is the widest row of words."""

    def likelihood(candidate: CsvFile) -> tuple[int, int]:
        names = candidate.names
        if roles := len(roles_among(names)) + sum(map(is_given, names)):
            return min(roles, 2), len(names)
        words = sum(bool(name) and not _STARTS_LIKE_A_NUMBER.match(name) for name in names)
        return 0, words if 2 * words > len(names) else 0

    best = max(CsvFile.candidates(file.path), key=likelihood, default=None)
    if best is None or likelihood(best) < (0, 2) or (likelihood(best)[0] < 2 and not _has_numbers(best)):
        raise BadFile(
            "is not an HDF5, NumPy, Parquet, JSON or zip file, nor a CSV file with a header such as "
            "obs_0,obs_1,action,reward,done"
        )
    return best


def _has_numbers(csv_file: CsvFile) -> bool:
    rows = csv_file.first_rows(2)
    return any(_STARTS_LIKE_A_NUMBER.match(cell) for cells in rows for cell in cells[1:])


FORMAT = Format("logs", ("hdf5", "npz", "parquet", "text"), _recognises, _read, OPTIONS)
