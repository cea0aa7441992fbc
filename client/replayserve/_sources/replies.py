"""One request for batches, from options to minibatch objects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import frame
from .._arrays.blocks import take_block
from .._arrays.columns import channels_last
from .._arrays.nesting import in_branch, nest
from .._http.pool import Interrupter
from ..batch import MiniBatch, TrajectoryMiniBatch, TransitionMiniBatch

if TYPE_CHECKING:
    from .._arrays.tensors import Transfer
    from .._sampler import Sampler

_ZSTD = {"Accept-Encoding": "zstd"}


@dataclass(slots=True)
class Fetched:
    batches: list[Any]
    meta: dict[str, Any]
    nbytes: int  # before compression, with each shared frame counted once
    transfer: "Transfer | None"

    def hand_over(self) -> list[Any]:
        if self.transfer:
            self.transfer.hand_over()
        return self.batches


class Fetcher:
    def __init__(self, source: "Sampler", action: str, options: Mapping[str, Any], device: Any):
        """`action` is "sample" or "windows"."""
        self.source, self.action, self.options = source._frozen(), action, options
        self._kind: type[MiniBatch] = TransitionMiniBatch if action == "sample" else TrajectoryMiniBatch
        self._device = None
        if device is not None:
            from .._arrays import tensors

            self._device = tensors.resolve(device)

    @property
    def is_one_step(self) -> bool:
        return self.options.get("n_frames", 1) == self.options.get("n_steps", 1) == 1

    def fetch(
        self, draw: Mapping[str, Any], interrupter: Interrupter | None = None, *, whole: bool = False
    ) -> Fetched:
        """With `whole`, several batches stay joined as one."""
        link, options = self.source._transport.link, {**self.options, **draw}
        extra: dict[str, Any] = {"interrupter": interrupter, "frequent": True, "parse": frame.decode}
        transfer = None
        if self._device is not None and self._device.type != "cpu":
            from .._arrays.tensors import Transfer

            transfer = Transfer(self._device)
            extra["allocate"] = transfer.allocate
        images = self.source._image_shapes
        if images and (images := _images_sent(images, options.get("fields"))):
            if link.should_compress():
                extra["headers"] = _ZSTD
            # NumPy joins channel-last images more slowly than loopback sends them.
            cheap = transfer or "headers" in extra or not any(map(channels_last, images.values()))
            if cheap and options.get("n_frames", 1) != 1:
                options["share_frames"] = True
        reply = self.source._post(self.action, options, extra)
        link.observe(reply.wire_bytes, reply.seconds, compressed="headers" in extra)
        received: frame.Frame = reply.content
        return Fetched(
            self._split(received, 1 if whole else received.meta["n_batches"], transfer),
            received.meta,
            len(reply.body),
            transfer,
        )

    def _split(self, received: frame.Frame, count: int, transfer: "Transfer | None") -> list[Any]:
        fields: dict[str, Any] = transfer.tensors(received) if transfer else _with_stacks(received)
        columns: list[Iterable[Any]]
        if transfer:
            # `.data` gives each its own version counter, so that changing one in place leaves
            # autograd's others valid.
            columns = [[part.data for part in tensor.chunk(count)] for tensor in fields.values()]
        elif count == 1:
            columns = [(array,) for array in fields.values()]
        else:
            columns = [array.reshape(count, -1, *array.shape[1:]) for array in fields.values()]
        if self._device is not None and not transfer:
            from .._arrays.tensors import from_numpy

            columns = [map(from_numpy, column) for column in columns]
        names, make = tuple(fields), self._kind.from_fields
        batches = (dict(zip(names, row)) for row in zip(*columns))  # noqa: B905
        if "/" in "".join(names):
            return [make(nest(leaves, received.meta.get("tuples", ())), self) for leaves in batches]
        return [make(leaves, self) for leaves in batches]


def _images_sent(images: Mapping[str, tuple[int, ...]], fields: Any) -> Mapping[str, list[int]]:
    if not isinstance(fields, list | tuple):
        return images
    branches = [str(field).removeprefix("next_") for field in fields]
    return {
        name: shape for name, shape in images.items() if any(in_branch(name, branch) for branch in branches)
    }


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
    return {name: array for name, array in arrays.items() if not name.startswith("#frames/")}
