"""The one way in which a log's rows are cut into episodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....model import Array, Warnings
from ..._containers.selection import NO_ROW
from ..autoreset import Followers, Steps
from ..base_options import BaseOptions
from ..checks import warn_at
from . import ordering
from .axes import Flat
from .flags import Flags
from .mapping import Chosen
from .ordering import firsts_after

_WARNINGS = {
    "episodes_regrouped": "Some episodes' rows were apart or out of order, and were sorted by id or step.",
    "steps_restart": "The step counter starts again although no flag is set, so the episode was ended there.",
    "steps_missing": "The step counter skips some steps, so the next row may not be the next observation.",
    "one_row_episodes": "Episodes of one row have an observation but no step, and were dropped.",
}


@dataclass
class Cut:
    """The episodes, end to end. Every array has an entry for each of their rows."""

    rows: Array  # This is its row in the flat table.
    terminals: Array
    ends: Array
    truncated: Array
    finals: Array | None  # On an end, this may be a row that has only the final observation.
    closes_stream: Array  # This flags where one more observation after a stream would be a final one.
    late: frozenset[str]  # If any role is one row late, an episode's last row is its final observation.
    is_marked: bool  # Whether anything in the file shows where episodes end.


class Cutter:
    """Flags and final rows are kept by row of the flat table, and `_ends` by place in `_order`."""

    def __init__(
        self, flat: Flat, chosen: Chosen, flags: Flags, options: BaseOptions, warnings: Warnings
    ) -> None:
        self._flat, self._table, self._chosen = flat, flat.table, chosen
        self._flags, self._options, self._warnings = flags, options, warnings
        self._order = np.arange(flat.length, dtype=np.result_type(np.int32, np.min_scalar_type(-flat.length)))
        self._ends = np.zeros(0, bool)
        self._finals: Array | None = None
        self._has_ids = flat.streams is not None or "episode" in chosen

    def cut(self, steps: Steps | None) -> Cut:
        """`steps` is None if the observations have more rows than the rest, and so cannot be reset rows."""
        flags = self._flags
        if flags.padding is not None:
            self._order = self._order[~flags.padding]
        stream_ends, streams_go_on = self._group(steps)
        breaks = self._ends
        flagged = flags.timeouts if self._options.episode_ends == "timeouts" else flags.ends
        self._ends = breaks | flagged[self._order]
        self._ends[:-1] |= flags.starts[self._order[1:]]
        late = self._find_final_rows(breaks, stream_ends)
        self._follow_step_counter()

        if (places := ordering.by_first_rows(self._order, self._ends)) is not None:
            self._order, self._ends = self._order[places], self._ends[places]
        rows, ends = self._order, self._ends
        if self._flat.stride == 1:
            self._warn("episodes_regrouped", rows[1:][(rows[1:] < rows[:-1])])
        terminals, timeouts, closes = flags.terminals[rows], flags.timeouts[rows], stream_ends[rows]
        # Where a recording just stops, its episode is unfinished. Other unflagged ends are time limits,
        # unless the file would have flagged one.
        is_stopped = closes & (flags.has_ends and (self._flat.streams is None or streams_go_on))
        truncated = timeouts | (ends & ~terminals & ~is_stopped & (not flags.tells_timeouts))
        if streams_go_on:
            closes &= ~(terminals | timeouts)  # The next episode's first observation follows that.
        finals = None if self._finals is None else self._finals[rows]
        is_marked = self._has_ids or flags.has_ends or bool(ends[:-1].any()) or finals is not None
        return Cut(rows, terminals, ends, truncated, finals, closes, late, is_marked)

    def _warn(self, code: str, rows: Array) -> None:
        warn_at(self._warnings, code, _WARNINGS[code], self._table.numbers(rows), self._table.row_numbering)

    def _ids(self, role: str) -> list[Array]:
        names = self._chosen.get(role, [])
        for name in names:
            self._table.require_filled(name, self._order)
        return [ordering.load_ids(self._table, name) for name in names]

    def _group(self, steps: Steps | None) -> tuple[Array, bool]:
        """Bring each episode's rows together, without reset rows, and make `_ends` flag those groups' ends.

        Return a flag for the last row of each stream or environment, and whether any has several episodes.
        """
        flagged, episodes = self._flags.ends, self._ids("episode")
        streams = self._ids("environment") + ([] if self._flat.streams is None else [self._flat.streams])
        order, breaks = ordering.grouped(self._order, streams)
        stream_ends = np.zeros(self._flat.length, bool)
        stream_ends[order[breaks]] = True
        streams_go_on = self._flags.final_rows is None and bool((flagged[order] & ~breaks).any())

        if steps is not None and self._options.episode_ends != "timeouts":
            if episodes and (ordering.breaks_in(order, episodes) & ~breaks & ~flagged[order]).mean() > 0.5:
                order, breaks = ordering.grouped(order, streams + episodes)  # Those ids are environments'.
            if self._options.autoreset:
                flags = self._flags.terminals, self._flags.timeouts
                followers, dropped = steps.reset_rows(order, breaks, flags, self._warnings)
                self._set_finals(followers.ended, followers.rows)
                order = order[~np.isin(order, dropped)]
            elif self._flags.final_rows is None:
                followers = Followers.find(order, breaks, flagged)
                if not self._no_action[followers.rows].any():
                    steps.warn_of_doubts(followers, self._warnings, is_vector=bool(streams))
        self._order, self._ends = ordering.grouped(order, streams + episodes)
        if (counter := self._counter()) is not None:
            self._order = ordering.sorted_by_step(self._order, self._ends, counter)
        return stream_ends, streams_go_on

    def _set_finals(self, ended: Array, finals: Array) -> None:
        if self._finals is None:
            self._finals = np.full(self._flat.length, NO_ROW, self._order.dtype)
        self._finals[ended] = finals

    def _counter(self) -> Array | None:
        for name in self._chosen.get("step", ()):
            rows = self._table.arrays.get(name)
            is_usable = rows and rows.is_numeric and rows.shape == (self._flat.length,)
            if rows and is_usable and not self._table.blank(name)[self._order].any():
                return ordering.load_narrow(rows)
        return None

    def _follow_step_counter(self) -> None:
        if "next_observations" in self._chosen or (counter := self._counter()) is None:
            return  # Next observations show all that a counter could, and more surely.
        counted = counter[self._order]
        restarts = ordering.restarts(counted, self._ends)
        if self._flags.has_ends or self._has_ids:
            self._warn("steps_restart", self._order[restarts])
        self._ends |= restarts
        self._warn("steps_missing", self._order[ordering.gaps(counted, self._ends)])

    @cached_property
    def _no_action(self) -> Array:
        return self._empty("actions")

    def _empty(self, role: str, *, or_zero: bool = False) -> Array:
        """Flag the rows in which all of a role's cells are blank or NaN."""
        names = self._chosen.get(role, [])
        empty = np.full(self._flat.length, bool(names) or or_zero)
        for name in names:
            rows, own = self._table.arrays[name], self._table.blank(name)
            if rows.is_numeric and (or_zero or rows.dtype.kind == "f") and empty.any():
                unset = (np.isnan(block) | (or_zero & (block == 0)) for block in rows.blocks())
                own = own | np.concatenate([block.reshape(len(block), -1).all(axis=1) for block in unset])
            empty &= own
        return empty

    def _find_final_rows(self, breaks: Array, stream_ends: Array) -> frozenset[str]:
        """Find the rows that have an observation and no step. Return the roles that are one row late.

        First rows with no reward show that rewards are late, and with no action either, that both are.
        Otherwise a row with no action at an episode's end has its final observation.
        """
        order, ends, flags = self._order, self._ends, self._flags
        no_action, no_reward = self._no_action[order], self._empty("rewards")[order]
        timing = self._options.stored_reward_timing
        # With final rows, the row after a flag need not begin an episode.
        firsts = firsts_after(breaks if no_action[-1] else ends)
        may_be_late = timing is None and "next_observations" not in self._chosen
        is_late = timing == "arrival" or (may_be_late and bool(no_reward[firsts].all()))
        is_unmarked = not (self._has_ids or flags.has_ends or flags.starts.any())
        is_unpaid = self._empty("rewards", or_zero=True)[order] if no_action.any() else no_reward
        if (is_late or may_be_late) and (no_action & (is_unpaid | is_late))[firsts].all() and not breaks[0]:
            ends[:-1] |= no_action[1:] & is_unmarked
            return frozenset({"actions", "rewards"})
        if is_late and timing is None and is_unmarked:
            ends[:-1] |= no_reward[1:]
        if flags.final_rows is not None:
            no_action = no_action | flags.final_rows[order]
            is_unpaid = is_unpaid | flags.final_rows[order]
        if not no_action.any():
            return frozenset({"rewards"} if is_late else ())

        may_end = ends | firsts_after(ends) | (no_action[-1] and not self._has_ids)
        is_final = no_action & may_end & ~firsts_after(breaks | no_action)
        is_late |= may_be_late and not is_unpaid[is_final].all() and is_unpaid[firsts_after(is_final)].all()
        finals = np.flatnonzero(is_final if is_late else is_final & is_unpaid)
        for each in (flags.terminals, flags.timeouts, stream_ends):
            each[order[finals - 1]] = each[order[finals]] = each[order[finals - 1]] | each[order[finals]]
        ends[finals - 1], ends[finals] = not is_late, True
        if is_late:
            return frozenset({"rewards"})

        is_dropped = no_action & is_unpaid & ends & firsts_after(ends)
        is_dropped[finals] = False
        self._warn("one_row_episodes", order[is_dropped])
        is_dropped[finals] = True
        self._set_finals(order[finals - 1], order[finals])
        self._order, self._ends = order[~is_dropped], ends[~is_dropped]
        return frozenset()
