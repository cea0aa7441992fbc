"""Arrays as torch tensors. This is the SDK's only import of torch, and it is loaded only for `device=`."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import frame
from ..errors import InvalidRequest
from .texts import is_text

try:
    import torch
except ImportError as error:
    raise InvalidRequest("device= gives torch tensors, and torch is not installed") from error

from_numpy = torch.from_numpy

# torch 2.4 cannot index these unsigned types, so their bits are moved as signed ones.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def resolve(device: Any) -> torch.device:
    """Resolve a device to one with an index, since prefetching threads have another current device."""
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidRequest(f"device is {device!r}: {error}") from None
    if resolved.type != "cuda":
        return resolved
    if (resolved.index or 0) >= torch.cuda.device_count():
        raise InvalidRequest(f"device is {device!r}, but torch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device("cuda", torch.cuda.current_device() if resolved.index is None else resolved.index)


class Transfer:
    """Moves one frame to a device, in a single copy from pinned memory that overlaps the trainer's work."""

    def __init__(self, device: torch.device):
        self._device = device
        self._stream = _side_stream(device) if device.type == "cuda" else None
        self._made: list[torch.Tensor] = []

    def allocate(self, nbytes: int) -> frame.Array:
        self._staged = torch.empty(
            nbytes, dtype=torch.uint8, device="cpu", pin_memory=self._stream is not None
        )
        return self._staged.numpy()

    def tensors(self, received: frame.Frame) -> dict[str, torch.Tensor]:
        """Copy `received`, which must lie in the memory from `allocate`, and return its arrays as tensors.

        Stacks of shared frames are put together on the device.
        """
        with _queued_on(self._stream):
            whole = self._staged.to(self._device, non_blocking=self._stream is not None)
            self._made.append(whole)
            tensors = {}
            for name, array in received.arrays.items():
                part = whole[received.offsets[name] :][: array.nbytes]
                tensors[name] = part.view(getattr(torch, array.dtype.name)).view(array.shape)
            for name, stack in received.meta.get("stacks", {}).items():
                tensors[name] = _stack(tensors[stack["frames"]], tensors[name], stack["channels_last"])
                self._made.append(tensors[name])
        if self._stream:
            self._stream.synchronize()
        return {name: tensors[name] for name in received.fields}

    def hand_over(self) -> None:
        """Keep the memory from being reused while the trainer's kernels need it. Call it in their thread."""
        for tensor in self._made if self._stream else ():
            tensor.record_stream(torch.cuda.current_stream(self._device))


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _queued_on(stream: torch.cuda.Stream | None) -> Iterator[None]:
    if stream is None:
        yield
        return
    # A stream itself is no context manager before torch 2.7, and before 2.11 two threads cannot enter it.
    # The device comes first, or a prefetching thread would also take memory on its default GPU.
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


def _stack(frames: torch.Tensor, numbers: torch.Tensor, channels_last: bool) -> torch.Tensor:
    stacks = frames.index_select(0, numbers.view(-1)).view(*numbers.shape, *frames.shape[1:])
    if channels_last:
        return stacks.movedim(-4, -2).flatten(-2).contiguous()
    return stacks.view(*numbers.shape[:-1], -1, *frames.shape[-2:])


def move(values: Mapping[str, Any], device: Any) -> dict[str, torch.Tensor]:
    """Move the values to `device`. If all are NumPy arrays, they go in one transfer. Text stays."""
    device = resolve(device)
    if texts := {name for name, value in values.items() if isinstance(value, np.ndarray) and is_text(value)}:
        return {**values, **move({name: values[name] for name in values if name not in texts}, device)}
    if device.type == "cpu" or not all(isinstance(value, np.ndarray) for value in values.values()):
        return {name: torch.as_tensor(value).to(device) for name, value in values.items()}
    transfer = Transfer(device)
    layout = frame.Layout({}, [(name, array.dtype, array.shape) for name, array in values.items()])
    block = transfer.allocate(layout.nbytes)
    layout.start(block)
    staged = frame.decode(block)
    for name, array in staged.arrays.items():
        array[...] = values[name]
    tensors = transfer.tensors(staged)
    transfer.hand_over()
    return {name: tensor.data for name, tensor in tensors.items()}


def concatenate(parts: list[Any], order: frame.Array) -> torch.Tensor:
    device = next(part.device for part in parts if isinstance(part, torch.Tensor))
    joined = torch.cat([torch.as_tensor(part, device=device) for part in parts])
    rows = torch.as_tensor(order, device=device)
    if joined.dtype in _SIGNED:
        return joined.view(_SIGNED[joined.dtype])[rows].view(joined.dtype)
    return joined[rows]
