"""The way in: one server's datasets and replay buffers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from . import frame
from ._arrays.steps import steps_frame
from ._http.requests import once, route
from ._http.transport import DATASET_KEYS, WHOLE_DATASET_SECONDS, Transport
from ._http.uploads import upload_body
from ._sources.places import client_gather
from ._urls import is_remote, public_url
from .buffer import BUFFER_KEYS, Buffer
from .dataset import Dataset
from .errors import InvalidRequest
from .info import Info
from .options import BufferOptions, GatherPlace, PathLike, UploadOptions

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = 60.0


class Client:
    """A connection to one server, which gives handles on its datasets and replay buffers.

    The client and its handles may be shared by threads, pickled and forked. Any call that reaches the server
    is retried for `timeout` seconds, and then raises `Unreachable` or `Overloaded`. It raises `Unauthorized`
    or `Forbidden` if the token does not allow it, and `Closed` after `close`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        verify: bool | PathLike = True,
        compress: bool | None = None,
        gather: GatherPlace | None = None,
    ):
        """No request is made yet.

        Args:
            url: By default `REPLAYSERVE_URL`, or http://127.0.0.1:8000.
            token: By default `REPLAYSERVE_TOKEN`, or `REPLAYSERVE_READ_TOKEN`.
            timeout: For how many seconds a request is retried before it fails.
            verify: Whether to check a TLS server's certificate, or the CA file to check it against.
            compress: Whether images, plans and mirrors travel compressed. By default, on slow links only.
            gather: Where datasets' batches are gathered, unless a call says otherwise: "server", "trainer",
                "device" or "auto". By default `REPLAYSERVE_GATHER`, or "auto".

        Raises:
            InvalidRequest: The URL, the token, the timeout, the CA file or `gather` cannot be used.
        """
        url = url or os.environ.get("REPLAYSERVE_URL") or DEFAULT_URL
        if token is None:
            token = os.environ.get("REPLAYSERVE_TOKEN") or os.environ.get("REPLAYSERVE_READ_TOKEN")
        if not isinstance(verify, bool | str | os.PathLike):
            raise InvalidRequest(f"verify is {verify!r:.100}; give True, False or the path of a CA file")
        trusted = verify if isinstance(verify, bool) else os.fspath(verify)
        self._transport = Transport(url, token, timeout, trusted, compress, client_gather(gather))

    @property
    def url(self) -> str:
        """The server's URL, with its scheme."""
        return self._transport.url

    @property
    def received_bytes(self) -> int:
        """The bytes of batches, plans and mirrors that this client has received, as they came."""
        return self._transport.link.received_bytes

    def datasets(self) -> list[Info]:
        """The info of every dataset, in order of name."""
        return self._list("datasets")

    def dataset(self, name: str, *, fingerprint: str | None = None) -> Dataset:
        """A handle on the dataset as it is now or, with `fingerprint`, as it was before later appends.

        Raises:
            NotFound: There is no dataset of this name.
            FingerprintMismatch: The dataset never had this fingerprint, or has been replaced since.
            BadFile: The stored dataset is damaged.
        """
        info = self._transport.request_json(
            "GET", route("datasets", name), query={"fingerprint": fingerprint}, keys=DATASET_KEYS
        )
        return Dataset(self._transport, info)

    def upload(
        self, name: str, path: PathLike, *, progress: bool | None = None, **options: Unpack[UploadOptions]
    ) -> Dataset:
        """Store a file, a dataset's folder or a folder of like files as a new dataset.

        A CSV file's images go with it, and so does the .json file of a ManiSkill recording.
        By default, progress is shown only on a terminal. `options` are reader options, and `overwrite`.

        Raises:
            BadFile: The file cannot be read, or is in no known format.
            AlreadyExists: The name is taken, and `overwrite` was not given.
            InvalidRequest: The name or an option is wrong, or `path` is a URL or an id.
            TooLarge: The file is over one of the server's limits.
        """
        if is_remote(path):
            raise InvalidRequest(
                f"{public_url(str(path))} is not a file, and a server fetches nothing for a client; name it "
                "in `replayserve serve`, or write it to a file with `replayserve convert` and upload that"
            )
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
        **options: Unpack[UploadOptions],
    ) -> Dataset:
        """Store arrays of `N` steps, one episode after another, as a new dataset.

        Args:
            observations: `(N, ...)`, or a dict or a tuple of such arrays. `next_observations` is the same.
            actions: `(N, A)` or `(N,)`.
            rewards: `(N,)`.
            terminals: `(N,)`, true where an episode terminates. `timeouts` is true where a time limit ends
                one.
            extras: Further columns by name, each `(N, ...)`.
            **options: Reader options, and `overwrite`.

        Raises:
            InvalidRequest: The arrays differ in length, are not numeric, or exceed 4 GiB together.
            AlreadyExists: The name is taken, and `overwrite` was not given.
        """
        body = steps_frame(observations, actions, rewards, terminals, timeouts, next_observations, extras)
        return self._put(name, body=body, content_type=frame.MEDIA_TYPE, query=options)

    def delete(self, name: str) -> None:
        """Delete a dataset, even a damaged one. Raises `NotFound` if there is none of this name."""
        self._transport.delete(route("datasets", name), extra_seconds=WHOLE_DATASET_SECONDS)

    def buffers(self) -> list[Info]:
        """The info of every replay buffer, in order of name."""
        return self._list("buffers")

    def create_buffer(self, name: str, capacity: int, **settings: Unpack[BufferOptions]) -> Buffer:
        """Make a replay buffer that holds the newest `capacity` steps. Its first add fixes its columns.

        `settings` are `n_streams`, `complete_episodes_only`, `alpha`, `min_size`, `samples_per_insert`,
        `slack`, `autoreset` and `durable`, which `replayserve.options.BufferOptions` describes.

        Raises:
            AlreadyExists: The name is taken.
            InvalidRequest: A setting is wrong, or the server has several workers.
            TooLarge: The server has no room for the buffer.
        """
        path, content = route("buffers", name), {"capacity": capacity, **settings}
        info = self._transport.request_json("PUT", path, content, headers=once(), keys=BUFFER_KEYS)
        return Buffer(self._transport, info)

    def buffer(self, name: str) -> Buffer:
        """A handle on an existing replay buffer.

        Raises:
            NotFound: There is no buffer of this name.
            OwnedElsewhere: Another server on the same data folder has it open.
            BadFile: Its journal is damaged.
        """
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
        """Flush this client's writers, end its iterators and close its connections. A failed flush raises."""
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
        return Dataset(
            self._transport, self._transport.store_dataset("PUT", route("datasets", name), **request)
        )
