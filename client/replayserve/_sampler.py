"""The sampling methods that datasets and replay buffers share.

Their keyword options are those of the HTTP API, and the server checks them.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from ._arrays.nesting import in_branch, map_leaves, nest
from ._http.replies import Reply
from ._http.transport import Transport
from ._iterators.iterator import BatchIterator
from ._sources.replies import Fetcher
from .batch import TrajectoryMiniBatch, TransitionMiniBatch
from .errors import InvalidRequest
from .info import Info
from .transition import Transition


class Sampler(ABC):
    name: str
    _transport: Transport
    _default_prefetch: int | None  # None is as much as keeps the link busy
    _is_sharded = False

    def sample(self, batch_size: int, *, device: Any = None, **options: Any) -> TransitionMiniBatch:
        """One batch of transitions. A `seed` needs a `step`."""
        return self._one("sample", {"batch_size": batch_size, **options}, device)

    def take(self, indices: Any, *, device: Any = None, **options: Any) -> TransitionMiniBatch:
        """These transitions, in this order."""
        return self._one("sample", {"indices": indices, **options}, device)

    def batches(
        self, batch_size: int, *, device: Any = None, **options: Any
    ) -> BatchIterator[TransitionMiniBatch]:
        """Batches without end, or for `epochs`. At most `prefetch` of them are fetched ahead."""
        return self._iterate("sample", {"batch_size": batch_size, **options}, device)

    def sample_windows(
        self, batch_size: int, length: int, *, device: Any = None, **options: Any
    ) -> TrajectoryMiniBatch:
        return self._one("windows", {"batch_size": batch_size, "length": length, **options}, device)

    def take_windows(
        self, indices: Any, length: int, *, device: Any = None, **options: Any
    ) -> TrajectoryMiniBatch:
        return self._one("windows", {"indices": indices, "length": length, **options}, device)

    def window_batches(
        self, batch_size: int, length: int, *, device: Any = None, **options: Any
    ) -> BatchIterator[TrajectoryMiniBatch]:
        return self._iterate("windows", {"batch_size": batch_size, "length": length, **options}, device)

    def get_observation_shape(self) -> Any:
        """A tuple of sizes, or such tuples nested like the observations."""
        info = self._described()
        columns = {
            name: column["shape"] for name, column in info.columns.items() if in_branch(name, "observations")
        }
        return map_leaves(tuple, nest(columns, info.tuples)["observations"])

    def get_action_size(self) -> int:
        return self._described().action_size

    def is_action_discrete(self) -> bool:
        return self._described().discrete_action

    def _one(self, action: str, options: dict[str, Any], device: Any) -> Any:
        if options.get("seed") is not None and options.get("step") is None and "indices" not in options:
            raise InvalidRequest(
                "with a seed and no step, every call would give the same batch; give step=, or use batches()"
            )
        fetched = Fetcher(self._narrowed(options), action, options, device).fetch({}, whole=True)
        return fetched.hand_over()[0]

    def _iterate(self, action: str, options: dict[str, Any], device: Any) -> BatchIterator[Any]:
        seed, step, epochs, prefetch = (
            options.pop(name, None) for name in ("seed", "step", "epochs", "prefetch")
        )
        prefetch = self._default_prefetch if prefetch is None else prefetch
        return BatchIterator(
            Fetcher(self._narrowed(options), action, options, device), seed, step or 0, epochs, prefetch
        )

    @abstractmethod
    def _described(self) -> Info:
        """An info that has the columns."""

    @property
    @abstractmethod
    def _image_shapes(self) -> Mapping[str, tuple[int, ...]]: ...

    @abstractmethod
    def _post(self, action: str, options: dict[str, Any], extra: dict[str, Any]) -> Reply:
        """Ask for batches. `extra` goes to the transport."""

    @abstractmethod
    def _neighbour(self, index: int, direction: int) -> Transition | None: ...

    def _narrowed(self, options: dict[str, Any]) -> "Sampler":
        """The handle for one call. Takes out of `options` those that choose the content."""
        return self

    def _frozen(self) -> "Sampler":
        """This handle as it is now, for iterators and transitions, which do not move with it."""
        return self

    def _selector(self) -> dict[str, Any]:
        """The options that say which content is meant."""
        return {}

    def _settle(self) -> None:  # noqa: B027
        """Send what was waiting to ride on a request for batches."""
