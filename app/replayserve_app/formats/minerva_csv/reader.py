"""Reads MINERVA's CSV, and the image files that it may name."""

import re
from pathlib import Path, PurePath

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column, Warnings
from .._containers import image_files
from .._containers.archives import inner_path
from .._containers.csv_file import CsvFile
from .._containers.folders import IMAGE_SUFFIXES
from .._containers.input import Input
from .._containers.json_lines import is_json
from .._containers.names import listed
from .._containers.rows import Rows, side_by_side
from .._containers.table import Table
from .._reading.base_options import BaseOptions
from .._reading.checks import looks_late, one_per_row, reaches_limit, skip_column, warn_at
from .._reading.logged.ordering import load_ids
from .._reading.lookalikes import resembled_roles
from .._reading.structure import LATE_REWARD, FileStructure, Format, Run, chosen_alignment
from .exporter import SHAPE_NOTE

IMAGE_SIZE = 84

_OPTIONS = ("stored_reward_timing", "max_episode_steps")
_GLANCE_ROWS = 2000
_FIRST_REWARD_DROPPED = (
    "In MINERVA's CSV 'reward' is one row late, so an episode's first is a placeholder, but here it is "
    "not 0. If each reward is on the row of its action, set format=logs."
)
_KNOWN_NAME = re.compile(r"(episode|reward)s?|(observation|action)s?(?:[:_.-]?([0-9]{1,9}))?")


def _role(name: str) -> tuple[str, int] | None:
    """Parse a column name, so that `Observation: 3` gives ("observation", 3). An extra gives None."""
    known = _KNOWN_NAME.fullmatch("".join(name.lower().split()))
    return (known[1] or known[2], int(known[3] or 0)) if known else None


def _find_csv(file: Input) -> CsvFile | None:
    # Two known names are enough, so that the refusal of an incomplete header can say what it lacks.
    return CsvFile.find(file.path, lambda names: len({role[0] for role in map(_role, names) if role}) >= 2)


def _recognises(file: Input) -> bool:
    """People's own logs have much the same names, but keep each reward on the row of its action."""
    csv_file = None if is_json(file.path) else _find_csv(file)
    if csv_file is None:
        return False
    names, rows = csv_file.names, csv_file.first_rows(_GLANCE_ROWS)
    places = {role[0]: place for place, role in enumerate(map(_role, names)) if role}
    if rows and "observation" in places and _names_image(rows[0][places["observation"]]):
        return True
    others = resembled_roles(name for name in names if not _role(name))
    is_spelled_so = any(":" in name for name in names if _role(name))
    if is_spelled_so and not others & {"terminals", "timeouts", "done", "next_observations", "rewards"}:
        has_final_rows = "action" in places and _has_final_rows(rows, places)
        return not has_final_rows
    return len(places) == 4 and "next_observations" not in others and _has_late_rewards(rows, places)


def _ends(rows: list[list[str]], places: dict[str, int]) -> Array:
    episodes = np.array([cells[places.get("episode", 0)] for cells in rows])
    return np.append(episodes[1:] != episodes[:-1], False)


def _has_final_rows(rows: list[list[str]], places: dict[str, int]) -> bool:
    """Whether the actions are empty on just the rows that end episodes."""
    is_empty = np.array([not cells[places["action"]] for cells in rows])
    return bool(is_empty.any() and (is_empty == _ends(rows, places))[:-1].all())


def _has_late_rewards(rows: list[list[str]], places: dict[str, int]) -> bool:
    cells = [each[places["reward"]] for each in rows]
    is_paid = np.array([bool(cell.strip("+-0.,eE")) for cell in cells])
    return bool(rows) and all(cells) and looks_late(Rows.of(is_paid), _ends(rows, places), min_episodes=0)


def _places(csv_file: CsvFile) -> dict[str, list[int]]:
    """For each of episode, observation, action and reward, the positions of its columns, in order."""
    found: dict[str, dict[int, int]] = {kind: {} for kind in ("episode", "observation", "action", "reward")}
    for place, name in enumerate(csv_file.names):
        if (role := _role(name)) and found[role[0]].setdefault(role[1], place) != place:
            raise BadFile(f"has the column {name!r} twice in its header")
    for kind, places in found.items():
        absent = next(i for i in range(len(places) + 1) if i not in places)
        if absent < len(places) or (not places and kind != "reward"):
            name = kind if kind == "episode" else f"{kind}:{absent}"
            raise BadFile(f"is missing the column {name!r}; its header has {listed(csv_file.names)}")
    return {kind: [places[i] for i in range(len(places))] for kind, places in found.items()}


def _names_image(cell: str) -> bool:
    return PurePath(cell).suffix.lower() in IMAGE_SUFFIXES or cell.startswith(("/", "../", "..\\"))


def _first_image(csv_file: CsvFile, observation_places: list[int]) -> str | None:
    """The first row's file name, if the observations are file names."""
    for cells in csv_file.first_rows(1):
        cell = cells[observation_places[0]]
        return cell if len(observation_places) == 1 and _names_image(cell) else None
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
    csv_file, warnings = _find_csv(file), Warnings()
    if csv_file is None:
        raise BadFile("has no header such as episode,observation:0,action:0,reward")
    places = _places(csv_file)
    names = {kind: [csv_file.names[place] for place in each] for kind, each in places.items() if each}
    image_column = names.pop("observation")[0] if _first_image(csv_file, places["observation"]) else None
    table = csv_file.table(file, image_column)
    columns = {f"{kind}s": _numbers(table, each) for kind, each in names.items() if kind != "episode"}
    if image_column:
        columns["observations"] = _frames(file, _image_names(table, image_column), options.image_size)
    extras = _extras(
        table, [name for name in dict.fromkeys(csv_file.names) if name and not _role(name)], warnings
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
    # The file has no flags. As in MINERVA, every episode terminated, unless it reaches the user's time limit.
    truncated = reaches_limit(ends, options.max_episode_steps, alignment.final_row)
    run = Run(columns, extras, ends & ~truncated, ends, truncated, row_numbers=table.row_numbers)
    return FileStructure([run], alignment, warnings, table.row_numbering, untyped=True, may_hide_resets=True)


def _companions(file: Input) -> list[Path]:
    csv_file = _find_csv(file)
    name = _first_image(csv_file, _places(csv_file)["observation"]) if csv_file else None
    return image_files.companions(file, name) if name else []


FORMAT = Format("minerva_csv", ("text",), _recognises, _read, _OPTIONS, companions=_companions)
