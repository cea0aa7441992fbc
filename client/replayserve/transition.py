"""One step and its successor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ._arrays.nesting import map_leaves
from .errors import InvalidRequest

if TYPE_CHECKING:
    from ._sampler import Sampler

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


@dataclass(eq=False, slots=True)
class Transition:
    observation: Any
    action: Any
    reward: float
    next_observation: Any
    next_action: Any
    next_reward: float
    terminal: float
    index: int | None = None  # its number in a dataset, or its id in a buffer
    source: "Sampler | None" = field(default=None, repr=False)
    # By direction, once known.
    neighbours: "dict[int, Transition | None]" = field(default_factory=dict, repr=False)

    @classmethod
    def from_row(cls, fields: Mapping[str, Any], row: int, source: "Sampler | None") -> "Transition":
        values: dict[str, Any] = dict.fromkeys(FIELDS.values())
        for name in FIELDS.keys() & fields.keys():
            value = map_leaves(itemgetter(row), fields[name])
            values[FIELDS[name]] = value.item() if name.endswith(("rewards", "terminals")) else value
        return cls(
            **values, index=int(fields["indices"][row]) if "indices" in fields else None, source=source
        )

    @property
    def prev_transition(self) -> "Transition | None":
        return self._neighbour(-1)

    @property
    def next_transition(self) -> "Transition | None":
        return self._neighbour(+1)

    def get_observation_shape(self) -> Any:
        return map_leaves(lambda leaf: leaf.shape, self.observation)

    def get_action_size(self) -> int:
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
            neighbour = self.neighbours[direction] = self.source._neighbour(self.index, direction)
            if neighbour is not None:
                neighbour.neighbours[-direction] = self
        return self.neighbours[direction]
