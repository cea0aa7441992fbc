"""Batches that the server gathers, and sends in its replies."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import frame
from .._arrays.blocks import take_block
from .._arrays.columns import channels_last
from .._arrays.nesting import in_branch, nest
from .._http.pool import Interrupter
from .._http.replies import Reply
from .._http.transport import Transport
from ..batch import MiniBatch, Provenance, TrajectoryMiniBatch, TransitionMiniBatch
from .base import Fetched, Kind

if TYPE_CHECKING:
    from .._arrays.tensors import Transfer

_ZSTD = {"Accept-Encoding": "zstd"}
_FETCH_BYTES = 4 << 20  # on loopback, both smaller and larger requests give fewer batches a second
_SHARDED_FETCH_BYTES = 8 << 20  # a call to each shard costs milliseconds, whatever its size


class Endpoint(NamedTuple):
    """What a dataset's or a buffer's handle tells a source about itself."""

    handle: Any
    transport: Transport
    post: Callable[[Kind, dict[str, Any], dict[str, Any]], Reply]  # the last dict goes to the transport
    image_shapes: Callable[[], Mapping[str, tuple[int, ...]]]  # a buffer learns them from its first batch
    pin: Mapping[str, Any] = {}
    is_sharded: bool = False
    flush: Callable[[], None] = lambda: None


class ReplySource:
    """A `BatchSource` that makes one request for each fetch."""

    def __init__(self, endpoint: Endpoint, kind: Kind, options: Mapping[str, Any], device: Any):
        self._endpoint, self.kind, self.options = endpoint, kind, options
        self.transport, self.pin, self.flush = endpoint.transport, endpoint.pin, endpoint.flush
        self.fetch_bytes = _SHARDED_FETCH_BYTES if endpoint.is_sharded else _FETCH_BYTES
        is_one_step = options.get("n_frames", 1) == options.get("n_steps", 1) == 1
        self._provenance = Provenance(endpoint.handle, is_one_step)
        self._device = None
        if device is not None:
            from .._arrays import tensors

            self._device = tensors.resolve(device)

    def __getstate__(self) -> dict[str, Any]:
        # These are the keys that release 0.1.0 used, so that one `__setstate__` loads the pickles of both.
        handle = self._endpoint.handle
        return {"source": handle, "action": self.kind, "options": self.options, "_device": self._device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        source = state["source"].batch_source(state["action"], state["options"], state["_device"])
        self.__dict__ = vars(source)

    def fetch(
        self, position: Mapping[str, Any], interrupter: Interrupter | None = None, *, joined: bool = False
    ) -> Fetched:
        link, options = self.transport.link, {**self.options, **position, **self.pin}
        extra: dict[str, Any] = {"interrupter": interrupter, "frequent": True, "parse": frame.decode}
        transfer = None
        if self._device is not None and self._device.type != "cpu":
            from .._arrays.tensors import Transfer

            transfer = Transfer(self._device)
            extra["allocate"] = transfer.allocate
        images = self._endpoint.image_shapes()
        if images and (images := _images_sent(images, options.get("fields"))):
            if link.should_compress():
                extra["headers"] = _ZSTD
            # NumPy joins channel-last images more slowly than loopback sends them.
            cheap = transfer or "headers" in extra or not any(map(channels_last, images.values()))
            if cheap and options.get("n_frames", 1) != 1:
                options["share_frames"] = True
        reply = self._endpoint.post(self.kind, options, extra)
        link.observe(reply.wire_bytes, reply.seconds, compressed="headers" in extra)
        received: frame.Frame = reply.content
        batches = self._split(received, 1 if joined else received.meta["n_batches"], transfer)
        return Fetched(batches, received.meta, len(reply.body), transfer.hand_over if transfer else None)

    def _split(self, received: frame.Frame, count: int, transfer: "Transfer | None") -> list[Any]:
        fields: dict[str, Any] = transfer.tensors(received) if transfer else _with_stacks(received)
        columns: list[Iterable[Any]]
        if transfer:
            # `.data` gives each tensor its own version counter, so that changing one in place does not make
            # autograd reject the others.
            columns = [[part.data for part in tensor.chunk(count)] for tensor in fields.values()]
        elif count == 1:
            columns = [(array,) for array in fields.values()]
        else:
            columns = [array.reshape(count, -1, *array.shape[1:]) for array in fields.values()]
        if self._device is not None and not transfer:
            from .._arrays.tensors import from_numpy

            columns = [map(from_numpy, column) for column in columns]
        batch_class: type[MiniBatch] = TransitionMiniBatch if self.kind == "sample" else TrajectoryMiniBatch
        names, make, provenance = tuple(fields), batch_class.from_fields, self._provenance
        batches = (dict(zip(names, row)) for row in zip(*columns))  # noqa: B905
        if "/" in "".join(names):
            return [make(nest(leaves, received.meta.get("tuples", ())), provenance) for leaves in batches]
        return [make(leaves, provenance) for leaves in batches]


def _images_sent(images: Mapping[str, tuple[int, ...]], fields: Any) -> Mapping[str, tuple[int, ...]]:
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
