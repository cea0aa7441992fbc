"""Priority updates, which may wait briefly to ride on a request for batches."""

import threading
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from .. import frame
from ..errors import Error, Forbidden, Timeout
from .replies import Reply
from .requests import to_json
from .transport import Transport

Update = dict[str, frame.Array]  # `ids` and `priorities`

_RIDE_SECONDS = 0.05  # how long an update waits for a draw
_MOST_WAITING_IDS = 1 << 16


class Updated(NamedTuple):
    """How many priorities were `applied`, and how many were `stale`, since their steps are not held."""

    applied: int
    stale: int


class Updates:
    """One handle's updates in one process.

    A thread sends those that no draw has taken in time. It lives only while updates keep coming, and is no
    daemon, so a process that ends normally sends its last updates first. That includes the children of
    `multiprocessing`, which run no exit handlers.
    """

    def __init__(self, transport: Transport, route: str):
        self._transport, self._route = transport, route
        # Held while an update travels, so that no later update or draw overtakes it.
        self._travelling = threading.Lock()
        self._lock = threading.Lock()  # guards what follows, and is never held during a request
        self._waiting: deque[Update] = deque()
        self._waiting_ids = 0
        self._is_carried = False  # whether a request that took from `_waiting` is still under way
        self._due = 0.0  # when the oldest waiting update, or else the latest, has waited long enough
        self._sender: threading.Thread | None = None
        self._failure: Error | None = None

    def put(self, update: Update) -> None:
        """Queue an update. This returns at once, unless so much is queued that it must be sent first."""
        self._raise_failure()
        if self._transport.closed or not (self._sender or threading.main_thread().is_alive()):
            self.send(update)  # the client or the process is ending, so a thread might never send it
            return
        if self._waiting_ids + len(update["ids"]) > _MOST_WAITING_IDS:
            self.flush()
        with self._lock:
            if not self._waiting:
                self._due = time.monotonic() + _RIDE_SECONDS
            self._waiting.append(update)
            self._waiting_ids += len(update["ids"])
            if self._sender is None:
                sender = threading.Thread(target=self._send_overdue, name="replayserve-updates", daemon=False)
                sender.start()
                self._sender = sender

    def send(self, update: Update) -> Updated:
        """Send an update now, after any that are waiting."""
        self.flush()
        return self._send(update)

    def draw(self, kind: str, options: dict[str, Any], **request: Any) -> Reply:
        """Ask for batches, and send the waiting updates in the same request."""
        path = f"{self._route}/{kind}"
        with self._travelling:
            self._raise_failure()
            if update := self._take():
                try:
                    body = frame.Encoder(options, update)
                    return self._transport.request(
                        "POST", path, body=body, content_type=frame.MEDIA_TYPE, **request
                    )
                except Forbidden:
                    raise
                except BaseException as error:
                    # It may have been applied, and applying it twice does no harm.
                    self._put_back(update)
                    if isinstance(error, Timeout):  # do not resend it with every slice of a long wait
                        self._send_waiting()
                    raise
                finally:
                    self._is_carried = False
        return self._transport.request(
            "POST", path, body=to_json(options).encode(), content_type="application/json", **request
        )

    def flush(self) -> None:
        """Send what is waiting."""
        with self._travelling:
            self._send_waiting()
            self._raise_failure()

    def discard(self) -> None:
        """Forget what is waiting, and what has failed."""
        with self._travelling, self._lock:
            self._waiting.clear()
            self._waiting_ids, self._failure = 0, None

    def close(self) -> None:
        """Send what is waiting, and let the thread end."""
        try:
            self.flush()
        finally:
            if sender := self._sender:
                sender.join(4 * _RIDE_SECONDS)  # it goes on only if another thread keeps updating

    def _send_overdue(self) -> None:
        """Send the updates that no draw took in time.

        This polls, since waking it for each update would cost the trainer a thread switch.
        """
        while True:
            with self._lock:
                early = self._due - time.monotonic()
                is_overdue = early <= 0 and bool(self._waiting)
                if early <= 0 and not is_overdue and not self._is_carried:
                    self._sender = None
                    break
            if not is_overdue:
                time.sleep(early if early > 0 else _RIDE_SECONDS)
                continue
            with self._travelling:
                try:
                    self._send_waiting()
                except Exception as error:
                    cause = error if isinstance(error, Error) else Error(repr(error))
                    detail = f"an earlier update_priorities(wait=False) failed: {cause.detail}"
                    self._failure = self._failure or type(cause)(detail, cause.status, cause.code)
        if not threading.main_thread().is_alive():  # there will be no next call, so have it printed
            self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            with self._lock:
                failure, self._failure = self._failure, None
            if failure is not None:
                raise failure

    def _take(self) -> Update | None:
        """Take all waiting updates as one. The caller must hold `_travelling`."""
        if not self._waiting:
            return None
        with self._lock:
            parts, self._waiting, self._waiting_ids = self._waiting, deque(), 0
            self._is_carried = True
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _put_back(self, update: Update) -> None:
        with self._lock:
            self._waiting.appendleft(update)
            self._waiting_ids += len(update["ids"])

    def _send_waiting(self) -> None:
        """The caller must hold `_travelling`."""
        if update := self._take():
            try:
                self._send(update)
            finally:
                self._is_carried = False

    def _send(self, update: Update) -> Updated:
        counts = self._transport.request_json(
            "POST",
            f"{self._route}/priorities",
            body=frame.Encoder({}, update),
            content_type=frame.MEDIA_TYPE,
            frequent=True,
            keys=Updated._fields,
        )
        return Updated(counts["applied"], counts["stale"])
