"""Reads MINERVA's CSV, and the image files that it may name."""

from functools import partial
from pathlib import Path

import numpy as np

from replayserve.errors import BadFile

from ...model import Column, Warnings
from .._containers import image_files
from .._containers.archives import inner_path
from .._containers.csv_file import CsvFile
from .._containers.input import Input
from .._containers.rows import Rows, side_by_side
from .._containers.table import Table
from .._reading.base_options import BaseOptions
from .._reading.checks import one_per_row, reaches_limit, skip_column, warn_at
from .._reading.logged.ordering import load_ids
from .._reading.structure import LATE_REWARD, FileStructure, Format, Run, chosen_alignment
from .exporter import SHAPE_NOTE
from .header import find_csv, has_own_spelling, names_image, places_of, recognises, role_of

IMAGE_SIZE = 84

_OPTIONS = ("stored_reward_timing", "max_episode_steps")
_LATE_REWARDS_ASSUMED = (
    "Every episode's first 'reward' is 0, so the file was read as MINERVA's, whose rewards are one row late. "
    "If each reward is on the row of its action, set format=logs."
)
_FIRST_REWARD_DROPPED = (
    "In MINERVA's CSV 'reward' is one row late, so an episode's first is a placeholder, but here it is "
    "not 0. If each reward is on the row of its action, set format=logs."
)


def _first_image(csv_file: CsvFile, observation_places: list[int]) -> str | None:
    """The first row's file name, if the observations are file names."""
    for cells in csv_file.first_rows(1):
        cell = cells[observation_places[0]]
        return cell if len(observation_places) == 1 and names_image(cell) else None
    raise BadFile("has no steps: there are no rows below its header")


def _numbers(table: Table, names: list[str]) -> Rows:
    """These columns as one array of floats. They are float32 if all of them fit that."""
    for name in names:
        table.require_numbers(name)
        table.require_filled(name)
    return side_by_side([_as_floats(name, table.arrays[name]) for name in names])


def _as_floats(name: str, rows: Rows) -> Rows:
    return one_per_row(name, rows).cast(np.result_type(rows.dtype, np.float32))


def _extras(table: Table, names: list[str], warnings: Warnings) -> dict[str, Rows]:
    extras = {}
    for name in names:
        rows = table.arrays.get(name)
        if (
            rows
            and rows.dtype.kind in "fi"
            and len(rows.shape) == 1
            and name not in table.blanks | table.lengths
        ):
            extras[name] = _as_floats(name, rows)
        else:
            skip_column(warnings, name, "is not one column of numbers")
    return extras


def _image_names(table: Table, column: str) -> list[str]:
    table.require_usable(column)
    names = [cell.strip() for cell in table.arrays[column].load()]
    if "" in names:
        row = table.row_number(names.index(""))
        raise BadFile(f"has an empty cell in row {row}, column {column!r}, where an image's name is needed")
    return [str(inner_path(name)) for name in names]


def _frames(file: Input, names: list[str], size: int | None) -> Rows:
    images, uint8 = image_files.ImageFiles(file, names), np.dtype(np.uint8)
    if noted := SHAPE_NOTE.fullmatch(images.comment):
        shape = tuple(int(length) for length in noted[1].split())
        if np.prod(shape) == images.first.size:
            return images.frames(Column(uint8, shape))
    size = size or IMAGE_SIZE
    return images.frames(Column(uint8, (len(images.first), size, size)), size)


def _read(file: Input, options: BaseOptions) -> FileStructure:
    csv_file, warnings = find_csv(file), Warnings()
    if csv_file is None:
        raise BadFile("has no header such as episode,observation:0,action:0,reward")
    places = places_of(csv_file)
    names = {kind: [csv_file.names[place] for place in each] for kind, each in places.items() if each}
    image_column = names.pop("observation")[0] if _first_image(csv_file, places["observation"]) else None
    table = csv_file.table(file, image_column)
    columns = {f"{kind}s": _numbers(table, each) for kind, each in names.items() if kind != "episode"}
    if image_column:
        columns["observations"] = _frames(file, _image_names(table, image_column), options.image_size)
    extras = _extras(
        table, [name for name in dict.fromkeys(csv_file.names) if name and not role_of(name)], warnings
    )
    _numbers(table, names["episode"])
    episodes = load_ids(table, names["episode"][0])
    alignment = chosen_alignment(options, LATE_REWARD)
    ends = np.append(episodes[1:] != episodes[:-1], True)
    if options.stored_reward_timing is None and "rewards" in columns:
        rows = np.flatnonzero(np.roll(ends, 1) & ~ends & (columns["rewards"].load()[:, 0] != 0))
        warn_at(
            warnings, "first_reward_dropped", _FIRST_REWARD_DROPPED, table.numbers(rows), table.row_numbering
        )
        if not has_own_spelling(csv_file) and options.format is None:
            warnings.add("late_rewards_assumed", _LATE_REWARDS_ASSUMED)
    # The file has no flags. As in MINERVA, every episode terminated, unless it reaches the user's time limit.
    truncated = reaches_limit(ends, options.max_episode_steps, alignment.final_row)
    run = Run(columns, extras, ends & ~truncated, ends, truncated, row_numbers=table.row_numbers)
    return FileStructure([run], alignment, warnings, table.row_numbering, untyped=True, may_hide_resets=True)


def _companions(file: Input) -> list[Path]:
    csv_file = find_csv(file)
    name = _first_image(csv_file, places_of(csv_file)["observation"]) if csv_file else None
    return image_files.companions(file, name) if name else []


FORMAT = Format(
    "minerva_csv",
    ("text",),
    recognises,
    _read,
    _OPTIONS,
    companions=_companions,
    recognises_aligned=partial(recognises, is_aligned=True),
)
