"""The buffers that adapters make. One that was given no name is deleted when nothing can use it any more."""

import copy
import gc
import uuid
import weakref
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from .._forks import ProcessBound
from .._http.requests import route
from .._http.transport import Transport
from .._sampler import Sampler
from ..buffer import Buffer
from ..client import Client
from ..dataset import Dataset
from ..errors import AlreadyExists, Error, InvalidRequest

_DELETE_SECONDS = 3.0  # how long a server that has gone may hold up the end of the program


def new_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def open_buffer(client: Client, name: str, settings: Mapping[str, Any], *, is_temporary: bool) -> Buffer:
    """The buffer `name` as it is if it exists, and otherwise a new one with these `settings`.

    A temporary one lasts until its handle is dropped, its client is closed or the process ends.
    """
    if is_temporary and _temporary:
        gc.collect()  # models have reference cycles, so a sweep would otherwise hold on to all of its buffers
    try:
        buffer = client.create_buffer(name, **settings)
    except AlreadyExists:
        return client.buffer(name)
    if is_temporary:
        _temporary[buffer] = _Deletion(buffer)
    return buffer


def filled_buffer(
    dataset: Dataset, name: str, settings: Mapping[str, Any], *, extras: Collection[str], is_temporary: bool
) -> Buffer:
    """Like `open_buffer` on the dataset's server. An empty buffer gets the dataset's transitions."""
    check_room(dataset.info.total_transitions, settings["capacity"])
    buffer = open_buffer(client_of(dataset), name, settings, is_temporary=is_temporary)
    if not len(buffer):
        buffer.extend(dataset, extras=extras)
    return buffer


def check_room(transitions: int, capacity: int) -> None:
    if transitions > capacity:
        raise InvalidRequest(
            f"the dataset has {transitions:,} transitions, and the buffer holds {capacity:,}"
        )


def keep(buffer: Buffer) -> None:
    """Leave a temporary buffer on the server after all, because something that was saved refers to it."""
    if deletion := _temporary.pop(buffer, None):
        deletion.cancel()


def release(buffer: Buffer) -> None:
    """Delete the buffer now if it is temporary."""
    if deletion := _temporary.pop(buffer, None):
        deletion.close()


def client_of(source: Sampler) -> Client:
    """The client that `source` came from."""
    client = object.__new__(Client)
    client._transport = _transport_of(source)
    return client


def _transport_of(source: Sampler) -> Transport:
    return source._transport  # noqa: SLF001


class _Deletion(ProcessBound):
    """It does not refer to the handle, so that dropping the handle sets it off."""

    def __init__(self, buffer: Buffer):
        super().__init__()
        # Connections of its own, since a garbage collection can run while the client's pool is locked.
        self._transport = copy.copy(_transport_of(buffer))
        self._transport.timeout = _DELETE_SECONDS
        self._finalizer = weakref.finalize(buffer, self._delete, buffer.name)
        _transport_of(buffer).close_with(self)

    def close(self) -> None:
        self._finalizer()

    def cancel(self) -> None:
        self._finalizer.detach()

    def _delete(self, name: str) -> None:
        if not self.is_inherited:
            with suppress(Error):  # the program may have deleted it, or stopped the server
                self._transport.delete(route("buffers", name))
            self._transport.close()


_temporary: weakref.WeakKeyDictionary[Buffer, _Deletion] = weakref.WeakKeyDictionary()
