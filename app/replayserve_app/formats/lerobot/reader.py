"""Reads a LeRobot dataset of version 2.0, 2.1 or 3.0. A row is an observation and the action taken on it."""

from .._containers.input import Input
from .._reading.base_options import BaseOptions
from .._reading.structure import FileStructure, Format


def _recognises(file: Input) -> bool:
    return (file.path / "meta/info.json").is_file()


def _read(file: Input, options: BaseOptions) -> FileStructure:
    from .runs import read_structure  # This is imported late, because pyarrow is slow to load.

    return read_structure(file, options)


FORMAT = Format(
    "lerobot", ("folder",), _recognises, _read, ("columns",), implied={"stored_reward_timing": "action"}
)
