"""The interface between the sampling methods and whatever makes their batches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from .._http.pool import Interrupter
from .._http.transport import Transport

Kind = Literal["sample", "windows"]  # transitions or windows, by the name of their route


@dataclass(slots=True)
class Fetched:
    """Consecutive batches that were fetched together."""

    batches: list[Any]
    meta: dict[str, Any]  # has the frame's `n_batches`, `batch_size` and `total_items`
    nbytes: int  # before compression, with each shared image counted once
    on_hand_over: Callable[[], None] | None = None

    def hand_over(self) -> list[Any]:
        """Call this in the thread that will use the batches."""
        if self.on_hand_over:
            self.on_hand_over()
        return self.batches


class BatchSource(Protocol):
    """Batches of one kind, with fixed options, from fixed content. Threads may share it, and it pickles."""

    kind: Kind
    options: Mapping[str, Any]
    pin: Mapping[str, Any]  # the `fingerprint` and `view` of a dataset; empty for a buffer
    transport: Transport
    fetch_bytes: int  # an iterator asks for about this much at a time

    def fetch(
        self, position: Mapping[str, Any], interrupter: Interrupter | None = None, *, joined: bool = False
    ) -> Fetched:
        """Fetch the batches at `position`, which has options such as `seed`, `step` and `n_batches`.

        With `joined`, several batches come as one.
        """

    def flush(self) -> None:
        """Send whatever was waiting for the next fetch to carry it."""
