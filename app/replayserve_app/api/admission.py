"""Limits on the memory and disk space that requests hold, while they run and while they wait.

Only requests that make progress count against `reply_budget_bytes`. The memory of a request that waits or
stalls is *set aside*: it counts against `max_waiting_bytes` instead, so that it cannot keep others from being
served.
"""

import asyncio
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.types import Scope

from replayserve.errors import Overloaded, TooLarge

from ..runtime.settings import Settings
from .budget import Budget

_BYTES_PER_PLANNED_ROW = 64
# Between two checks, a transfer must move more than this share of the memory that it holds, and more than
# this many bytes. Otherwise it counts as stalled.
_LEAST_PROGRESS, _LEAST_BYTES = 1 / 64, 1024


class Admission:
    def __init__(self, settings: Settings):
        self._settings = settings
        self.running = Budget("reply_budget_bytes", settings.reply_budget_bytes)
        self.waiting = Budget("max_waiting_bytes", settings.max_waiting_bytes)
        scratch_bytes = settings.max_scratch_bytes
        self.scratch = Budget("max_scratch_bytes", scratch_bytes or 0, is_soft=scratch_bytes is None)

    def check_size(self, nbytes: int, planned_rows: int) -> None:
        settings = self._settings
        if nbytes > settings.max_reply_bytes:
            raise TooLarge(
                f"the reply would have {nbytes:,} bytes, and the server's max_reply_bytes is "
                f"{settings.max_reply_bytes:,}; ask for a smaller batch_size, or fewer batches, "
                "steps or fields"
            )
        if planned_rows > settings.max_planned_rows:
            raise TooLarge(
                f"the request visits {planned_rows:,} rows, and the server's max_planned_rows is "
                f"{settings.max_planned_rows:,}; ask for a smaller batch_size, or fewer batches or steps"
            )

    def admit(self, request: Request, nbytes: int, planned_rows: int) -> None:
        """Reserve memory for a reply, or refuse it if it is over a limit. Call this before allocating."""
        self.check_size(nbytes, 0)
        self.admit_plan(request, nbytes, planned_rows)

    def admit_plan(self, request: Request, nbytes: int, planned_rows: int) -> None:
        """Like `admit`, for a plan, whose limit is on its rows alone."""
        self.check_size(0, planned_rows)
        request.scope["is_waiting"] = False
        self.running.reserve(request.scope, nbytes + planned_rows * _BYTES_PER_PLANNED_ROW)

    def set_aside(self, scope: Scope) -> bool:
        """Move a request's bytes to the waiting budget. If they do not fit, return False and leave them."""
        with suppress(TooLarge, Overloaded):
            if held := self.running.held(scope):
                self.waiting.reserve(scope, held)
                self.running.release(scope)
            return True
        return False

    def start_waiting(self, request: Request) -> asyncio.Future[Any]:
        """Set a request aside and return its `departure`. Its body must have been read already."""
        if not self.set_aside(request.scope):
            raise self.no_room_to_wait()
        request.scope["is_waiting"] = True
        return departure(request)

    def no_room_to_wait(self) -> Overloaded:
        return Overloaded(
            "this request had to wait, and there was no room for its body in the server's max_waiting_bytes, "
            f"{self.waiting.max_bytes:,}; retry"
        )

    def may_go_on(self, scope: Scope, moved_bytes: int) -> bool:
        """Decide whether a client that is sending a body or reading a reply may keep its connection.

        This is called every few seconds, with the bytes that were moved since the previous call.
        """
        if not moved_bytes and self.scratch.is_short and self.scratch.held(scope):
            return False
        scope["is_waiting"] = moved_bytes <= max(self.running.held(scope) * _LEAST_PROGRESS, _LEAST_BYTES)
        if not scope["is_waiting"]:
            return True
        # A client on a very slow link would never finish if it were dropped, so it stays while there is room.
        is_harmless = self.running.nbytes < self.running.max_bytes / 2 and not self.running.is_short
        return self.set_aside(scope) or (moved_bytes > 0 and is_harmless)

    def release(self, scope: Scope) -> None:
        """Free all that a request holds, once it is over."""
        self.running.release(scope)
        self.waiting.release(scope)
        self.scratch.release(scope)
        if "departure" in scope:
            scope.pop("departure").cancel()


def departure(request: Request) -> asyncio.Future[Any]:
    """A future that is done once the client has left. Any unread part of the body is discarded."""

    async def listen() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    if "departure" not in request.scope:
        request.scope["departure"] = asyncio.ensure_future(listen())
    return request.scope["departure"]
