"""A recipe's `rewards_from`, which takes rewards from another column."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array, Column
from .spans import PLAIN_REWARDS
from .table import EpisodeTable


class RewardSource(NamedTuple):
    """One number of each row of a column."""

    column: str
    element: int  # within the flattened row
    scaling: tuple[float, ...]  # that element's part of `Gather.scaling`, if a parent view scales it

    def rewards_of(self, rows: Array) -> Array:
        """Return the rewards of stored rows, as kernels take them. Plain floats are not copied."""
        values = rows.reshape(len(rows), -1)[:, self.element]
        dtype = np.result_type(values.dtype, np.float32)
        if self.scaling:
            shift, scale, low, high = self.scaling
            values = np.clip((values.astype(np.float64) + shift) * scale, low, high)
        return np.ascontiguousarray(values, dtype)


def reward_source(table: EpisodeTable, given: str | tuple[str, int] | None) -> RewardSource | None:
    """Check a `rewards_from`, and return None if it leaves the rewards as they are."""
    if given is None:
        return None
    name, element = (given, None) if isinstance(given, str) else given
    columns = table.header.columns
    numeric = [each for each, column in columns.items() if column.is_array and each not in table.encoded]
    if name not in numeric:
        cause = (
            f"{name}, which is {columns[name]}" if name in columns else f"the unknown column {name!r:.100}"
        )
        raise InvalidRequest(
            f"rewards_from has {cause}; choose from the arrays of numbers: {', '.join(numeric):.2000}"
        )
    width = columns[name].width
    if (element or 0) >= width or (element is None and width > 1):
        raise InvalidRequest(
            f"rewards_from has {name}, which is {columns[name]}; "
            f"give [{name!r}, i], with i from 0 to {width - 1}"
        )
    if name == "rewards":
        return None
    scaling = table.scalings[name][:, element or 0].tolist() if name in table.scalings else ()
    return RewardSource(name, element or 0, tuple(scaling))


def with_rewards(table: EpisodeTable, source: RewardSource, rewards: Array) -> EpisodeTable:
    """Return the table with `rewards`, one for each row, in place of its own and their transforms."""
    columns = table.header.columns | {"rewards": Column.of(rewards)}
    return replace(
        table,
        header=replace(table.header, columns=columns),
        first_rewards=np.zeros_like(table.first_rewards),
        host={**table.host, "rewards": rewards},
        reward_map=PLAIN_REWARDS.view(),
        reward_source=source,
    )
