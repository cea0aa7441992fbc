"""Batches that the server gathers, and sends in its replies."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from .. import frame
from .._arrays.columns import channels_last
from .._arrays.nesting import in_branch
from .._gather.codecs import is_installed
from .._gather.encoded_frames import decode_undecoded
from .._http.compression import ZSTD
from .._http.pool import Interrupter
from .._http.replies import Reply
from .._http.requests import route
from .._http.transport import Transport
from . import dividing
from .base import Fetched, Kind, Opened, Place
from .delivery import Delivery

_REQUESTS_AHEAD = 4
_FETCH_BYTES = 4 << 20  # on loopback, both smaller and larger requests give fewer batches a second
_SHARDED_FETCH_BYTES = 8 << 20  # a call to each shard costs milliseconds, whatever its size
_AHEAD_BYTES = 256 << 20  # fewer requests go ahead if their replies would hold more of the server's memory
_DECODED_BYTES = 64 << 20


class Endpoint(NamedTuple):
    """What a dataset's or a buffer's handle tells a source about itself."""

    handle: Any
    transport: Transport
    post: Callable[[Kind, dict[str, Any], dict[str, Any]], Reply]  # the last dict goes to the transport
    image_shapes: Callable[[], Mapping[str, tuple[int, ...]]]  # a buffer learns them from its first batch
    pin: Mapping[str, Any] = {}
    is_sharded: bool = False
    flush: Callable[[], None] = lambda: None
    codecs: Mapping[str, str] = {}  # by encoded column
    is_rate_limited: bool = False


class ReplySource:
    """A `BatchSource` that makes one request for each fetch."""

    gather: Place = "server"

    def __init__(self, endpoint: Endpoint, kind: Kind, options: Mapping[str, Any], device: Any):
        self._endpoint, self.kind, self.options = endpoint, kind, options
        self.transport, self.pin, self.flush = endpoint.transport, endpoint.pin, endpoint.flush
        self.is_rate_limited = endpoint.is_rate_limited
        self.delivery = Delivery(endpoint.handle, kind, options, device)

    def __getstate__(self) -> dict[str, Any]:
        # These are the keys that release 0.1.0 used, so that one `__setstate__` loads the pickles of both.
        handle, device = self._endpoint.handle, self.delivery.device
        return {"source": handle, "action": self.kind, "options": self.options, "_device": device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {**state["options"], "gather": "server"}
        self.__dict__ = vars(state["source"].batch_source(state["action"], options, state["_device"]))

    @property
    def route(self) -> str:
        return route("datasets" if "fingerprint" in self.pin else "buffers", self._endpoint.handle.name)

    def fetch(
        self,
        position: Mapping[str, Any],
        interrupter: Interrupter | None = None,
        *,
        joined: bool = False,
        headers: Mapping[str, str] = {},
    ) -> Fetched:
        link, options = self.transport.link, {**self.options, **position, **self.pin}
        extra: dict[str, Any] = {"interrupter": interrupter, "frequent": True, "parse": frame.decode}
        images = self._endpoint.image_shapes()
        # Shards decode their own rows, since the server need not have room for them.
        if not self._endpoint.is_sharded and (codecs := self._decodable()):
            options["codecs"] = sorted(set(codecs.values()))
            images = {name: shape for name, shape in images.items() if name not in codecs}
        if transfer := self.delivery.new_transfer():
            extra["allocate"] = transfer.allocate
        compressed = False
        if images and (images := _images_sent(images, options.get("fields"))):
            compressed = link.should_compress()
            # NumPy joins channel-last images more slowly than loopback sends them.
            cheap = transfer or compressed or not any(map(channels_last, images.values()))
            if cheap and options.get("n_frames", 1) != 1:
                options["share_frames"] = True
        extra["headers"] = {**headers, **ZSTD} if compressed else headers
        reply = self._endpoint.post(self.kind, options, extra)
        link.observe(reply.wire_bytes, reply.seconds, compressed=compressed)
        received: frame.Frame = reply.content
        count = received.meta["n_batches"]
        if "encoded" in received.meta:
            open_reply = partial(self._open_undecoded, reply, 1 if joined else count)
            return Fetched(received.meta, open_reply, reply.wire_bytes)
        group = self.delivery.of_frame(received, 1 if joined else count, transfer)
        best_bytes = _SHARDED_FETCH_BYTES if self._endpoint.is_sharded else _FETCH_BYTES
        fitting = max(1, best_bytes * count // len(reply.body))
        ahead = min(_REQUESTS_AHEAD, max(1, _AHEAD_BYTES // len(reply.body)))
        return Fetched(received.meta, lambda _: Opened([lambda: group], fitting, ahead), reply.wire_bytes)

    def _decodable(self) -> dict[str, str]:
        return {name: codec for name, codec in self._endpoint.codecs.items() if is_installed(codec)}

    def _open_undecoded(self, reply: Reply, count: int, is_busy: bool) -> Opened:
        plan, backend = decode_undecoded(reply.content)
        sizes = (dividing.FOR_BUSY if is_busy else dividing.FOR_WAITING)._replace(plan_bytes=_FETCH_BYTES)
        divide = dividing.on_host(backend, self.delivery, lambda: None)
        opened = dividing.open_plan(plan, count, len(reply.body), sizes, divide)
        # The server admits a request by its decoded size.
        return opened._replace(fitting=min(opened.fitting, max(1, _DECODED_BYTES * count // plan.nbytes)))


def _images_sent(images: Mapping[str, tuple[int, ...]], fields: Any) -> Mapping[str, tuple[int, ...]]:
    if not isinstance(fields, list | tuple):
        return images
    branches = [str(field).removeprefix("next_") for field in fields]
    return {
        name: shape for name, shape in images.items() if any(in_branch(name, branch) for branch in branches)
    }
