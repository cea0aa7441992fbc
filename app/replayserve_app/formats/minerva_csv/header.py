"""Finds MINERVA's header, and tells its files from people's own logs, which have much the same names."""

import re
from pathlib import PurePath

import numpy as np

from replayserve.errors import BadFile

from .._containers.csv_file import CsvFile
from .._containers.folders import IMAGE_SUFFIXES
from .._containers.input import Input
from .._containers.json_lines import is_json
from .._containers.names import listed
from .._containers.rows import Rows
from .._reading.checks import looks_late
from .._reading.lookalikes import resembled_role

_GLANCE_ROWS = 2000
_FLAG_CELLS = {"", "0", "1", "0.0", "1.0", "true", "false", "yes", "no"}
_KNOWN_NAME = re.compile(r"(episode|reward)s?|(observation|action)s?(?:[:_.-]?([0-9]{1,9}))?")


def role_of(name: str) -> tuple[str, int] | None:
    """Parse a column name, so that `Observation: 3` gives ("observation", 3). An extra gives None."""
    known = _KNOWN_NAME.fullmatch("".join(name.lower().split()))
    return (known[1] or known[2], int(known[3] or 0)) if known else None


def find_csv(file: Input) -> CsvFile | None:
    # Two known names are enough, so that the refusal of an incomplete header can say what it lacks.
    return CsvFile.find(file.path, lambda names: len({role[0] for role in map(role_of, names) if role}) >= 2)


def places_of(csv_file: CsvFile) -> dict[str, list[int]]:
    """For each of episode, observation, action and reward, the positions of its columns, in order."""
    found: dict[str, dict[int, int]] = {kind: {} for kind in ("episode", "observation", "action", "reward")}
    for place, name in enumerate(csv_file.names):
        if (role := role_of(name)) and found[role[0]].setdefault(role[1], place) != place:
            raise BadFile(f"has the column {name!r} twice in its header")
    for kind, places in found.items():
        absent = next(i for i in range(len(places) + 1) if i not in places)
        if absent < len(places) or (not places and kind != "reward"):
            name = kind if kind == "episode" else f"{kind}:{absent}"
            raise BadFile(f"is missing the column {name!r}; its header has {listed(csv_file.names)}")
    return {kind: [places[i] for i in range(len(places))] for kind, places in found.items()}


def names_image(cell: str) -> bool:
    return PurePath(cell).suffix.lower() in IMAGE_SUFFIXES or cell.startswith(("/", "../", "..\\"))


def has_own_spelling(csv_file: CsvFile) -> bool:
    return any(":" in name for name in csv_file.names if role_of(name))


def recognises(file: Input, *, is_aligned: bool = False) -> bool:
    """A log keeps each reward on the row of its action. If the user has said which holds, it `is_aligned`."""
    csv_file = None if is_json(file.path) else find_csv(file)
    if csv_file is None:
        return False
    rows = csv_file.first_rows(_GLANCE_ROWS)
    cells = {name: [each[place] for each in rows] for place, name in enumerate(csv_file.names)}
    own = {role[0]: cells[name] for name in csv_file.names if (role := role_of(name))}
    is_spelled_so = has_own_spelling(csv_file)
    if not rows or not own.keys() >= {"episode", "observation", "action"}:
        return is_spelled_so and not _has_further_roles(cells)  # Reading it says what is missing.
    ends = np.append(np.array(own["episode"][1:], object) != own["episode"][:-1], False)
    is_empty = np.array([not cell for cell in own["action"]])
    if names_image(own["observation"][0]) or (is_empty.any() and (is_empty == ends)[:-1].all()):
        return not is_empty.any()  # A log may end each episode in a row that has no action.
    is_paid = np.array([bool(cell.strip("+-0.,eE")) for cell in own.get("reward", ["0"] * len(rows))])
    if _has_further_roles(cells):
        return is_spelled_so and looks_late(Rows.of(is_paid), ends, min_episodes=0)
    begins_unpaid = "reward" in own and all(own["reward"]) and not is_paid[np.append(True, ends[:-1])].any()
    return is_spelled_so or is_aligned or begins_unpaid


def _has_further_roles(cells: dict[str, list[str]]) -> bool:
    """Whether there are flags or next observations, which MINERVA never has."""
    roles = {name: resembled_role(name) for name in cells if not role_of(name)}
    return any(
        role == "next_observations"
        or (role in ("terminals", "timeouts", "done") and set(map(str.lower, cells[name])) <= _FLAG_CELLS)
        for name, role in roles.items()
    )
