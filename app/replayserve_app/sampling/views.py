"""A dataset at one commit, seen through a recipe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replayserve._gather.base import Backend
from replayserve.errors import InvalidRequest

from ..model import Array, transition_counts
from ..store.generation import Generation
from ..store.manifest import Commit
from .choosing import choose_episodes, share_of
from .normalization import transformed, transforms_of
from .numbering import CrossingNumbering, Numbering, WindowNumbering, shuffled_prefix
from .options import WindowContent
from .recipe import Recipe, Subsample
from .reward_sources import reward_source, with_rewards
from .spans import (
    EPISODE_ID,
    FINAL_ROW,
    FIRST_ROW,
    FIRST_TIMESTEP,
    FLAGS,
    HAS_ALL,
    LENGTH,
    TERMINATED,
    TRUNCATED,
    spans_of,
)
from .table import EpisodeTable

# All that a view's content depends on: its generation's key, its fingerprint and its recipe.
Key = tuple[int, str, str]
PLAIN_RECIPE = Recipe().key()


@dataclass(eq=False)
class View:
    key: Key
    generation: Generation
    commit: Commit
    table: EpisodeTable
    basis: EpisodeTable  # normalisation uses its statistics; it is `table`, or the train part of a split
    transitions: Numbering
    normalization: dict[str, Any]
    source_indices: Array | None = None  # each episode's number in the whole dataset, if some are left out

    @property
    def nbytes(self) -> int:
        # Each number of a scaling is also a Python float in `normalization`.
        scalings = 4 * sum(scaling.nbytes for scaling in self.table.scalings.values())
        splits = 40 * sum(map(len, self.table.header.splits.values()))
        tables = sum(table.spans.nbytes + table.first_rewards.nbytes for table in {self.table, self.basis})
        rewards = self.table.rewards.nbytes if self.table.reward_source else 0
        tables += 0 if self.source_indices is None else self.source_indices.nbytes
        return tables + self.transitions.nbytes + scalings + splits + rewards + len(self.key[2])

    def number_windows(self, content: WindowContent) -> Numbering:
        if self.transitions.kept is not None:
            raise InvalidRequest(
                "a view with subsample keeps single transitions, so it has no windows; use split instead"
            )
        if content.cross_episodes:
            rows = np.diff(self.transitions.starts) + 1
            if rows.sum() < content.shortest_episode:
                raise InvalidRequest(
                    f"length {content.length} is longer than all episodes together, which have "
                    f"{rows.sum():,} rows; shorten it"
                )
            return CrossingNumbering(rows, content.shortest_episode, content.stride)
        if self.table.longest < content.shortest_episode:
            raise InvalidRequest(
                f"length {content.length} is longer than every episode (the longest has "
                f"{self.table.longest} steps); shorten it, or add pad_before or pad_after"
            )
        windows = np.maximum(self.table.spans[:, LENGTH] - content.shortest_episode + 1, 0)
        return WindowNumbering(windows, content.stride)

    def source(self) -> EpisodeTable:
        """Return the episodes to export or copy.

        Under `subsample`, each stretch of consecutive kept transitions becomes an episode. One that was cut
        from the middle of an episode counts its timesteps from 0.
        """
        table = self.table
        if self.transitions.kept is None:
            return table.with_first_timesteps()
        picks = self.transitions.pick(np.arange(self.transitions.total))
        is_first = (np.diff(picks.episodes, prepend=-1) != 0) | (np.diff(picks.steps, prepend=0) != 1)
        episodes, starts = picks.episodes[is_first], picks.steps[is_first]
        lengths = np.diff(np.flatnonzero(is_first), append=len(is_first))
        spans = table.spans[episodes]
        stops = starts + lengths
        cut = stops < spans[:, LENGTH]
        # A time limit is marked on the last transition, which may be the last step but one.
        at_limit = (spans[:, FLAGS] & TRUNCATED != 0) & (stops == np.diff(self.transitions.starts)[episodes])
        terminated = table.read("terminals", episodes, stops - 1)
        spans[cut, FLAGS] = (HAS_ALL + TERMINATED * terminated + TRUNCATED * at_limit)[cut]
        spans[:, FIRST_ROW] += starts
        spans[starts > 0, FIRST_TIMESTEP] = 0
        spans[:, LENGTH], spans[:, FINAL_ROW] = lengths, spans[:, FIRST_ROW] + lengths
        earlier = table.read("rewards", episodes, starts - 1)
        return replace(
            table,
            header=replace(table.header, splits={}),
            spans=spans,
            first_rewards=np.where(starts > 0, earlier, table.first_rewards[episodes]),
        ).with_first_timesteps()


def plain_view(generation: Generation, commit: Commit, backend: Backend) -> View:
    records = generation.records[: commit.episodes]
    spans, firsts = spans_of(records), generation.first_timesteps
    episodes, timesteps = firsts[firsts[:, 0] < commit.episodes].T
    spans[episodes, FIRST_TIMESTEP] = timesteps
    table = EpisodeTable(
        header=generation.header,
        spans=spans,
        first_rewards=records["first_reward"].copy(),
        longest=int(records["length"].max()),
        backend=backend,
        host=generation.columns.arrays,
        texts=generation.columns.texts,
        encoded=generation.columns.encoded,
    )
    key = view_key(generation, commit.fingerprint, None)
    return View(key, generation, commit, table, table, Numbering(transition_counts(records)), {})


def view_key(generation: Generation, fingerprint: str, recipe: Recipe | None) -> Key:
    return generation.key, fingerprint, PLAIN_RECIPE if recipe is None else recipe.key()


def derived_view(parent: View, recipe: Recipe) -> View:
    """Apply `recipe` to the view `parent`. The recipe's own `parent` key is ignored."""
    table, basis, transitions = parent.table, parent.basis, parent.transitions
    numbers, sources = parent.normalization, parent.source_indices
    if source := reward_source(table, recipe.rewards_from):
        rewards = source.rewards_of(table.host[source.column][: parent.commit.rows])
        table = with_rewards(table, source, rewards)
        basis = table if basis is parent.table else with_rewards(basis, source, rewards)
        numbers = {key: value for key, value in numbers.items() if key != "reward"}
    if recipe.chooses_episodes:
        whole = table
        chosen, train = choose_episodes(whole, recipe)
        table, transitions = _restrict(whole, chosen), _transitions_of(chosen, transitions)
        basis = table if train is chosen else _restrict(whole, train)
        if table is not whole:
            sources = chosen if sources is None else sources[chosen]
    if recipe.subsample and transitions.total:
        transitions = _subsampled(transitions, recipe.subsample)
    transforms, is_own_basis = transforms_of(recipe, basis, numbers), basis is table
    table = transformed(table, transforms)
    basis = table if is_own_basis else transformed(basis, transforms)
    key = view_key(parent.generation, parent.commit.fingerprint, recipe)
    return View(key, parent.generation, parent.commit, table, basis, transitions, transforms.numbers, sources)


def _transitions_of(chosen: Array, transitions: Numbering) -> Numbering:
    counts = np.diff(transitions.starts)[chosen]
    if transitions.kept is None:
        return Numbering(counts)
    picks = transitions.pick(np.arange(transitions.total))
    stays = np.isin(picks.episodes, chosen)
    if not stays.any():
        raise InvalidRequest("the view is empty: its parent's subsample keeps nothing of the chosen episodes")
    starts = counts.cumsum() - counts
    return Numbering(counts, starts[chosen.searchsorted(picks.episodes[stays])] + picks.steps[stays])


def _subsampled(transitions: Numbering, subsample: Subsample) -> Numbering:
    total = transitions.total
    count = share_of(subsample.fraction, total)
    kept = np.sort(shuffled_prefix(subsample.seed, total, count)) if subsample.shuffle else np.arange(count)
    if transitions.kept is not None:
        kept = transitions.kept[kept]
    return Numbering(np.diff(transitions.starts), kept)


def _restrict(whole: EpisodeTable, chosen: Array) -> EpisodeTable:
    if len(chosen) == len(whole.spans):
        return whole
    spans = whole.spans[chosen]
    spans[:, EPISODE_ID] = np.arange(len(chosen))
    splits = {
        name: np.flatnonzero(np.isin(chosen, numbers)).tolist()
        for name, numbers in whole.header.splits.items()
    }
    return replace(
        whole,
        header=replace(whole.header, splits=splits),
        spans=spans,
        first_rewards=whole.first_rewards[chosen],
        longest=int(spans[:, LENGTH].max()),
    )
