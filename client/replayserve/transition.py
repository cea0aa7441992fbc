"""One step and its successor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Protocol

from ._arrays.nesting import map_leaves
from .errors import InvalidRequest

# A batch's field, and the attribute that holds one row of it.
FIELDS = {
    "observations": "observation",
    "next_observations": "next_observation",
    "actions": "action",
    "next_actions": "next_action",
    "rewards": "reward",
    "next_rewards": "next_reward",
    "terminals": "terminal",
}


class Handle(Protocol):
    """What a transition needs of the dataset or the buffer that it came from."""

    def take(self, indices: Any) -> Any: ...

    def neighbour(self, index: int, direction: int) -> "Transition | None": ...

    def get_action_size(self) -> int: ...


@dataclass(eq=False, slots=True)
class Transition:
    """One step and its successor. An attribute whose field was not sampled is None.

    Attributes:
        observation: One row, without a batch axis; or a dict or a tuple of rows. So is `next_observation`.
        action: Of shape `(A,)`, as is `next_action`.
        reward: The reward of `action`. `next_reward` is d3rlpy 0.x's name for the same number.
        terminal: 1.0 at a termination, and 0.0 otherwise, also at a time limit.
        index: Its number in a dataset, or its id in a buffer.
        source: That dataset or buffer.
        neighbours: The transitions before (-1) and after (+1) it, as far as they have been fetched.
    """

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    next_action: Any
    next_reward: float
    terminal: float
    index: int | None = None
    source: Handle | None = field(default=None, repr=False)
    neighbours: "dict[int, Transition | None]" = field(default_factory=dict, repr=False)

    @classmethod
    def from_row(cls, fields: Mapping[str, Any], row: int, source: Handle | None) -> "Transition":
        """Row `row` of a batch's `fields`, which came from `source`."""
        values: dict[str, Any] = dict.fromkeys(FIELDS.values())
        for name in FIELDS.keys() & fields.keys():
            value = map_leaves(itemgetter(row), fields[name])
            values[FIELDS[name]] = value.item() if name.endswith(("rewards", "terminals")) else value
        return cls(
            **values, index=int(fields["indices"][row]) if "indices" in fields else None, source=source
        )

    @property
    def prev_transition(self) -> "Transition | None":
        """The one before it in its episode, or None. Raises `InvalidRequest` if it has no `index`."""
        return self._neighbour(-1)

    @property
    def next_transition(self) -> "Transition | None":
        """The one after it in its episode, or None. Raises `InvalidRequest` if it has no `index`."""
        return self._neighbour(+1)

    def get_observation_shape(self) -> Any:
        """The shape of `observation`, nested as that is."""
        return map_leaves(lambda leaf: leaf.shape, self.observation)

    def get_action_size(self) -> int:
        """The source's action size or, with no source, the size of `action`."""
        return self.action.size if self.source is None else self.source.get_action_size()

    def __reduce__(self) -> tuple[Any, ...]:
        # Without its neighbours, or pickle would recurse through a whole episode.
        values = self.observation, self.action, self.reward, self.next_observation, self.next_action
        return Transition, (*values, self.next_reward, self.terminal, self.index, self.source)

    def _neighbour(self, direction: int) -> "Transition | None":
        if direction not in self.neighbours:
            if self.source is None or self.index is None:
                raise InvalidRequest(
                    "only a transition of an episode, or of a batch that has indices, has neighbours"
                )
            neighbour = self.neighbours[direction] = self.source.neighbour(self.index, direction)
            if neighbour is not None:
                neighbour.neighbours[-direction] = self
        return self.neighbours[direction]
