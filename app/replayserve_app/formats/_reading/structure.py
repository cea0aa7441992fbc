"""The classes with which a format describes itself and a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...model import Array, Warnings
from .._containers.input import Input
from .._containers.rows import Rows
from .._containers.table import FILE_ROWS as FILE_ROWS
from .base_options import BaseOptions


class FinalRows(NamedTuple):
    """Rows of a file that a run leaves out, because they hold no more than a final observation."""

    numbers: Array  # These are what warnings call them.
    ends: Array  # For each, this is the row of the run that it follows.


@dataclass
class Run:
    """Consecutive rows that hold one or more episodes. The last row always ends an episode.

    `terminals`, `ends` and `truncated` are bool arrays with an entry per row. `truncated`, `has_final`,
    `has_last_action` and `first_rewards` matter only on rows that end an episode, where they fill its END
    record.
    """

    # These are the observations, and any actions and rewards. Columns `actions/<part>` are joined in this
    # order, and text among the observations becomes a column of its own.
    columns: dict[str, Rows]
    extras: dict[str, Rows]  # These are all other columns. An unusable one is skipped with a warning.
    terminals: Array
    ends: Array
    truncated: Array
    # For some columns, this has the value that follows each row, such as the next observation. On a row
    # that ends an episode, that value becomes the episode's final row.
    successors: dict[str, Rows] = field(default_factory=dict)
    has_final: Array | bool = False
    has_last_action: Array | bool = False
    first_rewards: Rows | None = None
    # Warnings refer to each row by its number here. By default they count from 0, through all runs.
    row_numbers: Array | None = None
    final_rows: FinalRows | None = None
    action_parts: dict[str, list[int]] = field(default_factory=dict)  # For `actions` that come joined.
    # For a format that takes the option `columns`, this is the value that gives what was read.
    mapping: dict[str, str | list[str]] = field(default_factory=dict)

    @property
    def length(self) -> int:
        return len(self.ends)

    @classmethod
    def episode(
        cls, columns: dict[str, Rows], extras: dict[str, Rows], terminals: Array, truncated: bool
    ) -> "Run":
        """A run that is exactly one episode."""
        ends = np.zeros(len(terminals), bool)
        ends[-1:] = True
        return cls(columns, extras, terminals, ends, ends & truncated)


@dataclass(frozen=True)
class Alignment:
    """Says which rows of a file hold the parts of a step."""

    words: str  # This describes the alignment to users, as in `replayserve inspect`.
    # If this is set, an episode of T steps has T + 1 rows, and its terminal flag is one row late.
    final_row: bool = False
    late: frozenset[str] = frozenset()  # These columns hold the value of step t in row t + 1.
    has_last_action: bool = False  # If this is set, the final row has an action that was recorded.


SAME_ROW = Alignment("each reward is on the row of its action")
ONE_MORE_OBSERVATION = Alignment(
    "each reward is on the row of its action; one more observation than steps", final_row=True
)
LATE_REWARD = Alignment(
    "rewards are one row late; an episode's last row is its final observation",
    final_row=True,
    late=frozenset({"rewards"}),
    has_last_action=True,
)

EPISODE_ROWS = "rows of all the episodes laid end to end, from 0"
OBSERVATION_ROWS = "observations of all the episodes laid end to end, from 0"


def chosen_alignment(options: BaseOptions, usual: Alignment = SAME_ROW) -> Alignment:
    """The alignment that the option `stored_reward_timing` asks for, or else the format's usual one."""
    return {None: usual, "action": SAME_ROW, "arrival": LATE_REWARD}[options.stored_reward_timing]


@dataclass
class FileStructure:
    """What a format's reader says about a file: where its rows are, and how they form episodes."""

    runs: list[Run]
    alignment: Alignment
    warnings: Warnings = field(default_factory=Warnings)
    row_numbering: str = FILE_ROWS  # This tells the user what the row numbers in warnings count.
    split_at_jumps: bool = False  # Truncate an episode where a row's successor is not the next row.
    may_hide_resets: bool = False  # Set this if only flags part episodes, as one may be missing.
    time_limit: int | None = None  # Truncate an episode when it reaches this many steps.
    terminals_mark_limits: bool = False  # If this is set, a terminal flag on that limit is cleared.
    keep_inner_terminals: bool = False  # By default, terminal flags before an episode's end are cleared.
    discrete_action: bool | None = None  # If this is None, the actions themselves decide.
    untyped: bool = False  # Set this if the format cannot tell integers from floats.
    # If this is set, the import reports on `image_storage`, and by default does not decode what is huge.
    is_robot_data: bool = False
    # Unless this is cleared, a column named like a flag, a reward or a successor gets a warning if it
    # disagrees with the episodes. The `interpreted` ones do not, since the format has given them a meaning.
    has_lookalikes: bool = True
    interpreted: frozenset[str] = frozenset()
    # The remaining fields go into the Header, which describes them.
    action_size: int | None = None
    tuples: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    splits: dict[str, list[int]] = field(default_factory=dict)
    first_timesteps: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Format:
    """How to recognise and read a format. Every format defines one under the name `FORMAT`."""

    name: str
    containers: tuple[str, ...]  # The format is tried only for these values of `Input.container`.
    recognises: Callable[[Input], bool]
    read: Callable[[Input, BaseOptions], FileStructure]
    options: tuple[str, ...] = ()  # It takes these options besides those that every format takes.
    # These options are not taken, but are tolerated with the given value, which is always true of the format.
    implied: Mapping[str, str] = field(default_factory=dict)
    # Returns the paths that belong to a dataset although they are outside it, such as a CSV file's images.
    companions: Callable[[Input], list[Path]] = lambda file: []
    # This claims further files before `logs` does, if the user has given `stored_reward_timing`.
    recognises_aligned: Callable[[Input], bool] = lambda file: False
