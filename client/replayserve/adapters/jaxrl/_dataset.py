"""Transitions and chunks under the keys that RLPD, FQL and QC read."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from typing_extensions import Unpack

from ... import dataset as served
from ..._arrays.columns import parse_columns
from ..._arrays.nesting import map_leaves
from ...buffer import Buffer
from ...errors import InvalidRequest
from ...frame import Array
from ...options import CommonOptions, NStepOptions, Order, ReturnUntil
from . import _sequences
from ._draws import Draws
from ._images import crop_randomly, stacking_options

KEYS = ("observations", "actions", "rewards", "masks", "terminals", "dones", "next_observations")
_PAGE_BYTES = 8 << 20


def _ends(fields: Mapping[str, Any]) -> Array:
    """1 where an episode ends. AntMaze also has terminals within episodes, where an action follows."""
    return np.maximum(fields["terminals"] - fields["next_action_masks"], fields["timeouts"])[:, 0]


# The keys that are not simply the field of that name: the fields that each needs, and how it is made of them.
_MADE: dict[str, tuple[tuple[str, ...], Callable[[Mapping[str, Any]], Array]]] = {
    "masks": (("terminals",), lambda fields: 1 - fields["terminals"][:, 0]),
    "terminals": (("terminals", "timeouts", "next_action_masks"), _ends),
    "dones": (
        ("terminals", "timeouts"),
        lambda fields: np.logical_or(fields["terminals"], fields["timeouts"])[:, 0],
    ),
}
_SCALARS = ("rewards", "next_rewards", "returns_to_go", "discounts", "intervals", "timeouts", "weights")


class Options(CommonOptions, NStepOptions, total=False):
    return_gamma: float
    return_until: ReturnUntil
    failure_reward: float | None
    order: Order
    rank: int
    world_size: int
    prefetch: int | None


class Dataset:
    """A stand-in for the `Dataset` of RLPD, FQL and QC, over a served dataset or buffer.

    A batch has `observations`, `actions` and `next_observations`, and as `(B,)` it has `rewards`, `masks`
    (0 at a termination), `terminals` (1 at an episode's end of any kind) and `dones` (true at both).

    Attributes:
        source: The served dataset or buffer.
        frame_stack: Join this many frames of each image on its last axis. It may be set at any time.
        p_aug: The probability that a batch's images are cropped at random.
        return_next_actions: Whether batches have `next_actions`.
    """

    def __init__(
        self,
        source: served.Dataset | Buffer,
        seed: int | None = None,
        *,
        keys: Iterable[str] = KEYS,
        fields: Sequence[str] = (),
        **options: Unpack[Options],
    ):
        """A batch has `keys`, and the further `fields` or columns. `options` are those of `batches`.

        Raises `InvalidRequest` unless `source` is a handle on a served dataset or buffer.
        """
        if not isinstance(source, served.Dataset | Buffer):
            raise InvalidRequest(
                f"this takes a served dataset or buffer, not {type(source).__name__}; use "
                "client.dataset(name) or replayserve.open(path), or store arrays with client.create"
            )
        self.draws = Draws(source, seed, options)
        self.source = self.draws.source
        self.frame_stack: int | None = None
        self.p_aug: float | None = None
        self.return_next_actions = False
        self._keys = (*keys, *fields)
        self._downloaded: dict[str, Any] = {}

    @property
    def size(self) -> int:
        """The number of transitions."""
        return len(self.source) if isinstance(self.source, Buffer) else self.source.info.total_transitions

    def __len__(self) -> int:
        return self.size

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Start the draws anew from `seed`, or from NumPy's global generator."""
        self.draws.close()
        self.draws = Draws(self.source, seed, self.draws.options)
        return [seed]

    def sample(
        self, batch_size: Any, idxs: Any = None, *, keys: Iterable[str] | None = None, indx: Any = None
    ) -> dict[str, Any]:
        """Random transitions, or those at `idxs`, which RLPD calls `indx`. It raises what `take` does.

        `batch_size` may be a shape, so `()` gives one transition with no batch axis.
        """
        keys, idxs = self._chosen(keys), indx if idxs is None else idxs
        if idxs is None:
            shape = batch_size if isinstance(batch_size, tuple) else (batch_size,)
            iterators = self.draws.iterators((keys, self.frame_stack), partial(self._options, keys))
            fields = iterators.next(int(np.prod(shape)) if len(shape) != 1 else operator.index(shape[0]))
        else:
            shape, fields = np.shape(idxs), self.draws.take(np.ravel(idxs), self._options(keys))
        batch = as_batch(fields, keys)
        if self.p_aug and self.draws.random.random() < self.p_aug:
            self.augment(batch, batch.keys() & {"observations", "next_observations"})
        return batch if len(shape) == 1 else _reshaped(batch, shape)

    def sample_sequence(self, batch_size: int, sequence_length: int, discount: float) -> dict[str, Any]:
        """QC's chunks of `H` steps, each from a random step. `observations` is that step's.

        `full_observations`, `actions`, `next_observations` and `next_actions` have the axis `H`. The running
        discounted sum `rewards`, the running minimum `masks`, the running maximum `terminals` and `valid`
        are `(B, H)`. Past an episode's end `valid` is 0, and the other keys repeat the last step.
        """
        if sequence_length < 1:
            raise InvalidRequest(f"sequence_length is {sequence_length}; it must be 1 or more")

        def options() -> dict[str, Any]:
            stacking = stacking_options(self.source.info, self.frame_stack)
            return _sequences.window_options(sequence_length) | stacking

        iterators = self.draws.iterators((sequence_length, self.frame_stack), options)
        windows = iterators.next(batch_size, sequence_length + _sequences.LOOKAHEAD)
        batch = _sequences.as_sequences(windows, discount, lacks_successors=self._lacks_successors)
        return batch | {key: plain_actions(batch[key], 2) for key in ("actions", "next_actions")}

    def get_random_idxs(self, num_idxs: int) -> Array:
        """Random transition numbers of a dataset, or step ids of a buffer."""
        return self.sample(num_idxs, keys=["indices"])["indices"]

    def get_subset(self, idxs: Any) -> dict[str, Any]:
        """The transitions at `idxs`, never cropped."""
        keys = self._chosen(None)
        batch = as_batch(self.draws.take(np.ravel(idxs), self._options(keys)), keys)
        return _reshaped(batch, np.shape(idxs))

    def get_iterator(
        self, queue_size: int = 2, sample_args: Mapping[str, Any] | None = None
    ) -> Iterator[Any]:
        """Endless results of `sample(**sample_args)`. The option `prefetch` stands for `queue_size`."""
        while True:
            yield self.sample(**(sample_args or {}))

    def augment(self, batch: dict[str, Any], keys: Iterable[str]) -> None:
        """Pad the images under `keys` by 3 pixels and crop them, with one random offset for each row."""
        crop_randomly(batch, keys, self.draws.random)

    def keys(self) -> Sequence[str]:
        """The keys of a batch."""
        return self._keys

    def items(self) -> Iterator[tuple[str, Any]]:
        """Each key with its values for all transitions, which are downloaded."""
        return ((key, self[key]) for key in self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __getitem__(self, key: str) -> Any:
        """The values of all transitions, read-only. They are downloaded, and kept if they cannot change."""
        if key not in self._keys:
            raise KeyError(key)
        if isinstance(self.source, Buffer):
            return self._download(key, self.source.ids())
        if key not in self._downloaded:
            self._downloaded[key] = self._download(key, np.arange(self.size))
        return self._downloaded[key]

    def close(self) -> None:
        """End the threads that fetch ahead."""
        self.draws.close()

    @cached_property
    def _lacks_successors(self) -> bool:
        info = self.source.info
        return not isinstance(self.source, Buffer) and info.total_transitions < info.total_steps

    def _chosen(self, keys: Iterable[str] | None) -> tuple[str, ...]:
        if keys is not None:
            return tuple(keys)
        return (*self._keys, "next_actions") if self.return_next_actions else self._keys

    def _options(self, keys: Iterable[str]) -> dict[str, Any]:
        return {"fields": fields_for(keys), **stacking_options(self.source.info, self.frame_stack)}

    def _download(self, key: str, indices: Array) -> Any:
        row_bytes = sum(column.row_bytes for column in parse_columns(self.source.info.columns).values())
        size = min(max(1, _PAGE_BYTES // max(1, row_bytes)), 1 << 16)
        options = {"fields": fields_for([key])}
        pages = [
            as_batch(self.draws.take(indices[start : start + size], options), [key]).popitem()[1]
            for start in range(0, len(indices), size)
        ]
        return map_leaves(_joined_read_only, *pages) if pages else np.zeros(0, np.float32)


def as_batch(served_batch: Any, keys: Iterable[str]) -> dict[str, Any]:
    fields, batch = vars(served_batch), {}
    for key in keys:
        if key in _MADE:
            batch[key] = _MADE[key][1](fields)
        elif key in _SCALARS:
            batch[key] = fields[key][:, 0]
        elif key in ("actions", "next_actions"):
            batch[key] = plain_actions(fields[key], 1)
        else:
            root = key.partition("/")[0]
            batch[root] = fields[root]
    return batch


def plain_actions(actions: Array, leading_axes: int) -> Array:
    """A single discrete action has no axis of its own in these code bases."""
    is_single = actions.dtype.kind != "f" and actions.shape[leading_axes:] == (1,)
    return actions[..., 0] if is_single else actions


def fields_for(keys: Iterable[str]) -> list[str]:
    fields = (field for key in keys for field in (_MADE[key][0] if key in _MADE else [key]))
    return list(dict.fromkeys(fields))


def _reshaped(batch: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    return map_leaves(lambda rows: rows.reshape((*shape, *rows.shape[1:])), batch)


def _joined_read_only(*pages: Array) -> Array:
    """A change to a download could not reach any batch, so it had better fail."""
    joined = np.concatenate(pages)
    joined.flags.writeable = False
    return joined
