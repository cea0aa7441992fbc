"""Minibatches: named arrays that share their first axis."""

from collections.abc import Iterable, Iterator, KeysView, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ._arrays.nesting import first_leaf, flatten, map_leaves, nest
from .errors import InvalidRequest
from .frame import Array
from .transition import FIELDS, Handle, Transition

Batch = TypeVar("Batch", bound="MiniBatch")


class Provenance(NamedTuple):
    """Where a batch came from, which is how it finds the single transitions behind its rows."""

    handle: Handle
    is_one_step: bool  # with no frame stacks and no n-step sums


class MiniBatch:
    """Named fields that share their first axis, `B`, as `batch.rewards` or `batch["rewards"]`.

    A field that was not sent raises `AttributeError` or `KeyError`. `len` counts rows, and not fields.
    """

    __slots__ = ("__dict__", "_provenance", "_transitions")
    _provenance: Provenance | None
    # These are declared for editors. Each is a NumPy array or a torch tensor, or a dict or a tuple of them.
    observations: Any
    actions: Any
    rewards: Any
    terminals: Any
    indices: Any

    @classmethod
    def from_fields(cls: type[Batch], fields: dict[str, Any], provenance: Provenance | None = None) -> Batch:
        """A batch that has exactly these fields, without copying them."""
        batch = object.__new__(cls)
        batch.__dict__, batch._provenance = fields, provenance
        return batch

    def as_dict(self) -> dict[str, Any]:
        """The fields by name. The arrays are the batch's own, not copies."""
        return self.__dict__.copy()

    def keys(self) -> KeysView[str]:
        """The names of the fields, through which `dict(batch)` and `**batch` work."""
        return self.__dict__.keys()

    def to(self: Batch, device: Any) -> Batch:
        """A batch of torch tensors on `device`. Raises `InvalidRequest` if torch or the device is missing."""
        from ._arrays import tensors

        leaves: dict[str, Any] = {}
        tuples: list[str] = []
        for name, value in self.__dict__.items():
            flatten(name, value, leaves, tuples)
        return self.from_fields(nest(tensors.move(leaves, device), tuples), self._provenance)

    def size(self) -> int:
        """The number of rows, `B`, as `len` gives it."""
        return len(self)

    def __len__(self) -> int:
        return len(first_leaf(self.__dict__))

    def __getitem__(self, name: Any) -> Any:
        if not isinstance(name, str):
            raise TypeError(
                f"a {type(self).__name__} is indexed by the name of a field, not by {name!r:.100}"
            )
        if name not in self.__dict__:
            raise KeyError(self._absence(name))
        return self.__dict__[name]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.__dict__

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(self._absence(name))

    def _absence(self, name: str) -> str:
        return f"this batch has no {name!r}, only {', '.join(self.__dict__)}; ask for it with fields="

    def __reduce__(self) -> tuple[Any, ...]:
        # Without its provenance, which holds the client's token.
        return self.from_fields, (self.__dict__,)

    def __repr__(self) -> str:
        shapes = map_leaves(lambda value: list(value.shape), self.__dict__)
        return f"{type(self).__name__}({', '.join(f'{name}={shape}' for name, shape in shapes.items())})"


class TrajectoryMiniBatch(MiniBatch):
    """`B` windows of `K` consecutive steps, which are within one episode unless `cross_episodes` was given.

    These are the default fields.

    With `offsets`, only the fields named there have the axis `K`, and `masks` is nested like those names.

    Attributes:
        observations: `(B, K, ...)`, or a dict or a tuple of such arrays.
        actions: `(B, K, A)`, and int64 if discrete.
        rewards: float32 `(B, K, 1)`.
        terminals: float32 `(B, K, 1)`.
        returns_to_go: float32 `(B, K, 1)`, the return from each step to its episode's end.
        timesteps: int64 `(B, K)`, each step's number within its episode.
        masks: float32 `(B, K)`, which is 0 on padding.
        indices: int64 `(B,)`, the numbers that `take_windows` knows these windows by.
    """

    __slots__ = ()
    __iter__ = None  # or `__getitem__` would make it look like a sequence
    timesteps: Any
    masks: Any
    returns_to_go: Any


class TransitionMiniBatch(MiniBatch):
    """`B` transitions. A number as an index, and iteration, give `Transition` objects.

    These are the default fields.

    Attributes:
        observations: `(B, ...)`, or a dict or a tuple of such arrays.
        next_observations: Like `observations`, and zeros after a terminal step whose successor is unknown.
        actions: `(B, A)`, and int64 if discrete.
        next_actions: Like `actions`, and zeros past the episode's end unless the file stores an action there.
        rewards: float32 `(B, 1)`, the discounted sum over the transition's steps.
        next_rewards: The same sum, under d3rlpy 0.x's name for it.
        terminals: float32 `(B, 1)`, which is 1 at a termination and 0 at a time limit.
        indices: int64 `(B,)`, the transitions' numbers in a dataset or their ids in a buffer.
    """

    __slots__ = ()
    _transitions: list[Transition]
    next_observations: Any
    next_actions: Any
    next_rewards: Any

    def __init__(
        self, transitions: Iterable[Transition], n_frames: int = 1, n_steps: int = 1, gamma: float = 0.99
    ):
        """Stack transitions. Frame stacks and n-step sums are fetched from where they came from.

        Raises:
            InvalidRequest: There are none, or `n_frames` or `n_steps` is given for transitions with no
                source.
        """
        self._transitions, self._provenance = list(transitions), None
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
        options = {"n_frames": n_frames, "n_steps": n_steps, "gamma": gamma}
        parts = [
            source.take([self._transitions[row].index for row in rows], **options).as_dict()
            for source, rows in by_source.items()
        ]
        self.__dict__ = merge(parts, np.argsort(np.concatenate([*by_source.values()])))

    @property
    def transitions(self) -> list[Transition]:
        """A one-step, one-frame `Transition` for each row. They are fetched if the batch has other rows."""
        try:
            return self._transitions
        except AttributeError:
            pass
        fields = map_leaves(_on_host, self.__dict__)
        source = self._provenance.handle if self._provenance and "indices" in fields else None
        is_complete = self._provenance and self._provenance.is_one_step and fields.keys() >= FIELDS.keys()
        if source is not None and not is_complete:
            fields = source.take(fields["indices"]).as_dict()
        self._transitions = [Transition.from_row(fields, row, source) for row in range(len(self))]
        return self._transitions

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if isinstance(index, str) else self.transitions[index]

    def __contains__(self, item: object) -> bool:
        return super().__contains__(item) if isinstance(item, str) else item in self.transitions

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
