"""The one data model: what readers give the store, and what the store gives exporters.

An episode of T steps has T + 1 rows in every column. Row t < T is step t. Row T, the *final row*,
holds the final observation and whatever else the file keeps past the last step, or zeros.

On their way into the store, the rows of a text column are an object array of `str`, and those of an encoded
column an object array of bytes. In both, a falsy row is blank: it stands for empty text, or for zeros.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol, SupportsInt, TypedDict

import numpy as np

from replayserve._arrays.columns import TEXT as TEXT
from replayserve._arrays.columns import Column as Column
from replayserve._arrays.columns import is_observation as is_observation
from replayserve._arrays.columns import parse_columns
from replayserve.frame import Array as Array

from .stopping import check_wanted

# Data moves in pieces of about this size, which is what bounds the memory of imports and exports.
PIECE_BYTES = 16 << 20

# The attribute that lists the columns which a view rescaled before the steps were copied or exported. What
# other attributes say of their values, such as bounds and reference scores, no longer holds.
CHANGED_BY_VIEW = "changed_by_view"

_FLAGS = [("truncated", "?"), ("has_final", "?"), ("has_last_action", "?")]

# An episode's end within a piece. `stop` counts the piece's steps up to and including the last one.
# `first_reward` is the placeholder of files that store rewards one row late, and otherwise 0.
END = np.dtype([("stop", "<i8"), ("first_reward", "<f8"), *_FLAGS])

# A whole episode. `terminated` is the terminal flag of its last step.
EPISODE = np.dtype([("length", "<i8"), ("first_reward", "<f8"), ("terminated", "?"), *_FLAGS])

# The fields of an END record that an EPISODE record has too.
END_FIELDS = ["first_reward", "truncated", "has_final", "has_last_action"]


def rows_per_piece(columns: Iterable[Column]) -> int:
    # The floor on the row size keeps the index arrays that go with a piece small too.
    return max(1, PIECE_BYTES // max(64, sum(column.row_bytes for column in columns)))


@dataclass
class Header:
    """What holds for a dataset as a whole.

    Columns are text, or C-ordered, little-endian and numeric or bool. `actions` has at least one dimension,
    and is an integer column if discrete; `rewards` is a float32 or float64 scalar; `terminals` a bool.
    """

    format: str
    columns: dict[str, Column]
    discrete_action: bool
    # This is set only if the file or an option declares it. Otherwise the store derives it from the actions.
    action_size: int | None = None
    # The branches, such as "observations", whose members 0, 1, ... form a tuple.
    tuples: list[str] = field(default_factory=list)
    # The file's own metadata, as strict JSON.
    attributes: dict[str, Any] = field(default_factory=dict)
    # Splits that the file names, as episode numbers.
    splits: dict[str, list[int]] = field(default_factory=dict)
    # If dict or tuple actions were joined, this has each member's start and stop within `actions`.
    action_parts: dict[str, list[int]] = field(default_factory=dict)
    # By episode number, the timestep of the first step, for the episodes that lost their start in a replay
    # buffer. Appends add to these, so the store keeps them in its commits and not in its header.
    first_timesteps: dict[int, int] = field(default_factory=dict)

    @property
    def format_version(self) -> int:
        """The oldest format of the store, and of a buffer's journal, that can hold such steps."""
        return 1 if not self.action_parts and all(column.is_array for column in self.columns.values()) else 2

    @property
    def changed_by_view(self) -> list[str]:
        listed = self.attributes.get(CHANGED_BY_VIEW)
        return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []

    def describe_columns(self) -> dict[str, Any]:
        return {name: column.describe() for name, column in self.columns.items()}

    def to_json(self) -> dict[str, Any]:
        content = vars(self) | {"columns": self.describe_columns()}
        del content["first_timesteps"]
        if not self.action_parts:  # format 1 has no such key
            del content["action_parts"]
        return content

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Header":
        values: dict[str, Any] = content | {"columns": parse_columns(content["columns"])}
        return cls(**values)


@dataclass
class Piece:
    """One or more consecutive steps. An episode may go on in the next piece; the last piece ends one."""

    columns: dict[str, Array]
    ends: Array  # END records, in order
    finals: dict[str, Array]  # a final row per end; a column that is absent has zeros


class Place(TypedDict):
    """A step of a dataset. A final row has the place of its episode's last step."""

    episode: int
    step: int


def place_at(episode: SupportsInt, step: SupportsInt) -> Place:
    return {"episode": int(episode), "step": int(step)}


@dataclass
class Warnings:
    """Oddities in the data, one entry per code.

    An entry's `rows` are in the source's own numbering. Those of a recording may also have `places`, with a
    Place for each of the rows, or None for one that became no step.
    """

    MAX_ROWS = 10
    entries: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, code: str, message: str, rows: Iterable[int] = (), count: int = 1) -> None:
        """Note `count` more cases. `rows` say where; only the first few are kept."""
        entry = self.entries.setdefault(code, {"code": code, "count": 0, "message": message, "rows": []})
        entry["count"] += int(count)
        entry["rows"] += map(int, islice(rows, self.MAX_ROWS - len(entry["rows"])))

    def as_list(self) -> list[dict[str, Any]]:
        return list(self.entries.values())


@dataclass
class Recording:
    """A dataset on its way into the store. `warnings` is complete once `pieces` is exhausted."""

    header: Header
    pieces: Iterator[Piece]
    expected_steps: int  # an estimate, for progress bars
    alignment: str = "action"  # says in words where the source keeps the reward of an action
    warnings: Warnings = field(default_factory=Warnings)
    image_storage: str | None = None  # says in words how frames are stored, and what else could be chosen
    mapping: dict[str, str | list[str]] = field(default_factory=dict)  # the source's column for each role


class StoredEpisodes(Protocol):
    """Stored episodes as exporters see them, with any view already applied."""

    @property
    def header(self) -> Header: ...

    @property
    def episodes(self) -> Array:
        """One EPISODE record for each episode."""

    def read(self, column: str, episodes: Array, steps: Array) -> Array:
        """Row `steps[i]` of episode `episodes[i]`, for each i. Step T is the final row.

        Encoded rows are decoded, and text is an object array of `str`.
        """

    def read_stored(self, column: str, episodes: Array, steps: Array) -> Array:
        """Like `read`, but encoded rows stay so, as a piece needs them."""


def locate_steps(lengths: Array, stops: Array, numbers: Array) -> tuple[Array, Array]:
    """The episode and the step of steps that are numbered through all episodes. `stops` sums `lengths` up."""
    episodes = np.searchsorted(stops, numbers, side="right")
    return episodes, numbers - (stops[episodes] - lengths[episodes])


def step_ranges(lengths: Array, size: int) -> Iterator[tuple[Array, Array]]:
    """Walk all steps in order, at most `size` at a time, as (episode numbers, steps)."""
    stops = np.cumsum(lengths)
    total = int(stops[-1]) if len(stops) else 0
    for start in range(0, total, size):
        check_wanted()
        yield locate_steps(lengths, stops, np.arange(start, min(start + size, total)))


def pieces_of(source: StoredEpisodes) -> Iterator[Piece]:
    """Read everything in `source` piece by piece, so that memory stays bounded."""
    columns, records = source.header.columns, source.episodes
    lengths = records["length"]
    for episodes, steps in step_ranges(lengths, rows_per_piece(columns.values())):
        last = np.flatnonzero(steps == lengths[episodes] - 1)
        ended = episodes[last]
        ends = np.zeros(len(last), END)
        ends["stop"] = last + 1
        ends[END_FIELDS] = records[ended][END_FIELDS]
        yield Piece(
            {name: source.read_stored(name, episodes, steps) for name in columns},
            ends,
            {name: source.read_stored(name, ended, lengths[ended]) for name in columns},
        )


def transition_counts(records: Array) -> Array:
    """Count each episode's transitions. A last step is one only if it is terminal or has a successor."""
    return records["length"] - ~(records["has_final"] | records["terminated"])
