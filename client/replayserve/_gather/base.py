"""The interface between a plan and whatever holds the rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..frame import Array

ALIGNMENT = 64  # of each array within a block, in bytes


class DeviceFull(MemoryError):
    """A GPU has no room for more rows. Those that it holds are unharmed."""


@dataclass(slots=True)
class Gather:
    """Rows of one column, to be written one after another from `offset`."""

    column: str
    rows: Array  # int64 (torch takes int32 too), flat; -1 gives zeros, whatever the scaling
    dtype: np.dtype[Any]  # the dtype of the result
    # float64[4, width] of shift, scale, low, high: clip((x + shift) * scale, low, high), in float64.
    scaling: Array | None = None
    # Join each run of this many channel-last images on the channel axis.
    interleave: int = 1
    offset: int = 0
    may_pad: bool = True  # False promises that no row is -1, which spares a back end the search
    # The rows are this many equal series that read nearly the same rows, as observations and their successors
    # do. A back end may go through them side by side, while those rows are in the processor's cache.
    lanes: int = 1

    def at(self, rows: Array) -> "Gather":
        """The same gather, of other rows."""
        return Gather(
            self.column,
            rows,
            self.dtype,
            self.scaling,
            self.interleave,
            self.offset,
            self.may_pad,
            self.lanes,
        )


class Backend(Protocol):
    """Every back end gives the same bytes. A NaN that is cast or scaled becomes the plain quiet NaN."""

    device: str
    # Whether a small gather is quick and certain enough to run on the event loop.
    is_local: bool

    def gather(self, gathers: Sequence[Gather], data: Array) -> None:
        """Fill parts of `data`, uint8. Offsets ascend; bytes between the parts are zeros and stay so."""

    def describe(self) -> dict[str, Any]:
        """What a dataset's info says about where its rows are."""


class LocalBackend(Backend, Protocol):
    """A back end in this process, which can also take new rows."""

    def extend(self, columns: Mapping[str, Array]) -> None:
        """Take in appended rows. `columns` hold the old rows followed by the new ones."""

    def reserve(self, columns: Iterable[str], rows: int) -> None:
        """Make sure that these columns of a replay buffer have this many rows, or raise `DeviceFull`."""

    def write(self, column: str, rows: Array, values: Array) -> None:
        """Overwrite distinct rows of a replay buffer, which have been reserved."""
