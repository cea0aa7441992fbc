"""One episode of a dataset. Its steps are fetched when they are first needed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from ._arrays.columns import has_task
from ._arrays.nesting import map_leaves
from .frame import Array
from .info import Info
from .transition import Handle, Transition

_SMALL_COLUMNS = ["actions", "rewards", "terminals"]  # fetched together: a request costs more than they do


class EpisodeOwner(Protocol):
    """What an episode needs of its `Dataset`."""

    name: str
    info: Info

    def read_steps(
        self, fields: Sequence[str] | None = None, *, episode: int | None = None, limit: int | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]: ...

    def without_subsample(self) -> Handle: ...

    def get_observation_shape(self) -> Any: ...

    def get_action_size(self) -> int: ...


class Episode:
    """One episode of `T` steps, and a sequence of its transitions.

    Its data is fetched when it is first read, which raises `FingerprintMismatch` if the dataset has been
    replaced, and `NotFound` if it has been deleted. Arrays have their stored dtypes.

    Attributes:
        index: Its number in the dataset or view.
    """

    _fetched: Mapping[str, Any] = MappingProxyType({})  # by top-level name

    def __init__(self, dataset: EpisodeOwner, index: int, entry: Mapping[str, Any] | None = None):
        """`entry` is the episode's entry in the dataset's list, if that is at hand."""
        self._dataset, self.index = dataset, index
        self._facts = dict(entry or {})

    @cached_property
    def columns(self) -> dict[str, Any]:
        """Every column as `(T, ...)`, nested by name, and `final_observation` if there is one."""
        names = {name.partition("/")[0] for name in self._dataset.info["columns"]}
        if names != self._fetched.keys() - {"final_observation"}:
            self._fetch(None)
        return dict(self._fetched)

    @property
    def observations(self) -> Any:
        """`(T, ...)`, or a dict or a tuple of such arrays."""
        return self._column("observations")

    @property
    def actions(self) -> Array:
        """`(T, A)`."""
        return self._column("actions")

    @property
    def rewards(self) -> Array:
        """`(T,)`, each the reward of that step's action."""
        return self._column("rewards")

    @property
    def terminals(self) -> Array:
        """bool `(T,)`."""
        return self._column("terminals")

    @property
    def final_observation(self) -> Any:
        """The observation after the last step, as one row, or None if the data does not have it."""
        if self._fetched.keys() & {"observations", "final_observation"}:
            return self._fetched.get("final_observation")
        self._fetched = {**self._fetched, **self._read(["final_observation"], limit=0)}
        return self._fetched.get("final_observation")

    @cached_property
    def final_extras(self) -> dict[str, Any]:
        """The row after the last step of each further column, nested by name, such as Minari's last `infos`.

        A column whose source has no such row gives zeros, or empty text.
        """
        names = {name.partition("/")[0] for name in self._dataset.info["columns"]}
        has_extras = names - {"observations", *_SMALL_COLUMNS}
        return self._read(["final_extras"], limit=0)["final_extras"] if has_extras else {}

    @property
    def length(self) -> int:
        """The number of steps, `T`. `len()` counts transitions, which may be one fewer."""
        return self._fact("length")

    @property
    def terminated(self) -> bool:
        """Whether its last step is terminal."""
        return self._fact("terminated")

    @property
    def truncated(self) -> bool:
        """Whether it was cut short, as by a time limit."""
        return self._fact("truncated")

    @property
    def task(self) -> str | None:
        """The instruction at its first step, or None if the data has no text column `task`."""
        return self._fact("task") if has_task(self._dataset.info["columns"]) else None

    def compute_return(self) -> float:
        """The sum of its rewards, or NaN if that is not finite."""
        earned = self._fact("return")
        return float("nan") if earned is None else earned

    @cached_property
    def transitions(self) -> list[Transition]:
        """One for each step, except for a last step that is not terminal and has no successor."""
        observations, actions, count = self.observations, self.actions, len(self)
        steps = [map_leaves(itemgetter(step), observations) for step in range(len(actions))]
        final = self.final_observation
        steps.append(map_leaves(np.zeros_like, steps[0]) if final is None else final)
        last = self._read(["last_action"], limit=0)
        next_actions = [*actions[1:], last.get("last_action", np.zeros_like(actions[0]))]
        first, source = self._fact("first_transition"), self._dataset.without_subsample()
        rewards, terminals = self.rewards.tolist(), self.terminals.astype(float).tolist()
        transitions = [
            Transition(
                steps[t], actions[t], rewards[t], steps[t + 1], next_actions[t], rewards[t], terminals[t],
                index=first + t, source=source, neighbours={-1: None, +1: None},
            )
            for t in range(count)
        ]  # fmt: skip
        for earlier, later in pairwise(transitions):
            earlier.neighbours[+1], later.neighbours[-1] = later, earlier
        return transitions

    def get_observation_shape(self) -> Any:
        """The dataset's observation shape."""
        return self._dataset.get_observation_shape()

    def get_action_size(self) -> int:
        """The dataset's action size."""
        return self._dataset.get_action_size()

    def size(self) -> int:
        """The number of transitions, as `len` gives it."""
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
            self._fetch(_SMALL_COLUMNS + ["observations", "final_observation"] * (name == "observations"))
        return self._fetched[name]

    def _fetch(self, fields: Sequence[str] | None) -> None:
        self._fetched = {**self._read(fields), **self._fetched}  # arrays that were handed out stay the same

    def _fact(self, name: str) -> Any:
        if name not in self._facts:
            self._read(["rewards"], limit=0)
        return self._facts[name]

    def _read(self, fields: Sequence[str] | None, limit: int | None = None) -> dict[str, Any]:
        facts, columns = self._dataset.read_steps(fields, episode=self.index, limit=limit)
        self._facts |= facts
        return columns
