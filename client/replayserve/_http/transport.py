"""Requests to one server. Both kinds of connection share this retry loop and its errors."""

import json
import ssl
import time
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, SupportsFloat

from .. import errors, frame
from .._arrays.blocks import take_block
from .._forks import per_process
from ..options import GatherPlace
from . import redirects, replies
from .address import authorization, server_address, tls_context
from .compression import Link
from .messages import Chunks, Request, Response
from .pool import Interrupter, Pool
from .replies import Allocate, Reply
from .requests import make_request, once, to_json
from .retries import Retries, Wait, is_transient

# What is added to the time-out of a request that reads or writes a whole dataset.
WHOLE_DATASET_SECONDS = 3600.0
DATASET_KEYS = ("name", "fingerprint", "columns")  # a reply without these is not a dataset's info

_DELAY_DECAY = 0.9  # per reply


@dataclass(slots=True)
class _Call:
    """The arguments of `Transport.request` that hold for each of its tries."""

    frequent: bool
    extra_seconds: float
    wait: Wait | None
    interrupter: Interrupter
    allocate: Allocate
    read: Callable[[Response], Any] | None
    parse: Callable[[Any], Any] | None


@dataclass(slots=True)
class _Refusal:
    """Any final reply other than a success."""

    error: errors.Error
    retry_after: float | None
    location: str | None


class Transport:
    def __init__(
        self,
        url: str,
        token: str | None,
        timeout: float,
        verify: bool | str,
        compress: bool | None,
        gather: GatherPlace = "auto",
    ):
        """`gather` is the client's setting. It is kept here because all of a client's handles share this."""
        self._server = server_address(url)
        if not isinstance(timeout, SupportsFloat) or not 0 < float(timeout) < 1e9:
            raise errors.InvalidRequest(f"timeout is {timeout!r}; it must be a number of seconds above 0")
        self.url, self.timeout = f"{self._server.origin}{self._server.path}", float(timeout)
        self._arguments = self.url, token, timeout, verify, compress, gather
        self.gather = gather
        self._headers = {"Host": self._server.origin.authority}
        if bearer := authorization(token):
            self._headers["Authorization"] = bearer
        self._verify = verify
        if self._server.origin.scheme == "https":  # a bad CA file is reported now, not by the first request
            self._tls = tls_context(verify)
        self._reached = self.closed = False
        self._recent_delay = 0.0
        self.link = Link(compress)

    def __reduce__(self) -> tuple[Any, ...]:
        return Transport, self._arguments, {"_reached": self._reached}

    def apart(self, timeout: float) -> "Transport":
        """Another transport to this server, whose connections and failures do not affect this one."""
        url, token = self._arguments[:2]
        return Transport(url, token, timeout, self._verify, None, self.gather)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """A client of an http URL needs this only if it is redirected."""
        return tls_context(self._verify)

    @per_process
    def _pool(self) -> Pool:
        return Pool(self.timeout)

    @per_process
    def _dependents(self) -> weakref.WeakSet[Any]:
        return weakref.WeakSet()

    @per_process
    def _interrupter(self) -> Interrupter:
        return Interrupter()

    def close_with(self, dependent: Any) -> None:
        """Have `dependent.close()` called when the client is closed."""
        self._dependents.add(dependent)

    def close(self) -> None:
        """Closes everything, and then raises the first failure, such as that of a writer's last flush."""
        failures = []
        for dependent in list(self._dependents):
            try:
                dependent.close()
            except errors.Error as error:
                failures.append(error)
        self.closed = True
        self._interrupter.interrupt()
        self._pool.close_idle()
        if failures:
            raise failures[0]

    def request_json(
        self, method: str, path: str, content: Any = None, *, keys: Collection[str] = (), **options: Any
    ) -> Any:
        """Gives the reply's JSON object, which must have `keys`."""
        if content is not None:
            options |= {"body": to_json(content).encode(), "content_type": "application/json"}
        return self.request(method, path, parse=partial(_json_object, keys), **options).content

    def request_frame(
        self, method: str, path: str, content: frame.Encoder | None = None, **options: Any
    ) -> frame.Frame:
        if content is not None:
            options |= {"body": content, "content_type": frame.MEDIA_TYPE}
        return self.request(method, path, parse=frame.decode, **options).content

    def store_dataset(self, method: str, path: str, content: Any = None, **options: Any) -> dict[str, Any]:
        """A write that may take as long as a whole dataset does. Gives the dataset's info."""
        options |= {"headers": once(), "extra_seconds": WHOLE_DATASET_SECONDS, "keys": DATASET_KEYS}
        return self.request_json(method, path, content, **options)

    def delete(self, path: str, *, extra_seconds: float = 0.0) -> None:
        """Delete what `path` names, after looking whether it exists.

        Without that look, a 404 on a retry could mean either that a lost try did the work or that the name
        never existed.
        """
        try:
            self.request_json("GET", path)
            exists = True
        except errors.Error as error:
            if (error.status or 0) < 400 or isinstance(error, errors.Unreachable):
                raise
            # These refuse something that is there: held elsewhere, too large or damaged. After any other
            # refusal the delete is still sent, since an older server hides a buffer that is too large.
            exists = error.status in (409, 413, 422)
        self.request("DELETE", path, extra_seconds=extra_seconds, exists=exists)

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: bytes | Chunks = b"",
        content_type: str | None = None,
        headers: Mapping[str, str] | None = None,
        frequent: bool = False,
        extra_seconds: float = 0.0,
        wait: Wait | None = None,
        exists: bool = False,
        interrupter: Interrupter | None = None,
        allocate: Allocate = take_block,
        read: Callable[[Response], Any] | None = None,
        parse: Callable[[Any], Any] | None = None,
    ) -> Reply:
        """Send a request, with retries. Every request must therefore be safe to repeat.

        A `frequent` one goes over a plain socket, and any other through urllib3. `extra_seconds` is how long
        the server may work beyond the time-out before it replies, and `wait` how long a buffer may hold the
        call back. `exists` says that what a DELETE names was there before its first try.

        The body of a success goes to `read`, or into memory from `allocate` and then to `parse`.
        """
        all_headers = {**self._headers, **headers} if headers else self._headers.copy()
        if content_type:
            all_headers["Content-Type"] = content_type
        request = make_request(method, self._server, path, query, all_headers, body)
        call = _Call(frequent, extra_seconds, wait, interrupter or self._interrupter, allocate, read, parse)
        retries = Retries(self.timeout, extra_seconds, wait, self._recent_delay)
        while not (self.closed or call.interrupter.interrupted.is_set()):
            asked = None
            try:
                outcome = self._follow(request, call, retries.silence)
                if isinstance(outcome, Reply):
                    return outcome
                asked = outcome.retry_after
                try:
                    raise outcome.error
                finally:
                    del outcome  # break the reference cycle between the error and this frame
            except ssl.SSLCertVerificationError as error:
                raise errors.Unreachable(
                    f"{self.url} is not trusted: {error}; give verify= its CA file"
                ) from error
            except (OSError, errors.Error) as error:
                if isinstance(error, errors.NotFound) and exists and retries.failures:
                    return Reply(b"", 0, 0)
                if not is_transient(error, may_wait=wait is not None):
                    raise
                if self.closed or call.interrupter.interrupted.is_set():
                    break
                if (pause := retries.pause_after(error, asked, reached=self._reached)) is None:
                    raise retries.given_up(self.url, error, asked) from error
            call.interrupter.interrupted.wait(pause)
        raise errors.Closed("the client, or this iterator or writer, is closed")

    def _follow(self, request: Request, call: _Call, silence: float) -> Reply | _Refusal:
        """One try, with its redirects."""
        for _ in range(redirects.MOST_REDIRECTS + 1):
            outcome = self._exchange(request, call, silence)
            if isinstance(outcome, Reply):
                return outcome
            status = outcome.error.status
            if status in redirects.STATUSES and outcome.location:
                request = redirects.redirected(request, status, outcome.location)
            elif status == 417 and "Expect" in request.headers:
                del request.headers["Expect"]
            elif status == 401 and "Authorization" in self._headers.keys() - request.headers.keys():
                raise errors.Unauthorized(
                    f"{self.url} redirects to {request.origin}, and the token is not sent to another origin; "
                    "give the Client that URL",
                    status,
                )
            else:
                return outcome
        raise errors.Error(
            f"{self.url} redirects more than {redirects.MOST_REDIRECTS} times; "
            "give the Client the server's own URL",
            status,
        )

    def _exchange(self, request: Request, call: _Call, silence: float) -> Reply | _Refusal:
        origin, pool, interrupter = request.origin, self._pool, call.interrupter
        tls = self._tls if origin.scheme == "https" else None
        connection = pool.take(origin, call.frequent, tls, silence)
        interrupter.connections.add(connection)
        outcome: Reply | _Refusal | None = None
        try:
            if interrupter.interrupted.is_set():
                raise ConnectionAbortedError
            wait = call.wait.asked if call.wait else 0.0
            head_silence = self.timeout + call.extra_seconds if call.extra_seconds else silence + wait
            started = time.perf_counter()
            response = connection.exchange(request, silence, head_silence)
            self._reached = True
            if not call.extra_seconds:
                delay = time.perf_counter() - started - wait
                self._recent_delay = max(delay, _DELAY_DECAY * self._recent_delay)
            outcome = self._read(response, call)
            if response.ends_at_close and interrupter.interrupted.is_set():
                raise ConnectionAbortedError  # the interruption may be what ended the body
            return outcome
        except OSError:
            pool.close_idle()  # after a restart, or a change of route, they are all dead
            raise
        finally:
            interrupter.connections.discard(connection)
            if connection.finish() and not (self.closed or interrupter.interrupted.is_set()):
                pool.put_back(origin, call.frequent, connection)
            else:
                connection.close(abort=outcome is None)

    def _read(self, response: Response, call: _Call) -> Reply | _Refusal:
        if response.status >= 300:
            return _Refusal(
                replies.read_refusal(response), replies.retry_after(response), response.fields.get("location")
            )
        replies.check_success(self.url, response, decodes=call.read is None)
        if call.read:
            return Reply(call.read(response), 0, 0)
        reply = replies.read_body(response, call.allocate)
        if call.parse:
            reply.content = replies.parse_body(self.url, response, reply.body, call.parse)
        return reply


def _json_object(keys: Collection[str], body: frame.Array) -> dict[str, Any]:
    content = json.loads(body.tobytes())
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    if missing := [key for key in keys if key not in content]:
        raise ValueError(f"it has no {missing[0]!r}")
    return content
