"""Stored datasets, placed on their devices and seen through cached views.

Methods named `peek_*` never block, and return None on a cache miss. Call the others from a thread pool.
"""

import threading
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_core import to_json

from replayserve._gather.base import Backend
from replayserve.errors import BadFile, NotFound

from ..model import Array
from ..refusals import unavailable
from ..sampling.listing import EpisodeSort, sorted_episodes
from ..sampling.numbering import Numbering
from ..sampling.options import ReturnRule, WindowContent
from ..sampling.recipe import Recipe
from ..sampling.spans import LENGTH
from ..sampling.statistics import compute_statistics
from ..sampling.table import ReturnsToGo
from ..sampling.views import PLAIN_RECIPE, View, derived_view, plain_view, view_key
from ..store.catalog import Catalog
from ..store.generation import Generation
from ..store.manifest import Commit
from .cache import DerivedCache, Key
from .placement import Placement


class ServedDatasets:
    """Cache keys start with a generation's key, then the fingerprint that they depend on or None."""

    def __init__(self, catalog: Catalog, placement: Placement, cache: DerivedCache):
        self.catalog = catalog
        self.placement = placement
        self.cache = cache
        self._placed: dict[int, tuple[Generation, Commit, Backend]] = {}  # with the newest commit placed
        self._placing = threading.Lock()

    def peek_view(self, name: str, pin: str | None, recipe: Recipe | None) -> View | None:
        if generation := self.catalog.peek(name):
            return self.cache.peek(view_key(generation, generation.commit(pin, name).fingerprint, recipe))
        return None

    def view(self, name: str, pin: str | None = None, recipe: Recipe | None = None) -> View:
        generation = self.catalog.get(name)
        return self._view(generation, generation.commit(pin, name), self._backend(name, generation), recipe)

    def peek_windows(self, view: View, content: WindowContent) -> Numbering | None:
        return self.cache.peek((*view.key, "windows", content.numbering_key))

    def windows(self, view: View, content: WindowContent) -> Numbering:
        key = (*view.key, "windows", content.numbering_key)
        return self.cache.get(key, lambda: view.number_windows(content))

    def returns_to_go(self, view: View, rule: ReturnRule) -> ReturnsToGo:
        """The cached returns of a view's rows.

        They are filled in as episodes are drawn, so this is quick. There is room for more rows than the
        dataset has, so that most appends keep the same entry.
        """
        rows = 1 << view.commit.rows.bit_length()
        key = (view.generation.key, None, "returns", view.table.reward_key, rule, rows)
        return self.cache.get(key, lambda: ReturnsToGo(rows, rule))

    def peek_statistics(self, view: View, columns: tuple[str, ...] | None) -> bytes | None:
        return self.cache.peek((*view.key, "statistics", columns))

    def statistics(self, view: View, columns: tuple[str, ...] | None) -> bytes:
        """A view's statistics, already encoded as JSON."""
        compute = partial(compute_statistics, view.table, view.commit.action_size, columns)
        return self.cache.get(
            (*view.key, "statistics", columns), lambda: to_json(compute(), inf_nan_mode="null")
        )

    def episode_order(self, view: View, sort: EpisodeSort) -> Array:
        return self.cache.get((*view.key, "order", sort), lambda: sorted_episodes(view.table, sort))

    def info(self, name: str, pin: str | None = None, recipe: Recipe | None = None) -> dict[str, Any]:
        generation = self.catalog.get(name)
        commit = generation.commit(pin, name)
        info = {"name": name, **generation.describe(commit), "read_only": self.catalog.is_read_only(name)}
        if aliases := self.catalog.other_names(name):
            info["aliases"] = aliases
        backend = self._backend(name, generation)
        info |= backend.describe()
        if recipe is None:
            return info
        view = self._view(generation, commit, backend, recipe)
        header, stored = view.table.header, generation.header.columns
        # A column that the view scales is still stored encoded, which a trainer that gathers it has to know.
        columns = {name: replace(column, codec=stored[name].codec) for name, column in header.columns.items()}
        return info | {
            "total_episodes": len(view.table.spans),
            "total_steps": int(view.table.spans[:, LENGTH].sum()),
            "total_transitions": view.transitions.total,
            "columns": replace(header, columns=columns).describe_columns(),
            "splits": {key: len(episodes) for key, episodes in header.splits.items()},
            "normalization": view.normalization,
        }

    def listing(self) -> dict[str, list[dict[str, Any]]]:
        infos, refused = [], []
        for name in self.catalog.names():
            try:
                infos.append(self.info(name))
            except NotFound:  # deleted meanwhile
                continue
            except BadFile as error:
                refused.append(unavailable(name, error))
        return {"datasets": infos, "unavailable": refused}

    def sweep(self) -> None:
        """Let go of what this or another process has deleted or overwritten."""
        live = self.catalog.live_generations()
        self.cache.drop(lambda key: key[0] not in live)
        self.cache.drop_idle_overflow()
        for gone in self._placed.keys() - live:
            with self._placing:
                if placed := self._placed.pop(gone, None):
                    self.placement.release(placed[0])
        self.catalog.scratch.remove_retired()

    def _view(self, generation: Generation, commit: Commit, backend: Backend, recipe: Recipe | None) -> View:
        key = view_key(generation, commit.fingerprint, recipe)
        if recipe is None or key[2] == PLAIN_RECIPE:
            return self.cache.get(key, lambda: plain_view(generation, commit, backend))
        return self.cache.get(
            key, lambda: derived_view(self._view(generation, commit, backend, recipe.parent), recipe)
        )

    def _backend(self, name: str, generation: Generation) -> Backend:
        """A back end with the rows of every commit that `generation` had before this call."""
        placed = self._placed.get(generation.key)
        if placed and placed[1] is generation.latest:
            return placed[2]
        with self._placing:
            latest = generation.latest
            backend = self.placement.place(name, generation)
            self._placed[generation.key] = generation, latest, backend

        def is_earlier_plain_view(key: Key) -> bool:
            return key[0] == generation.key and key[1] != latest.fingerprint and key[2:] == (PLAIN_RECIPE,)

        # Most of these are never used again, and the others are quick to rebuild.
        self.cache.drop(is_earlier_plain_view)
        return backend
