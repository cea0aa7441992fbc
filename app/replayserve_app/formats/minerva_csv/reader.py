"""Reads MINERVA's CSV, and the image files that it may name."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column, Warnings
from .._containers import image_files
from .._containers.archives import inner_path
from .._containers.csv_file import CsvFile, NumberParser
from .._containers.folders import IMAGE_SUFFIXES
from .._containers.input import Input
from .._containers.names import listed
from .._containers.rows import Rows
from .._reading.base_options import BaseOptions
from .._reading.checks import reaches_limit, skip_column
from .._reading.structure import LATE_REWARD, FileStructure, Format, Run, chosen_alignment
from .exporter import SHAPE_NOTE

IMAGE_SIZE = 84

_OPTIONS = ("stored_reward_timing", "max_episode_steps")
_KNOWN_NAME = re.compile(r"(episode|reward)s?|(observation|action)s?(?:[:_.-]?([0-9]{1,9}))?")


def _role(name: str) -> tuple[str, int] | None:
    """Parse a column name, so that `Observation: 3` gives ("observation", 3). An extra gives None."""
    known = _KNOWN_NAME.fullmatch("".join(name.lower().split()))
    return (known[1] or known[2], int(known[3] or 0)) if known else None


def _find_csv(file: Input) -> CsvFile | None:
    # Two known names are enough, so that the refusal of an incomplete header can say what it lacks.
    return CsvFile.find(file.path, lambda names: len({role[0] for role in map(_role, names) if role}) >= 2)


def _recognises(file: Input) -> bool:
    return _find_csv(file) is not None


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


def _first_image(csv_file: CsvFile, observation_places: list[int]) -> str | None:
    """The first row's file name, if the observations are file names."""
    for _, rows in csv_file.blocks():
        cell = rows[0][observation_places[0]].strip()
        is_path = PurePath(cell).suffix.lower() in IMAGE_SUFFIXES or cell.startswith(("/", "../", "..\\"))
        return cell if len(observation_places) == 1 and is_path else None
    raise BadFile("has no steps: there are no rows below its header")


@dataclass
class _Parsed:
    numbers: dict[str, Rows]  # Each kind of column has an array of shape (rows, columns).
    extras: dict[str, Rows]
    image_names: list[str]
    row_numbers: Array


def _parse(file: Input, csv_file: CsvFile, warnings: Warnings) -> _Parsed:
    """Parse the text in one pass. The numbers go to a temporary file, as they may not fit in memory."""
    groups = {kind: places for kind, places in _places(csv_file).items() if places}
    image_place = groups.pop("observation")[0] if _first_image(csv_file, groups["observation"]) else None
    main = [place for places in groups.values() for place in places]
    others = [place for place, name in enumerate(csv_file.names) if name and not _role(name)]
    unusable = {place for place in others if csv_file.names.count(csv_file.names[place]) > 1}
    parser, names, row_numbers = NumberParser(csv_file), [], []
    fits_float32 = np.ones(len(main) + len(others), bool)
    with tempfile.TemporaryFile(dir=file.scratch) as temporary:
        for numbers, rows in csv_file.blocks():
            block = np.zeros((len(rows), len(fits_float32)))
            block[:, : len(main)] = parser.parse(numbers, rows, main)
            for i, place in enumerate(others, len(main)):
                try:
                    block[:, i : i + 1] = 0 if place in unusable else parser.parse(numbers, rows, [place])
                except BadFile:
                    unusable.add(place)
            if image_place is not None:
                for number, row in zip(numbers, rows, strict=True):
                    names.append(_image_name(row[image_place], number, csv_file.names[image_place]))
            with np.errstate(over="ignore"):
                fits_float32 &= ((block.astype(np.float32) == block) | np.isnan(block)).all(axis=0)
            temporary.write(block.tobytes())
            row_numbers.append(np.array(numbers))
            file.check_size(temporary.tell() // 2)  # They take at least half as much, as float32.
        parser.refuse_ambiguity()
        temporary.flush()
        values = np.asarray(np.memmap(temporary, np.float64, "r")).reshape(-1, len(fits_float32))

    def columns(start: int, count: int) -> Rows:
        dtype = np.dtype(np.float32 if fits_float32[start : start + count].all() else np.float64)
        stored = Rows.of(values[:, start : start + count])
        return stored.map(lambda block: block.astype(dtype), Column(dtype, (count,)))

    for place in sorted(unusable):
        skip_column(warnings, csv_file.names[place], "is not one column of numbers")
    by_kind = {kind: columns(main.index(places[0]), len(places)) for kind, places in groups.items()}
    usable = {csv_file.names[place]: i for i, place in enumerate(others, len(main)) if place not in unusable}
    extras = {name: columns(i, 1).reshaped(()) for name, i in usable.items()}
    return _Parsed(by_kind, extras, names, np.concatenate(row_numbers))


def _image_name(cell: str, row: int, column: str) -> str:
    if not cell.strip():
        raise BadFile(f"has an empty cell in row {row}, column {column!r}, where an image's name is needed")
    return str(inner_path(cell.strip()))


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
    parsed = _parse(file, csv_file, warnings)
    episodes = parsed.numbers.pop("episode").load()[:, 0]
    if len(odd := np.flatnonzero(~np.isfinite(episodes))):
        raise BadFile(f"has {episodes[odd[0]]} in row {parsed.row_numbers[odd[0]]}, column 'episode'")
    columns = {f"{kind}s": rows for kind, rows in parsed.numbers.items()}
    if parsed.image_names:
        columns["observations"] = _frames(file, parsed.image_names, options.image_size)
    alignment = chosen_alignment(options, LATE_REWARD)
    ends = np.append(episodes[1:] != episodes[:-1], True)
    # The file has no flags. As in MINERVA, every episode terminated, unless it reaches the user's time limit.
    truncated = reaches_limit(ends, options.max_episode_steps, alignment.final_row)
    run = Run(columns, parsed.extras, ends & ~truncated, ends, truncated, row_numbers=parsed.row_numbers)
    return FileStructure([run], alignment, warnings, "rows of the file, from 1", untyped=True)


def _companions(file: Input) -> list[Path]:
    csv_file = _find_csv(file)
    name = _first_image(csv_file, _places(csv_file)["observation"]) if csv_file else None
    return image_files.companions(file, name) if name else []


FORMAT = Format("minerva_csv", ("text",), _recognises, _read, _OPTIONS, companions=_companions)
