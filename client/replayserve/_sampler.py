"""The sampling methods that datasets and replay buffers share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from typing_extensions import Unpack

from ._arrays.columns import is_observation
from ._arrays.nesting import map_leaves, nest
from ._http.transport import Transport
from ._iterators.iterator import BatchIterator
from ._sources.base import BatchSource, Kind, one_batch
from .batch import TrajectoryMiniBatch, TransitionMiniBatch
from .errors import InvalidRequest
from .info import Info
from .options import (
    BatchesOptions,
    SampleOptions,
    SampleWindowsOptions,
    SeededTakeOptions,
    TakeWindowsOptions,
    WindowBatchesOptions,
)
from .transition import Transition


class Sampler(ABC):
    """The base of `Dataset` and `Buffer`.

    Attributes:
        name: What the server calls it.
    """

    name: str
    _transport: Transport
    _default_prefetch: int | None  # None is as much as keeps the link busy

    @property
    def url(self) -> str:
        """The URL of its server."""
        return self._transport.url

    def sample(
        self, batch_size: int, *, device: Any = None, **options: Unpack[SampleOptions]
    ) -> TransitionMiniBatch:
        """One random batch of transitions. For a training loop, `batches` is far quicker.

        Args:
            batch_size: The number of rows, `B`.
            device: A torch device, such as "cuda", to get tensors on. Without it, fields are NumPy arrays.
            **options: Those of `batches`, without `epochs` and `prefetch`. A `seed` needs a `step`.

        Returns:
            Fields of shape `(B, ...)`, which `TransitionMiniBatch` lists.

        Raises:
            InvalidRequest: An option is unknown or wrong, or a buffer is empty and no `timeout` was given.
            TooLarge: The batch is over one of the server's limits, or the columns do not fit on `device`.
            DiskFull: There is no room for a mirror.
            FingerprintMismatch: The dataset has been replaced since this handle was made.
            NotFound: The dataset or the buffer has been deleted.
            Timeout: A buffer had nothing to draw within `timeout`.
        """
        return self._one("sample", {"batch_size": batch_size, **options}, device)

    def take(
        self, indices: Any, *, device: Any = None, **options: Unpack[SeededTakeOptions]
    ) -> TransitionMiniBatch:
        """These transitions in this order, as one batch with a row for each.

        `indices` are integers of shape `(B,)`: transition numbers of a dataset, or step ids of a buffer. It
        raises what `sample` does, and `InvalidRequest` for an index that is not there.
        """
        return self._one("sample", {"indices": indices, **options}, device)

    def batches(
        self, batch_size: int, *, device: Any = None, **options: Unpack[BatchesOptions]
    ) -> BatchIterator[TransitionMiniBatch]:
        """An iterator over batches of transitions, which has no end unless `epochs` is given.

        No transition crosses the end of an episode. By default a batch has `observations` and
        `next_observations` `(B, ...)`, `actions` and `next_actions` `(B, A)`, `rewards`, `next_rewards` and
        `terminals` `(B, 1)`, and `indices` `(B,)`.

        Args:
            batch_size: The number of rows, `B`.
            device: A torch device, such as "cuda", to get tensors on. Without it, fields are NumPy arrays.
            **options: `seed` and `step` say where to start. `order` is "uniform", "shuffled" or "sequential",
                and with the last two `epochs` ends the iteration. `n_steps` and `gamma` give n-step
                transitions, `n_frames` stacks images, `goals` adds further steps, and `fields` chooses what
                is sent. `rank` and `world_size` divide the batches among trainers, `prefetch` limits how many
                are fetched ahead, `gather` says where a dataset's rows are copied into batches, and `beta`
                adds a buffer's importance `weights`. `replayserve.options` describes them all.

        Raises:
            InvalidRequest: The options contradict each other. The server's refusals, which `sample` lists,
                are raised by `next`.
        """
        return self._iterate("sample", {"batch_size": batch_size, **options}, device)

    def sample_windows(
        self,
        batch_size: int,
        length: int | None = None,
        *,
        device: Any = None,
        **options: Unpack[SampleWindowsOptions],
    ) -> TrajectoryMiniBatch:
        """One random batch of windows, with fields of shape `(batch_size, length, ...)`.

        It takes the options of `window_batches`, without `epochs` and `prefetch`, and raises what `sample`
        does. `InvalidRequest` also means that no episode is long enough for a window.
        """
        return self._one("windows", {"batch_size": batch_size, "length": length, **options}, device)

    def take_windows(
        self,
        indices: Any,
        length: int | None = None,
        *,
        device: Any = None,
        **options: Unpack[TakeWindowsOptions],
    ) -> TrajectoryMiniBatch:
        """These windows in this order, with fields of shape `(len(indices), length, ...)`.

        A dataset numbers its windows through all episodes, and a buffer knows each by the id of its first
        real step. With `offsets` in place of `length`, an index is the number or the id of the anchor step.
        It raises what `sample` does, and `InvalidRequest` for a window that is not there.
        """
        return self._one("windows", {"indices": indices, "length": length, **options}, device)

    def window_batches(
        self,
        batch_size: int,
        length: int | None = None,
        *,
        device: Any = None,
        **options: Unpack[WindowBatchesOptions],
    ) -> BatchIterator[TrajectoryMiniBatch]:
        """An iterator over batches of windows: runs of `length` steps, each within one episode.

        Fields have the shape `(batch_size, length, ...)`, and `TrajectoryMiniBatch` lists them. `pad_before`
        and `pad_after` let a window overhang its episode, where `masks` is 0. With `cross_episodes` it
        runs on into the next episode instead. `stride` is the distance from one window's start to the next.

        With `offsets` in place of `length`, such as `{"observations": [-1, 0], "actions": range(16)}`, every
        step anchors one window, and only the fields named there have a time axis.

        The other options and the errors are those of `batches`, without `n_steps`, `gamma` and `goals`.
        """
        return self._iterate("windows", {"batch_size": batch_size, "length": length, **options}, device)

    def get_observation_shape(self) -> Any:
        """The shape of one observation, or shapes nested like the observations.

        Like the next two, it raises `InvalidRequest` for a buffer that has had no add.
        """
        info = self._described()
        shapes = {name: column["shape"] for name, column in info.columns.items() if is_observation(name)}
        return map_leaves(tuple, nest(shapes, info.tuples)["observations"])

    def get_action_size(self) -> int:
        """The number of discrete actions, or the width of an action vector."""
        return self._described().action_size

    def is_action_discrete(self) -> bool:
        """Whether actions are whole numbers, which batches give as int64."""
        return self._described().discrete_action

    @abstractmethod
    def batch_source(self, kind: Kind, options: Mapping[str, Any], device: Any = None) -> BatchSource:
        """Where the sampling methods get batches with these `options`. Adapters use it; trainers need not."""

    @abstractmethod
    def neighbour(self, index: int, direction: int) -> Transition | None:
        """The transition before (-1) or after (+1) transition `index`, or None at the end of its episode."""

    @abstractmethod
    def _described(self) -> Info:
        """An info that has the columns."""

    def _one(self, kind: Kind, options: dict[str, Any], device: Any) -> Any:
        if options.get("seed") is not None and options.get("step") is None and "indices" not in options:
            raise InvalidRequest(
                "with a seed and no step, every call would give the same batch; give step=, or use batches()"
            )
        return one_batch(self.batch_source(kind, options, device))

    def _iterate(self, kind: Kind, options: dict[str, Any], device: Any) -> BatchIterator[Any]:
        seed, step, epochs, prefetch = (
            options.pop(key, None) for key in ("seed", "step", "epochs", "prefetch")
        )
        prefetch = self._default_prefetch if prefetch is None else prefetch
        return BatchIterator(self.batch_source(kind, options, device), seed, step or 0, epochs, prefetch)
