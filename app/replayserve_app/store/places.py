"""The episode and the step of each row that a dataset's warnings name.

Earlier releases refuse a log with keys that they do not know, so places have a file of their own. A write
that adds rows to the warnings adds a line with a hash and those rows' places. The hash
covers the commit too, so a line that is torn, damaged or left by an interrupted append is never used.
Where there is no line, places are derived from the stored steps if that is certain.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..model import Array, Place, Warnings, locate_steps, place_at
from .disk import append_to_file
from .hashes import digest
from .manifest import PLACES, Commit
from .mapping import StoredColumns
from .rows_writer import NEGATIVE_ACTIONS

Places = dict[str, list[Place | None]]  # by a warning's code

# These warnings are about the last steps of episodes that are not terminated and lack this flag.
_ABOUT_ENDS = {"unfinished_episodes": "truncated", "no_transition": "has_final"}


def store_places(files: Path, before: Commit, commit: Commit, added: Warnings) -> None:
    """Keep the places of the rows that `commit` took from `added`, whose episodes count from 0."""
    places = {
        code: [
            place and place_at(before.episodes + place["episode"], place["step"])
            for place in added.entries[code]["places"][: len(rows)]
        ]
        for code, _, rows, _ in _additions(before, commit)
        if "places" in added.entries[code]
    }
    if places:
        text = json.dumps(places).encode()
        append_to_file(files / PLACES, b"\n%b %b" % (_label(commit, text), text))


def extended_places(
    known: Places, files: Path, commits: list[Commit], records: Array, columns: StoredColumns
) -> Places:
    """The places after the last of `commits`. `known` has those of the first."""
    places = dict(known)
    for before, commit in pairwise(commits):
        additions = _additions(before, commit)
        stored = _stored_places(files, commit) if additions else {}
        for code, earlier, rows, count in additions:
            found = stored.get(code) or _derived(code, rows, count, before, commit, records, columns)
            if found:
                places[code] = _fitted(places.get(code, []), earlier) + found
    return places


def with_places(warnings: Iterable[Mapping[str, Any]], places: Places) -> list[dict[str, Any]]:
    """Rows are only ever added to a warning, so the latest `places` serve every commit."""
    return [
        {**each, "places": _fitted(places[each["code"]], len(each["rows"]))}
        if each["rows"] and each["code"] in places
        else dict(each)
        for each in warnings
    ]


def _fitted(places: list[Place | None], count: int) -> list[Place | None]:
    return places[:count] + [None] * (count - len(places))


def _additions(before: Commit, commit: Commit) -> list[tuple[str, int, list[int], int]]:
    """For each warning that gained rows: its code, how many rows it had, the new ones, and the new cases."""
    earlier = {each["code"]: (len(each["rows"]), each["count"]) for each in before.warnings}
    additions = []
    for each in commit.warnings:
        had, count = earlier.get(each["code"], (0, 0))
        if rows := each["rows"][had:]:
            additions.append((each["code"], had, rows, each["count"] - count))
    return additions


def _label(commit: Commit, text: bytes) -> bytes:
    return digest([commit.fingerprint, commit.warnings, text.hex()]).encode()


def _stored_places(files: Path, commit: Commit) -> Places:
    with suppress(FileNotFoundError):
        for label, text in reversed(re.findall(rb"\n([0-9a-f]{32}) (.*)", (files / PLACES).read_bytes())):
            if label == _label(commit, text):
                places: Places = json.loads(text)
                return places
    return {}


def _derived(
    code: str,
    rows: list[int],
    count: int,
    before: Commit,
    commit: Commit,
    records: Array,
    columns: StoredColumns,
) -> list[Place | None]:
    """The places of the rows that one write added, or none if the stored steps leave any doubt.

    A message does not settle how its rows are numbered: it is that of the first write, copies keep it, and
    it does not tell which rows were dropped. So each rule checks that it has found all `count` cases.
    """
    added, numbers = records[before.episodes : commit.episodes], np.array(rows) - before.steps
    lengths = added["length"]
    if code == NEGATIVE_ACTIONS:  # the store numbers these itself
        found = _located(lengths, numbers)
    elif code in _ABOUT_ENDS:
        ended = np.flatnonzero(~added["terminated"] & ~added[_ABOUT_ENDS[code]])
        first = ended[: len(rows)]
        found = (first, lengths[first] - 1) if len(ended) == count else None
    elif code == "non_finite" and count == len(rows) and (np.diff(numbers) > 0).all():
        arrays = [each[before.rows :] for each in columns.arrays.values() if each.dtype.kind == "f"]
        found = _non_finite_steps(arrays, lengths, numbers)
    else:
        found = None
    return list(map(place_at, before.episodes + found[0], found[1])) if found else []


def _located(lengths: Array, numbers: Array) -> tuple[Array, Array] | None:
    stops = np.cumsum(lengths)
    return locate_steps(lengths, stops, numbers) if 0 <= numbers.min() <= numbers.max() < stops[-1] else None


def _non_finite_steps(arrays: list[Array], lengths: Array, numbers: Array) -> tuple[Array, Array] | None:
    """Take `numbers` for steps, and then for stored rows, and see whether each finds a case of its own.

    A source's row with late columns is stored as two rows, so a row counts only if the next one is finite.
    """

    def is_odd(rows: Array) -> Array:
        flags = [~np.isfinite(each[rows]).reshape(len(rows), -1).all(axis=1) for each in arrays]
        return np.any(flags, axis=0)

    for counts_final_rows in (False, True):
        if not (found := _located(lengths + counts_final_rows, numbers)):
            continue
        episodes, steps = found
        rows, last_steps = numbers, lengths[episodes] - 1
        if not counts_final_rows:
            rows = numbers + episodes
            is_in_final = (steps == last_steps) & is_odd(rows + 1)
            rows, steps = rows + is_in_final, steps + is_in_final
        goes_on = steps <= last_steps
        if (is_odd(rows) & ~(goes_on & is_odd(rows + goes_on))).all():
            return episodes, np.minimum(steps, last_steps)
    return None
