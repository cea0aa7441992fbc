"""What a format's module says about a file. `assemble` turns that into a Recording."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...model import Array, Warnings
from .._containers.input import Input
from .._containers.rows import Rows
from .base_options import BaseOptions


@dataclass
class Run:
    """Consecutive rows that hold one or more episodes. Its last row always ends one.

    Flags are bool arrays with an entry per row. Those after `truncated` count only where an episode ends.
    """

    columns: dict[str, Rows]  # observations, actions, and rewards if there are any
    extras: dict[str, Rows]
    terminals: Array
    ends: Array
    truncated: Array
    # By column, what follows each row, such as next observations. At an end, that is the final row.
    successors: dict[str, Rows] = field(default_factory=dict)
    has_final: Array | bool = False
    has_last_action: Array | bool = False
    first_rewards: Rows | None = None
    # What warnings call each row. By default rows are counted from 0, through all runs.
    row_numbers: Array | None = None

    @property
    def length(self) -> int:
        return len(self.ends)

    @classmethod
    def episode(
        cls, columns: dict[str, Rows], extras: dict[str, Rows], terminals: Array, truncated: bool
    ) -> "Run":
        ends = np.zeros(len(terminals), bool)
        ends[-1:] = True
        return cls(columns, extras, terminals, ends, ends & truncated)


@dataclass(frozen=True)
class Alignment:
    """Which rows belong to a step."""

    words: str
    # Whether an episode's last row is its final row and no step. Terminals are then one row late too.
    final_row: bool = False
    late: frozenset[str] = frozenset()  # columns that hold step t's value in row t + 1
    has_last_action: bool = False


SAME_ROW = Alignment("each reward is on the row of its action")
LATE_REWARD = Alignment(
    "rewards are one row late; an episode's last row is its final observation",
    final_row=True,
    late=frozenset({"rewards"}),
    has_last_action=True,
)

FILE_ROWS = "rows of the file, from 0"
EPISODE_ROWS = "rows of all the episodes laid end to end, from 0"


def chosen_alignment(options: BaseOptions, usual: Alignment = SAME_ROW) -> Alignment:
    return {None: usual, "action": SAME_ROW, "arrival": LATE_REWARD}[options.stored_reward_timing]


@dataclass
class FileStructure:
    runs: list[Run]
    alignment: Alignment
    warnings: Warnings = field(default_factory=Warnings)
    row_numbering: str = FILE_ROWS  # what the row numbers in warnings count
    split_at_jumps: bool = False  # end an episode where a row's successor is not the next row
    time_limit: int | None = None
    keep_inner_terminals: bool = False
    discrete_action: bool | None = None  # None: by the dtype
    untyped: bool = False  # the format cannot tell integers from floats
    action_size: int | None = None
    tuples: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    splits: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Format:
    name: str
    containers: tuple[str, ...]  # values of Input.container
    recognises: Callable[[Input], bool]
    read: Callable[[Input, BaseOptions], FileStructure]
    options: tuple[str, ...] = ()  # those it takes besides the ones that every format does
    # Options that it does not take, but with the value that describes it anyway.
    implied: Mapping[str, str] = field(default_factory=dict)
    # Files outside a dataset's path that are part of it.
    companions: Callable[[Input], list[Path]] = lambda file: []
