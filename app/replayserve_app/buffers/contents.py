"""The steps that a buffer holds in memory, once its first add has fixed the columns."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from replayserve._gather.base import DeviceFull, LocalBackend
from replayserve.errors import TooLarge

from ..model import Array, Column, Header, is_observation
from ..sampling.options import ReturnRule
from ..sampling.recipe import Recipe
from ..sampling.spans import LENGTH
from ..sampling.table import EpisodeTable, ReturnsToGo
from . import priorities, rings
from .drawable import Priorities
from .options import BufferSettings
from .rings import Rings
from .steps import LABEL, Steps, text_columns
from .streams import StreamTails, UnfinishedEpisodes
from .strings import StringPool
from .views import Views

_KEPT_RETURNS = 4


class RowAllocator(Protocol):
    def allocate(
        self, columns: Mapping[str, Column], rows: int, most_rows: int, replaced: LocalBackend | None = None
    ) -> LocalBackend:
        """Return a back end that has room for `rows` rows now, and can grow to `most_rows`.

        `replaced` is an earlier back end with the same columns, which is no longer needed.
        """


def bytes_needed(settings: BufferSettings, header: Header | None) -> int:
    """Return the size of a full buffer that has one episode in each stream.

    `Contents.nbytes` adds the memory that depends on which steps are held.
    """
    row = sum(column.row_bytes for column in header.columns.values()) if header else 0
    bookkeeping = rings.BYTES_PER_ROW + (0 if settings.alpha is None else priorities.BYTES_PER_ROW)
    return settings.capacity * (row + bookkeeping) + settings.n_streams * (2 * row + LABEL.itemsize)


class Contents:
    def __init__(
        self,
        settings: BufferSettings,
        header: Header,
        allocator: RowAllocator,
        replaced: "Contents | None" = None,
    ):
        self.streams = StreamTails(header, settings.n_streams)
        self.rings = Rings(settings.n_rings, settings.ring_size)
        capacity = self.rings.capacity
        self.waiting = UnfinishedEpisodes(capacity) if settings.complete_episodes_only else None
        self.priorities = None if settings.alpha is None else Priorities(self.rings, settings.alpha)
        self.largest_action: int = replaced.largest_action if replaced else 0
        self._returns: dict[Hashable, ReturnsToGo] = {}
        self._pool, texts = StringPool(), text_columns(header)
        host = {
            name: np.zeros(capacity, header.columns[name].dtype) for name in ("rewards", "terminals", *texts)
        }
        self._text_numbers = {name: host[name] for name in texts}
        self._gathered = {name: column for name, column in header.columns.items() if name not in host}
        # Final rows come after the rings' rows. Each episode needs one, so few are reserved at first.
        self._final_rows_reserved = min(2 * settings.n_streams + capacity // 64, capacity)
        rows = capacity + self._final_rows_reserved
        self.backend: LocalBackend = allocator.allocate(
            self._gathered, rows, 2 * capacity, replaced.backend if replaced else None
        )
        self._observations = [name for name in self._gathered if is_observation(name)]
        self._bytes_when_full = bytes_needed(settings, header)
        self._episode_bytes = self.rings.spans[0].nbytes
        self._episode_bytes += sum(header.columns[name].row_bytes for name in self._observations)
        self._episodes_included = self._most_episodes = settings.n_streams
        self.table = EpisodeTable(
            header=header,
            spans=self.rings.spans,
            first_rewards=np.zeros(capacity),
            longest=settings.ring_size,
            backend=self.backend,
            host=host,
            texts=dict.fromkeys(texts, self._pool.strings),
            has_whole_episodes=settings.complete_episodes_only,
        )
        self.views = Views(self.table, self.rings)

    @property
    def action_size(self) -> int:
        """The number of discrete actions seen so far, which never shrinks, or else an action's width."""
        header = self.table.header
        width = header.columns["actions"].width
        return self.largest_action + 1 if header.discrete_action and width == 1 else width

    def largest_action_with(self, steps: Steps) -> int:
        if not self.table.header.discrete_action:
            return 0
        return max(self.largest_action, int(steps.records["/actions"].max()))

    @property
    def nbytes(self) -> int:
        return self._nbytes(self._most_episodes, self.waiting.nbytes if self.waiting else 0)

    def make_room(self, steps: Steps, reserve: Callable[[int], None]) -> None:
        """Reserve all the memory that `steps` need, so that `apply` cannot fail.

        `reserve` is called with the most that `nbytes` can then be, and may raise to refuse it.
        """
        starts = len(steps.records) - np.count_nonzero(steps.records["label"]["timestep"])
        episodes = max(self._most_episodes, self._episodes_with(int(starts)))
        nbytes = self._nbytes(episodes, self.waiting.nbytes_after(steps) if self.waiting else 0)
        reserve(nbytes + self._text_growth(steps) if steps.texts else nbytes)
        # After a restart, each stream may also begin in the middle of an episode.
        final_rows = min(episodes + self._episodes_included, self.rings.capacity)
        if final_rows > self._final_rows_reserved:
            try:
                self.backend.reserve(self._observations, self.rings.capacity + final_rows)
            except DeviceFull as error:
                raise TooLarge(
                    f"the final observations of {episodes:,} episodes do not fit on {self.backend.device}; "
                    f"lower the capacity ({error})"
                ) from error
            self._final_rows_reserved = final_rows

    def apply(self, steps: Steps) -> None:
        if steps.texts:
            for name, rows in steps.texts.items():
                steps.records["/" + name] = self._pool.hold(rows)
            steps = Steps(steps.records, steps.finals)
        self.streams.advance(steps)
        if self.waiting is None:
            self._write(steps)
        elif ended := self.waiting.release(steps):
            self._write(Steps.join(ended))
        self._most_episodes = max(self._most_episodes, self.rings.final_rows_used, self._episodes_with(0))

    def holds(self, last_ids: Array) -> Array:
        """Return a mask of the ids that are still held, either in the rings or waiting.

        Each id must be the last that its stream got in some add, since waiting steps are found only by those.
        """
        in_rings = self.rings.find(last_ids) >= 0
        return in_rings if self.waiting is None else in_rings | self.waiting.holds(last_ids)

    def returns_to_go(
        self, table: EpisodeTable, rule: ReturnRule, has_room: Callable[[int], bool]
    ) -> ReturnsToGo:
        """Return the cache for the rewards that `table` shows, which is the buffer's own or a view's.

        Without room for another it replaces the oldest, and never fails.
        """
        key = table.reward_key, rule
        if key not in self._returns:
            returns = ReturnsToGo(2 * self.rings.capacity, rule)
            is_full = len(self._returns) >= _KEPT_RETURNS or not has_room(self.nbytes + returns.nbytes)
            if is_full and self._returns:
                del self._returns[next(iter(self._returns))]
            self._returns[key] = returns
        return self._returns[key]

    def episodes(self, recipe: Recipe | None) -> EpisodeTable:
        """Return a table of just the episodes that are held, oldest first, valid until the next write."""
        table, spans = self.views.get(recipe), self.rings.live_spans()
        return replace(
            table,
            header=replace(table.header, action_size=self.action_size),
            spans=spans,
            first_rewards=np.zeros(len(spans)),
            longest=int(spans[:, LENGTH].max()),
        ).with_first_timesteps()

    def _episodes_with(self, new: int) -> int:
        """Count the episodes after `new` more. Waiting ones count too, so ending one needs no more room."""
        waiting = self.waiting.episodes if self.waiting else 0
        return min(self.rings.episodes + waiting + new, self.rings.capacity)

    def _nbytes(self, episodes: int, waiting_bytes: int) -> int:
        nbytes = self._bytes_when_full + waiting_bytes + self._pool.nbytes + self.views.nbytes
        nbytes += (episodes - self._episodes_included) * self._episode_bytes
        for returns in self._returns.copy().values():
            nbytes += returns.nbytes
        return nbytes + (self.priorities.summaries_bytes if self.priorities else 0)

    def _text_growth(self, steps: Steps) -> int:
        """The most that strings can grow by. Those of evicted steps pay for new ones, or none would go."""
        labels = steps.records["label"]
        if self.waiting is None:
            entering = Counter(labels["stream"].tolist())  # by ring
        elif self.waiting.only_ended_by(steps):  # that frees the memory of its waiting steps
            return 0
        else:
            ends = labels["terminated"] | labels["truncated"]
            entering = Counter({0: int((labels["timestep"][ends] + 1).sum())})
        rows = np.concatenate([self.rings.next_rows(ring, count) for ring, count in entering.items()])
        evicted = [numbers[rows] for numbers in self._text_numbers.values()]
        return max(self._pool.growth(steps.texts.values(), evicted), 0)

    def _write(self, steps: Steps) -> None:
        records, labels = steps.records, steps.labels()
        rows, final_rows = self.rings.write(labels)
        final_rows = final_rows[labels["has_next"]]
        kept = (final_rows >= 0).nonzero()[0]
        finals, final_rows = steps.finals.take(kept), final_rows.take(kept)
        if len(rows) > self.rings.ring_size:  # some may have been evicted at once
            for name in self._text_numbers:
                self._pool.release(records["/" + name][rows < 0])
            records, labels, rows = records[rows >= 0], labels[rows >= 0], rows[rows >= 0]
        for name in self._gathered:
            self.backend.write(name, rows, records["/" + name])
            if is_observation(name):
                self.backend.write(name, final_rows, finals["/" + name])
        for name, numbers in self._text_numbers.items():
            self._pool.release(numbers[rows])
            numbers[rows] = records["/" + name]
        self.table.rewards[rows], self.table.terminals[rows] = records["/rewards"], labels["terminated"]
        self.views.note_written(rows)
        if self.priorities:
            self.priorities.write(rows, labels["priority"].copy())
        for returns in self._returns.values():
            returns.values[final_rows] = 0  # these spans hold new episodes
