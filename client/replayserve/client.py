"""The way in: one server's datasets and replay buffers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import frame
from ._arrays.steps import steps_frame
from ._http.requests import once, route
from ._http.transport import WHOLE_DATASET_SECONDS, Transport
from ._http.uploads import upload_body
from .buffer import BUFFER_KEYS, Buffer
from .dataset import Dataset
from .errors import InvalidRequest
from .info import Info
from .options import PathLike

DEFAULT_URL = "http://127.0.0.1:8000"

_DATASET_KEYS = ("name", "fingerprint", "columns")


class Client:
    """Safe to share between threads, to pickle and to fork, as are the handles that it gives."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        timeout: float = 60.0,
        *,
        verify: bool | PathLike = True,
        compress: bool | None = None,
    ):
        """`timeout` is how long a request is retried before it fails, in seconds.

        `verify` may be the CA file of a TLS server. Images are compressed on slow links, unless
        `compress` decides.
        """
        url = url or os.environ.get("REPLAYSERVE_URL") or DEFAULT_URL
        if token is None:
            token = os.environ.get("REPLAYSERVE_TOKEN") or os.environ.get("REPLAYSERVE_READ_TOKEN")
        if not isinstance(verify, bool | str | os.PathLike):
            raise InvalidRequest(f"verify is {verify!r:.100}; give True, False or the path of a CA file")
        self._transport = Transport(
            url, token, timeout, verify if isinstance(verify, bool) else os.fspath(verify), compress
        )

    @property
    def url(self) -> str:
        return self._transport.url

    @property
    def received_bytes(self) -> int:
        """Of batches so far, as they came over the wire."""
        return self._transport.link.received_bytes

    def datasets(self) -> list[Info]:
        return self._list("datasets")

    def dataset(self, name: str, *, fingerprint: str | None = None) -> Dataset:
        """As it is now or, with `fingerprint`, as it was before later appends."""
        info = self._transport.request_json(
            "GET", route("datasets", name), query={"fingerprint": fingerprint}, keys=_DATASET_KEYS
        )
        return Dataset(self._transport, info)

    def upload(self, name: str, path: PathLike, *, progress: bool | None = None, **options: Any) -> Dataset:
        """Store a file or a dataset's folder. `options` are reader options, and `overwrite`."""
        path = Path(path).expanduser()
        label = path.name.encode(errors="replace").decode()
        with upload_body(path, progress) as body:
            return self._put(
                name, body=body, content_type="application/octet-stream", query={"filename": label, **options}
            )

    def create(
        self,
        name: str,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        terminals: Any,
        timeouts: Any = None,
        next_observations: Any = None,
        extras: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Dataset:
        """Store arrays that have a row per step, as a D4RL file does. `options` are those of `upload`."""
        body = steps_frame(observations, actions, rewards, terminals, timeouts, next_observations, extras)
        return self._put(name, body=body, content_type=frame.MEDIA_TYPE, query=options)

    def delete(self, name: str) -> None:
        """Delete a dataset, even a damaged one. Raises `NotFound` if there is none of this name."""
        self._transport.delete(route("datasets", name), patience=WHOLE_DATASET_SECONDS)

    def buffers(self) -> list[Info]:
        return self._list("buffers")

    def create_buffer(self, name: str, capacity: int, **settings: Any) -> Buffer:
        """`settings` are n_streams, complete_episodes_only, alpha, min_size, samples_per_insert, slack
        and durable.
        """
        info = self._transport.request_json(
            "PUT",
            route("buffers", name),
            {"capacity": capacity, **settings},
            headers=once(),
            keys=BUFFER_KEYS,
        )
        return Buffer(self._transport, info)

    def buffer(self, name: str) -> Buffer:
        info = self._transport.request_json("GET", route("buffers", name), keys=BUFFER_KEYS)
        return Buffer(self._transport, info)

    def delete_buffer(self, name: str) -> None:
        """Delete a buffer, even a damaged one. Raises `NotFound` if there is none of this name."""
        self._transport.delete(route("buffers", name))

    def unavailable(self) -> list[Info]:
        """What is stored but cannot be served, each with its `kind`, `name`, `state` and `cause`."""
        return [
            Info(kind=kind, **entry)
            for kind in ("dataset", "buffer")
            for entry in self._transport.request_json("GET", f"/v1/{kind}s").get("unavailable", ())
        ]

    def close(self) -> None:
        """Flush this client's writers, end its iterators and close its connections."""
        self._transport.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def _list(self, kind: str) -> list[Info]:
        return [Info(info) for info in self._transport.request_json("GET", f"/v1/{kind}", keys=[kind])[kind]]

    def _put(self, name: str, **request: Any) -> Dataset:
        info = self._transport.request_json(
            "PUT",
            route("datasets", name),
            headers=once(),
            patience=WHOLE_DATASET_SECONDS,
            keys=_DATASET_KEYS,
            **request,
        )
        return Dataset(self._transport, info)
