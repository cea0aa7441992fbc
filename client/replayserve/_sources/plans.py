"""Batches that the server only plans, and that are gathered in this process."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from operator import length_hint
from typing import Any

from .. import frame
from .._arrays.blocks import machine_bytes
from .._gather.codecs import how_to_install, is_installed
from .._gather.plan_frames import decode_plan
from .._gather.plans import Plan
from .._http.compression import ZSTD
from .._http.pool import Interrupter
from .._storage.description import Storage
from .._storage.local_rows import LocalRows
from .._storage.mapped import MappedColumns, RowsLost
from ..errors import BadFile, Error, FingerprintMismatch, InvalidRequest, NotFound, TooLarge
from ..options import GatherPlace
from . import dividing
from .base import FetchAgain, Fetched, Kind, Opened, Place
from .replies import Endpoint, ReplySource

_MOST_LOSSES = 3
# Checking and following a plan costs about 0.2 ms, which only an iterator spreads over many batches. Up to
# this size, a batch crosses loopback in less.
_SMALL_CALL_BYTES = 1 << 20
_NO_SUCH_ROUTE = 403, 404, 405  # from an older server, or from a proxy that lets only known routes through


class PlanSource:
    """A `BatchSource` that asks for plans. With "auto", it uses `ReplySource` if the rows are not near."""

    is_rate_limited = False

    def __init__(
        self,
        endpoint: Endpoint,
        rows: LocalRows,
        kind: Kind,
        options: Mapping[str, Any],
        device: Any,
        asked: GatherPlace,
    ):
        self._endpoint, self._rows, self.kind, self.options = endpoint, rows, kind, options
        self.transport, self.pin, self.flush = endpoint.transport, endpoint.pin, endpoint.flush
        self._replies = ReplySource(endpoint, kind, options, device)
        self._delivery, self._asked = self._replies.delivery, asked
        self._place: Place | None = None if asked == "auto" else asked
        # Only these options decide which columns are read.
        self._columns_key = kind, repr([options.get("fields"), options.get("offsets"), options.get("goals")])
        self._losses = 0  # in a row
        rows.forget_removed()
        if asked == "device" and self._delivery.device.type not in ("cpu", "cuda"):
            raise InvalidRequest(f"gather='device' needs a CUDA device or 'cpu', and device is {device!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy decides anew where to gather, since it may be on another machine."""
        options = {**self.options, "gather": self._asked}
        return self._endpoint.handle.batch_source, (self.kind, options, self._delivery.device)

    @property
    def route(self) -> str:
        return self._replies.route

    @property
    def gather(self) -> Place:
        while self._place is None:
            try:
                self.fetch({"seed": 0}).open(False)  # only a plan says which columns are needed
            except FetchAgain:
                continue
        return self._place

    def fetch(
        self,
        position: Mapping[str, Any],
        interrupter: Interrupter | None = None,
        *,
        joined: bool = False,
        headers: Mapping[str, str] = {},
    ) -> Fetched:
        is_auto_call = joined and self._asked == "auto"
        # An iterator always looks for the rows, but for a single call that would cost as much as the call.
        if is_auto_call and self._columns_key in self._rows.not_found:
            self._place = "server"
        if self._place != "server":
            try:
                if is_auto_call and self._call_key in self._rows.small_calls:
                    with suppress(TooLarge):  # the server's limit on replies may be smaller still
                        return self._replies.fetch(position, interrupter, joined=True, headers=headers)
                if storage := self._storage(interrupter):
                    return self._fetch_plan(storage, position, interrupter, joined, headers)
            except (NotFound, FingerprintMismatch):
                self._rows.close()  # or its files would keep their disk space
                raise
            except InvalidRequest:
                if self._asked != "auto":
                    raise
                # One of several replicas may be older. If the options are at fault, this raises the same.
                fetched = self._replies.fetch(position, interrupter, joined=joined, headers=headers)
                self._use_server()
                return fetched
            self._use_server()
        return self._replies.fetch(position, interrupter, joined=joined, headers=headers)

    @cached_property
    def _call_key(self) -> Hashable:
        """What single calls have in common if their batches are of one size."""
        sizing = {**self.options, "seed": None, "step": None}
        sizing["indices"] = length_hint(sizing.get("indices"))
        return self.kind, repr(sizing)

    def _note_if_small(self, plan: Plan, storage: Storage) -> None:
        """A reply beats a plan only if it comes from this machine's RAM."""
        is_near = storage.is_on_this_machine and self._endpoint.handle.info.get("device") == "cpu"
        if is_near and plan.nbytes <= _SMALL_CALL_BYTES:
            self._rows.small_calls.append(self._call_key)

    def _use_server(self) -> None:
        self._place = "server"
        self._rows.not_found.add(self._columns_key)

    def _storage(self, interrupter: Interrupter | None) -> Storage | None:
        """The dataset's storage, or None if "auto" has to leave the gathering to the server."""
        try:
            storage = self._rows.storage(interrupter)
        except Error as error:
            if error.status not in _NO_SUCH_ROUTE:
                raise
            if self._asked == "auto":
                return None
            # This raises if it is the dataset that is missing.
            self.transport.request_json("GET", self.route)
            raise InvalidRequest(
                f"gather={self._asked!r} needs plans, which {self.transport.url} does not offer; "
                "upgrade the server, or use gather='auto'"
            ) from error
        return storage if self._place or self._rows.may_be_near(storage) else None

    def _fetch_plan(
        self,
        storage: Storage,
        position: Mapping[str, Any],
        interrupter: Interrupter | None,
        joined: bool,
        headers: Mapping[str, str],
    ) -> Fetched:
        link, options = self.transport.link, {**self.options, **position, **self.pin, "plan": True}
        extra: dict[str, Any] = {"interrupter": interrupter, "frequent": True, "parse": frame.decode}
        compressed = link.should_compress()
        extra["headers"] = {**headers, **ZSTD} if compressed else headers
        reply = self._endpoint.post(self.kind, options, extra)
        link.observe(reply.wire_bytes, reply.seconds, compressed=compressed)
        received: frame.Frame = reply.content
        plan, meta = decode_plan(received, storage.columns, storage.total_rows), received.meta
        if meta.get("fingerprint") != storage.fingerprint:
            raise Error(f"the server sent a plan for other content than {storage.fingerprint}")
        if joined and self._asked == "auto":
            self._note_if_small(plan, storage)
        sent = sum(array.nbytes for name, array in received.arrays.items() if not name.startswith("#scaling"))
        open_plan = partial(self._open, plan, 1 if joined else meta["n_batches"], sent)
        return Fetched(meta, open_plan, reply.wire_bytes)

    def _open(self, plan: Plan, count: int, sent_bytes: int, is_busy: bool) -> Opened:
        if (nbytes := plan.nbytes // count) > (most := min(machine_bytes(), frame.MAX_DATA_BYTES)):
            raise TooLarge(
                f"one batch would have {nbytes:,} bytes, and at most {most:,} can be gathered here; "
                "ask for a smaller batch_size, or fewer steps or fields"
            )
        columns = frozenset(gather.column for _, gather in plan.gathers.values())
        if not self._can_decode(columns):
            self._use_server()
            raise FetchAgain
        if self._asked == "device":
            sizes = dividing.FOR_TORCH_CPU if self._delivery.device.type == "cpu" else dividing.FOR_GPU
            return dividing.open_plan(plan, count, sent_bytes, sizes, self._on_device(columns))
        sizes = dividing.FOR_BUSY if is_busy else dividing.FOR_WAITING
        return dividing.open_plan(plan, count, sent_bytes, sizes, self._on_host(columns))

    def _on_host(self, columns: frozenset[str]) -> dividing.Divide:
        mapped = self._rows.near(columns) if self._asked == "auto" else self._rows.mapped(columns)
        if mapped is None:
            self._use_server()
            raise FetchAgain
        self._place = "trainer"
        mapped.begin_reading()
        return dividing.on_host(mapped.backend, self._delivery, partial(self._check, mapped))

    def _can_decode(self, columns: frozenset[str]) -> bool:
        """Only "auto" may fall back on the server, so any other place raises instead of giving False."""
        for name, codec in self._endpoint.codecs.items():
            if name in columns and not is_installed(codec):
                if self._asked == "auto":
                    return False
                raise InvalidRequest(
                    f"{name} is stored as {codec}, which gather={self._asked!r} has to decode here; "
                    f"{how_to_install(codec)}, or use gather='server'"
                )
        return True

    def _on_device(self, columns: frozenset[str]) -> dividing.Divide:
        encoded = columns.intersection(self._endpoint.codecs)
        try:
            resident = self._rows.resident(columns - encoded, self._delivery.device)
        except RowsLost as lost:
            raise self._after_loss(lost) from None
        if not encoded:
            return dividing.on_device(resident, self._delivery, lambda plan: plan)
        mapped = self._rows.mapped(encoded)
        mapped.begin_reading()
        return dividing.on_device(resident, self._delivery, partial(self._decoded, mapped))

    def _decoded(self, mapped: MappedColumns, plan: Plan) -> Plan:
        try:
            return plan.resolved(mapped.encoded, mapped.backend)
        finally:
            self._check(mapped)

    def _check(self, mapped: MappedColumns) -> None:
        try:
            mapped.check()
        except RowsLost as lost:
            raise self._after_loss(lost) from None
        self._losses = 0

    def _after_loss(self, lost: RowsLost) -> Exception:
        """What to raise when mapped rows were lost. The rows are looked for anew, but not without end."""
        self._losses += self._rows.distrust(lost.columns)
        if self._losses < _MOST_LOSSES:
            return FetchAgain()
        self._losses = 0
        return BadFile(f"{lost}, {_MOST_LOSSES} times in a row; check its disk, or use gather='server'")
