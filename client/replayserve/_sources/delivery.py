"""Turning the arrays of consecutive batches into batch objects, on the device that was asked for."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import frame
from .._arrays.blocks import take_block
from .._arrays.nesting import nest
from .._arrays.texts import texts_of
from .._gather.plans import Plan
from ..batch import MiniBatch, Provenance, TrajectoryMiniBatch, TransitionMiniBatch
from .base import Group, Kind

if TYPE_CHECKING:
    from .._arrays.tensors import Transfer

_Columns = dict[str, Iterable[Any]]  # each field's value in one batch after another


class Delivery:
    def __init__(self, handle: Any, kind: Kind, options: Mapping[str, Any], device: Any):
        self._batch_class: type[MiniBatch] = TransitionMiniBatch if kind == "sample" else TrajectoryMiniBatch
        self._provenance = Provenance(handle, options.get("n_frames", 1) == options.get("n_steps", 1) == 1)
        self.device: Any = None
        if device is not None:
            from .._arrays import tensors

            self.device = tensors.resolve(device)

    def new_transfer(self) -> "Transfer | None":
        """What moves one frame to the device, or None if batches stay in the host's memory."""
        if self.device is None or self.device.type == "cpu":
            return None
        from .._arrays.tensors import Transfer

        return Transfer(self.device)

    def of_frame(self, received: frame.Frame, count: int, transfer: "Transfer | None") -> Group:
        """`count` batches from a frame, which with a `transfer` must lie in the memory that it allocated."""
        tuples, texts = received.meta.get("tuples", ()), _texts(received.meta, received.arrays, count)
        if transfer:
            columns = _chunks(transfer.tensors(received), count) | texts
            return Group(self._group(columns, tuples).batches, transfer.hand_over)
        fields = _with_stacks(received)
        if count == 1:
            columns = {name: (array,) for name, array in fields.items()}
        else:
            columns = {name: array.reshape(count, -1, *array.shape[1:]) for name, array in fields.items()}
        if self.device is not None:
            from .._arrays.tensors import from_numpy

            columns = {name: map(from_numpy, column) for name, column in columns.items()}
        return self._group(columns | texts, tuples)

    def of_tensors(self, fields: Mapping[str, Any], count: int, plan: Plan) -> Group:
        """`count` batches from the tensors that `plan` gave."""
        values = {name: array.reshape(shape) for name, (shape, array) in plan.values.items()}
        in_order = {name: fields[name] for name in plan.meta.get("fields") or fields}
        return self._group(_chunks(in_order, count) | _texts(plan.meta, values, count), plan.meta["tuples"])

    def _group(self, columns: _Columns, tuples: Collection[str]) -> Group:
        make, provenance, names = self._batch_class.from_fields, self._provenance, tuple(columns)
        batches = (dict(zip(names, row)) for row in zip(*columns.values()))  # noqa: B905
        if "/" in "".join(names):
            return Group([make(nest(leaves, tuples), provenance) for leaves in batches])
        return Group([make(leaves, provenance) for leaves in batches])


def _chunks(tensors: Mapping[str, Any], count: int) -> _Columns:
    # Unlike `chunk`, this gives each part its own version counter, so that changing one in place does not
    # make autograd reject the others. It is safe because nothing changes the whole tensor.
    return {name: tensor.unsafe_chunk(count) for name, tensor in tensors.items()}


def _texts(meta: Mapping[str, Any], arrays: Mapping[str, frame.Array], count: int) -> _Columns:
    """Text stays on the host. A batch's dtype is as wide as its own longest string, whatever came with it."""
    if "texts" not in meta:
        return {}
    texts = texts_of(meta, arrays).items()
    return {name: [part.astype(str) for part in np.split(strings, count)] for name, strings in texts}


def _with_stacks(received: frame.Frame) -> dict[str, frame.Array]:
    arrays = received.arrays
    if "stacks" not in received.meta:
        return arrays
    for name, stack in received.meta["stacks"].items():
        frames, numbers = arrays[stack["frames"]], arrays[name]
        stacks = take_block(numbers.size * frames[0].nbytes).reshape(*numbers.shape, *frames.shape[1:])
        frames.take(numbers, axis=0, out=stacks, mode="clip")  # any other mode copies twice
        if stack["channels_last"]:
            arrays[name] = np.concatenate(np.moveaxis(stacks, -4, 0), axis=-1)
        else:
            arrays[name] = stacks.reshape(*numbers.shape[:-1], -1, *frames.shape[-2:])
    return {name: arrays[name] for name in received.fields}
