"""Datasets for `torch.utils.data.DataLoader`."""

import copy
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data
from typing_extensions import Unpack

from .._arrays.nesting import first_leaf, map_leaves
from .._arrays.texts import is_text
from .._iterators.iterator import check_not_negative
from .._sampler import Sampler
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..options import (
    CommonOptions,
    FieldOptions,
    GoalOptions,
    NStepOptions,
    OffsetOptions,
    Order,
    PaddingOptions,
)
from ._iterators import frozen, nth_seed, open_iterator
from ._passes import Passes

__all__ = ["BatchDataset", "Fields", "StepDataset", "WindowDataset", "collate"]

_PER_WINDOW = ("indices", "episode_ids")  # the fields that have no axis of steps
_ITERATION_ROWS = 256


class _StepOptions(CommonOptions, total=False):
    device: Any
    return_gamma: float


class _WindowOptions(CommonOptions, FieldOptions, PaddingOptions, OffsetOptions, total=False):
    device: Any


class _BatchOptions(_WindowOptions, NStepOptions, GoalOptions, total=False):
    order: Order
    prefetch: int | None


class Fields(dict[str, Any]):
    """Tensors by name. A dict, which DataLoader can pin and collate; its keys are also attributes.

    Text is a NumPy array of `str` in a batch, and a `str` or a list of them in a single item.
    """

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no {name!r}, only {', '.join(self)}") from None


class BatchDataset(data.IterableDataset[Fields]):
    """Whole batches as `Fields` of shape `(batch_size, ...)`, for `DataLoader(dataset, batch_size=None)`.

    Ranks and the DataLoader's workers divide one series of batches. So no batch comes twice, all ranks get
    equally many, and the number of workers does not change what comes. Each pass over it is a new series.
    """

    def __init__(
        self,
        source: Sampler,
        batch_size: int,
        *,
        length: int | None = None,
        epochs: float | None = None,
        n_batches: int | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[_BatchOptions],
    ):
        """A pass has no end, or covers the data `epochs` times, or has `n_batches` for each rank.

        With `length` or `offsets` the batches are windows. `rank` and `world_size` are torch.distributed's by
        default. The other `options` are those of `batches` or `window_batches`.

        Raises:
            InvalidRequest: A number is out of range, or `epochs` is given for uniform draws or with
                `n_batches`.
        """
        place = _place_in_group()
        self._inferred_place = place if rank is None and world_size is None else None
        self.rank = place[0] if rank is None else rank
        self.world_size = place[1] if world_size is None else world_size
        if not 0 <= self.rank < self.world_size:
            raise InvalidRequest(f"rank is {self.rank}, and must be from 0 to below {self.world_size}")
        if batch_size < 1:
            raise InvalidRequest(f"batch_size is {batch_size}; it must be 1 or more")
        check_not_negative(epochs=epochs, n_batches=n_batches)
        if "step" in options:
            raise InvalidRequest("a BatchDataset takes no step; resume it with set_epoch()")
        if seed is None:  # ranks must agree, and their own generators often differ
            seed = int(torch.randint(2**53, (), device="cpu")) if self.world_size == 1 else 0
        self.seed, self._source, self._batch_size, self._length = seed, frozen(source), batch_size, length
        self._options: dict[str, Any] = {"device": "cpu", **options}
        self._count, self._last_rows = n_batches, batch_size
        if epochs is not None:
            self._end_after(epochs)
        self._passes = Passes()

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass, to resume a run; otherwise passes count from 0. Below 0 is an error."""
        if operator.index(epoch) < 0:
            raise InvalidRequest(f"epoch is {epoch}; it must be 0 or more")
        self._passes.set_next_epoch(epoch)

    def __len__(self) -> int:
        if self._count is None:
            raise TypeError("this BatchDataset has no end; give it epochs= or n_batches=")
        return self._count

    def __iter__(self) -> Iterator[Fields]:
        # Not a generator: a worker must count the pass even if it is never asked for a batch.
        self._check_place()
        return self._batches(self._passes.begin())

    def __getstate__(self) -> dict[str, Any]:
        self._check_place()  # a spawned worker cannot see the process group
        return self.__dict__

    def _end_after(self, epochs: float) -> None:
        if self._count is not None:
            raise InvalidRequest("give epochs or n_batches, not both")
        if not isinstance(self._source, Dataset) or self._options.get("order") == "uniform":
            raise InvalidRequest("uniform draws, as from a buffer, have no epochs; use n_batches")
        self._options.setdefault("order", "shuffled")
        items = self._source.info.total_transitions
        if self._length is not None or self._options.get("offsets") is not None:
            items = _count_windows(self._source, self._length, self._options)
        rows = math.ceil(epochs * items)
        self._count = -(-rows // (self._batch_size * self.world_size))
        if self.world_size == 1:
            self._last_rows = rows - (self._count - 1) * self._batch_size

    def _check_place(self) -> None:
        place = _place_in_group()
        if place[1] > 1 and self._inferred_place not in (None, place):
            raise InvalidRequest(
                "this BatchDataset was made before init_process_group, so every rank would get the same "
                "batches; make it afterwards, or give it rank and world_size"
            )

    def _batches(self, epoch: int) -> Iterator[Fields]:
        info = data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        # A DataLoader asks its workers in turn, so this worker has every `workers`-th batch of its rank.
        share = {"rank": worker * self.world_size + self.rank, "world_size": workers * self.world_size}
        steps = range(worker, 2**62 if self._count is None else self._count, workers)
        options = {**self._options, **share, "seed": nth_seed(self.seed, epoch)}
        with open_iterator(self._source, self._batch_size, self._length, **options) as batches:
            for step, batch in zip(steps, batches, strict=False):
                fields = batch.as_dict()
                if step + 1 == self._count:
                    fields = map_leaves(lambda rows: rows[: self._last_rows], fields)
                yield Fields(fields)


class WindowDataset(data.Dataset[Fields]):
    """Every window of a dataset by number, as `Fields` of shape `(length, ...)`. A batch is one request."""

    def __init__(self, dataset: Dataset, length: int | None = None, **options: Unpack[_WindowOptions]):
        """`options` are those of `take_windows`. Raises `InvalidRequest` for a bad one, or for a buffer."""
        if not isinstance(dataset, Dataset):
            raise InvalidRequest(
                f"{type(self).__name__} numbers the items of a Dataset, not of a {type(dataset).__name__}; "
                "for a buffer, use BatchDataset"
            )
        self._dataset, self._length = frozen(dataset), length
        self._options: dict[str, Any] = {"device": "cpu", **options}
        self._numbers = range(_count_windows(self._dataset, length, options))

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        """One item or, for a slice, a dataset of this kind. Slicing fetches nothing."""
        if not isinstance(index, slice):
            return self.__getitems__([index])[0]
        part: WindowDataset = copy.copy(self)
        part._numbers = self._numbers[index]
        return part

    def __getitems__(self, indices: Sequence[int]) -> "_Items":
        try:
            numbers = [self._numbers[index] for index in indices]
        except IndexError:
            outside = next(index for index in indices if not -len(self) <= index < len(self))
            raise IndexError(f"there is no item {outside}; the dataset has {len(self)}") from None
        return _Items(self._fetch(numbers))

    def __iter__(self) -> Iterator[Fields]:
        indices = iter(range(len(self)))
        while page := list(islice(indices, _ITERATION_ROWS)):
            yield from self.__getitems__(page)

    def _fetch(self, numbers: list[int]) -> Fields:
        return Fields(self._dataset.take_windows(numbers, self._length, **self._options).as_dict())


class StepDataset(WindowDataset):
    """Every observation with its action, one row each, for imitation. Steps with no successor count too."""

    def __init__(
        self,
        dataset: Dataset,
        *,
        fields: Sequence[str] = ("observations", "actions"),
        **options: Unpack[_StepOptions],
    ):
        super().__init__(dataset, 1, fields=fields, **options)

    def _fetch(self, numbers: list[int]) -> Fields:
        return Fields(
            (name, value if name in _PER_WINDOW else map_leaves(lambda rows: rows[:, 0], value))
            for name, value in super()._fetch(numbers).items()
        )


def collate(items: Sequence[Fields]) -> Fields:
    """A `collate_fn` that hands on a fetched batch whole; torch's own splits it and stacks it again."""
    if isinstance(items, _Items):
        return items.batch
    return Fields(map_leaves(_stack, *items))


def _stack(*rows: Any) -> Any:
    return np.array(rows) if isinstance(rows[0], str | list) else torch.stack(rows)


def _row(row: int, rows: Any) -> Any:
    """Text becomes Python's strings, since torch's own `collate_fn` refuses an array of them."""
    return rows[row, ...].tolist() if isinstance(rows, np.ndarray) and is_text(rows) else rows[row]


class _Items(Sequence[Fields]):
    """A batch that is split into items only if a collate function looks at them."""

    def __init__(self, batch: Fields):
        self.batch = batch

    @cached_property
    def _items(self) -> list[Fields]:
        return [Fields(map_leaves(partial(_row, row), self.batch)) for row in range(len(self))]

    def __len__(self) -> int:
        return len(first_leaf(self.batch))

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]


def _place_in_group() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def _count_windows(dataset: Sampler, length: int | None, options: Mapping[str, Any]) -> int:
    """Ask the server for the count. It checks the options too, so a mistake is not raised in a worker."""
    asked = {name: value for name, value in options.items() if name not in ("device", "gather", "prefetch")}
    source = dataset.batch_source("windows", {**asked, "length": length})
    return source.fetch({"batch_size": 1}).meta["total_items"]
