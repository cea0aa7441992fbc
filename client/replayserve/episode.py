"""One episode of a dataset. Its steps are fetched when they are first needed."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays.nesting import map_leaves, nest
from .frame import Array
from .transition import Transition

if TYPE_CHECKING:
    from .dataset import Dataset


_SMALL_COLUMNS = "actions,rewards,terminals"  # fetched together, as a request costs more than they do


class Episode:
    _fetched: Mapping[str, Any] = MappingProxyType({})  # by top-level name

    def __init__(self, dataset: "Dataset", index: int, entry: Mapping[str, Any] | None = None):
        """`entry` is the episode's entry in the dataset's list, if that is at hand."""
        self._dataset, self.index = dataset, index
        self._facts = dict(entry or {})

    @cached_property
    def columns(self) -> dict[str, Any]:
        """Every column's T rows, nested, and `final_observation` if there is one."""
        names = {name.partition("/")[0] for name in self._dataset.info["columns"]}
        if names != self._fetched.keys() - {"final_observation"}:
            self._fetch(None)
        return dict(self._fetched)

    @property
    def observations(self) -> Any:
        return self._column("observations")

    @property
    def actions(self) -> Array:
        return self._column("actions")

    @property
    def rewards(self) -> Array:
        return self._column("rewards")

    @property
    def terminals(self) -> Array:
        return self._column("terminals")

    @property
    def final_observation(self) -> Any:
        if self._fetched.keys() & {"observations", "final_observation"}:
            return self._fetched.get("final_observation")
        final = self._dataset._get_frame(f"/episodes/{self.index}", stop=0, fields="final_observation")
        self._fetched = {**self._fetched, **nest(final.arrays, final.meta.get("tuples", ()))}
        return self._fetched.get("final_observation")

    @property
    def length(self) -> int:
        """Steps. `len()` counts transitions, which may be one fewer."""
        return self._fact("length")

    @property
    def terminated(self) -> bool:
        return self._fact("terminated")

    @property
    def truncated(self) -> bool:
        return self._fact("truncated")

    def compute_return(self) -> float:
        earned = self._fact("return")
        return float("nan") if earned is None else earned

    @cached_property
    def transitions(self) -> list[Transition]:
        observations, actions, count = self.observations, self.actions, len(self)
        steps = [map_leaves(itemgetter(step), observations) for step in range(len(actions))]
        final = self.final_observation
        steps.append(map_leaves(np.zeros_like, steps[0]) if final is None else final)
        last = self._dataset._get_frame(f"/episodes/{self.index}", stop=0, fields="last_action").arrays
        next_actions = [*actions[1:], last.get("last_action", np.zeros_like(actions[0]))]
        first, source = self._fact("first_transition"), self._dataset._without_subsample()
        rewards, terminals = self.rewards.tolist(), self.terminals.astype(float).tolist()
        transitions = [
            Transition(
                steps[t],
                actions[t],
                rewards[t],
                steps[t + 1],
                next_actions[t],
                rewards[t],
                terminals[t],
                first + t,
                source,
                {-1: None, +1: None},
            )
            for t in range(count)
        ]
        for earlier, later in pairwise(transitions):
            earlier.neighbours[+1], later.neighbours[-1] = later, earlier
        return transitions

    def get_observation_shape(self) -> Any:
        return self._dataset.get_observation_shape()

    def get_action_size(self) -> int:
        return self._dataset.get_action_size()

    def size(self) -> int:
        return len(self)

    def __len__(self) -> int:
        return self._fact("transitions")

    def __getitem__(self, index: Any) -> Any:
        return self.transitions[index]

    def __iter__(self) -> Iterator[Transition]:
        return iter(self.transitions)

    def __repr__(self) -> str:
        return f"Episode({self._dataset.name!r}, {self.index})"

    def _column(self, name: str) -> Any:
        if name not in self._fetched:
            self._fetch(_SMALL_COLUMNS + ",observations,final_observation" * (name == "observations"))
        return self._fetched[name]

    def _fetch(self, fields: str | None) -> None:
        meta, columns = self._dataset._read_steps(f"/episodes/{self.index}", fields, "length")
        self._facts |= meta
        self._fetched = {**columns, **self._fetched}  # arrays that were handed out stay the same objects

    def _fact(self, name: str) -> Any:
        if name not in self._facts:
            self._facts |= self._dataset._get_frame(f"/episodes/{self.index}", stop=0, fields="rewards").meta
        return self._facts[name]
