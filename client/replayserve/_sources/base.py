"""The interface between the sampling methods and whatever makes their batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from .._http.pool import Interrupter
from .._http.transport import Transport

Kind = Literal["sample", "windows"]  # transitions or windows, by the name of their route
Place = Literal["server", "trainer", "device"]  # where batches are gathered


class FetchAgain(Exception):
    """A source has changed where it gets its rows from, so what it has fetched must be fetched again."""


@dataclass(slots=True)
class Group:
    """Consecutive batches that were gathered together, and share their memory."""

    batches: list[Any]
    on_hand_over: Callable[[], None] | None = None

    def hand_over(self) -> list[Any]:
        """Call this in the thread that will use the batches."""
        if self.on_hand_over:
            self.on_hand_over()
        return self.batches


MakeGroup = Callable[[], Group]


class Opened(NamedTuple):
    """An answer's groups, and how an iterator had best go on."""

    groups: Sequence[MakeGroup]
    fitting: int  # how many batches a request of the best size has
    requests_ahead: int
    lead: int = 0  # how many groups other threads may make before their turn


@dataclass(slots=True)
class Fetched:
    """The answer to one request: a group that is ready, or a plan for several."""

    meta: dict[str, Any]  # has the frame's `n_batches`, `batch_size` and `total_items`
    # Call this in the thread that will use the batches, since it may download columns or load a library.
    # Its argument says whether the trainer is busy with work of its own, and so is best left alone. Both it
    # and the making of a group may raise `FetchAgain`.
    open: Callable[[bool], Opened]
    wire_bytes: int


class BatchSource(Protocol):
    """Batches of one kind, with fixed options, from fixed content. Threads may share it, and it pickles."""

    kind: Kind
    options: Mapping[str, Any]
    pin: Mapping[str, Any]  # a dataset's `fingerprint`, and the `view` if there is one
    transport: Transport
    is_rate_limited: bool  # a request waits until the server may draw all of its batches

    @property
    def route(self) -> str:
        """The path of its dataset or buffer."""

    @property
    def gather(self) -> Place:
        """Where batches are gathered. Finding that out may take requests."""

    def fetch(
        self,
        position: Mapping[str, Any],
        interrupter: Interrupter | None = None,
        *,
        joined: bool = False,
        headers: Mapping[str, str] = {},
    ) -> Fetched:
        """Fetch the batches at `position`, which has options such as `seed`, `step` and `n_batches`.

        With `joined`, several batches come as one. `headers` go with the request for them.
        """

    def flush(self) -> None:
        """Send whatever was waiting for the next fetch to carry it."""


def one_batch(source: BatchSource) -> Any:
    """All that the source's options ask for, as one batch."""
    while True:
        try:
            return source.fetch({}, joined=True).open(False).groups[0]().hand_over()[0]
        except FetchAgain:
            continue
