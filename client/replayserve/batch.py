"""Minibatches: named arrays that share their first axis."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ._arrays.nesting import first_leaf, flatten, map_leaves, nest
from .errors import InvalidRequest
from .frame import Array
from .transition import FIELDS, Transition

if TYPE_CHECKING:
    from ._sources.replies import Fetcher

Batch = TypeVar("Batch", bound="MiniBatch")


class MiniBatch:
    """The fields are the instance's attributes, and nothing else is."""

    __slots__ = ("__dict__", "_origin", "_transitions")
    _origin: "Fetcher | None"

    @classmethod
    def from_fields(cls: type[Batch], fields: dict[str, Any], origin: "Fetcher | None" = None) -> Batch:
        batch = object.__new__(cls)
        batch.__dict__, batch._origin = fields, origin
        return batch

    def as_dict(self) -> dict[str, Any]:
        return self.__dict__.copy()

    def to(self: Batch, device: Any) -> Batch:
        """A batch of torch tensors on `device`."""
        from ._arrays import tensors

        leaves: dict[str, Any] = {}
        tuples: list[str] = []
        for name, value in self.__dict__.items():
            flatten(name, value, leaves, tuples)
        return self.from_fields(nest(tensors.move(leaves, device), tuples), self._origin)

    def size(self) -> int:
        return len(self)

    def __len__(self) -> int:
        return len(first_leaf(self.__dict__))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"this batch has no {name!r}, only {', '.join(self.__dict__)}; ask for it with fields="
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Without its origin, which holds the client's token.
        return self.from_fields, (self.__dict__,)

    def __repr__(self) -> str:
        shapes = map_leaves(lambda value: list(value.shape), self.__dict__)
        return f"{type(self).__name__}({', '.join(f'{name}={shape}' for name, shape in shapes.items())})"

    def _map(self: Batch, function: Callable[[Any], Any]) -> Batch:
        return self.from_fields(map_leaves(function, self.__dict__), self._origin)


class TrajectoryMiniBatch(MiniBatch):
    """Windows: each field has the shape (B, K, ...), but `indices`."""

    __slots__ = ()


class TransitionMiniBatch(MiniBatch):
    """Transitions: each field has a row per transition."""

    __slots__ = ()
    _transitions: list[Transition]

    def __init__(
        self, transitions: Iterable[Transition], n_frames: int = 1, n_steps: int = 1, gamma: float = 0.99
    ):
        """Frame stacks and n-step sums are fetched from where the transitions came from."""
        self._transitions, self._origin = list(transitions), None
        if not self._transitions:
            raise InvalidRequest("a batch needs at least one transition")
        if (n_frames, n_steps) == (1, 1):
            self.__dict__ = _stacked(self._transitions)
            return
        by_source: dict[Any, list[int]] = {}
        for row, transition in enumerate(self._transitions):
            by_source.setdefault(transition.source, []).append(row)
        if None in by_source:
            raise InvalidRequest(
                "n_frames and n_steps need transitions of an episode, or of a batch that has indices"
            )
        parts = [
            source.take(
                [self._transitions[row].index for row in rows],
                n_frames=n_frames,
                n_steps=n_steps,
                gamma=gamma,
            )
            for source, rows in by_source.items()
        ]
        self.__dict__ = merge(
            [part.__dict__ for part in parts], np.argsort(np.concatenate([*by_source.values()]))
        )

    @property
    def transitions(self) -> list[Transition]:
        """Single steps with single frames, even if the batch has stacks or n-step sums."""
        try:
            return self._transitions
        except AttributeError:
            pass
        fields = map_leaves(_on_host, self.__dict__)
        source = self._origin.source if self._origin and "indices" in fields else None
        if (
            self._origin
            and source is not None
            and not (self._origin.is_one_step and fields.keys() >= FIELDS.keys())
        ):
            fields = source.take(fields["indices"]).__dict__
        self._transitions = [Transition.from_row(fields, row, source) for row in range(len(self))]
        return self._transitions

    def __getitem__(self, index: Any) -> Any:
        return self.transitions[index]

    def __iter__(self) -> Iterator[Transition]:
        return iter(self.transitions)


def merge(parts: Sequence[dict[str, Any]], order: Array) -> dict[str, Any]:
    """The fields that all parts have, with the joined rows taken in `order`."""

    def join(*leaves: Any) -> Any:
        if all(isinstance(leaf, np.ndarray) for leaf in leaves):
            return np.concatenate(leaves).take(order, axis=0)
        from ._arrays import tensors

        return tensors.concatenate(list(leaves), order)

    merged = {}
    for name in parts[0]:
        if all(name in part for part in parts):
            shapes = [map_leaves(lambda leaf: list(leaf.shape[1:]), part[name]) for part in parts]
            if any(shape != shapes[0] for shape in shapes):
                raise InvalidRequest(f"{name} cannot be joined: its rows have the shapes {shapes}")
            merged[name] = map_leaves(join, *(part[name] for part in parts))
    return merged


def _on_host(value: Any) -> Array:
    return value if isinstance(value, np.ndarray) else value.detach().cpu().numpy()


def _stacked(transitions: list[Transition]) -> dict[str, Any]:
    """With the dtypes that a server would send."""

    def stack(*rows: Any) -> Array:
        array = np.stack(rows)
        return array.astype(np.float32) if array.dtype == np.float64 else array

    fields = {}
    for name, attribute in FIELDS.items():
        values = [getattr(transition, attribute) for transition in transitions]
        if all(value is not None for value in values):
            rows = fields[name] = map_leaves(stack, *values)
            if name.endswith("actions") and rows.dtype.kind != "f":
                fields[name] = rows.astype(np.int64)
            elif name.endswith(("rewards", "terminals")):
                fields[name] = rows[:, None]
    if all(transition.index is not None for transition in transitions):
        fields["indices"] = np.array([transition.index for transition in transitions], np.int64)
    return fields
