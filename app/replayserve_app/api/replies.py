"""Replies that carry a frame or JSON."""

import re
from collections.abc import Callable
from typing import Any

import zstandard
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from replayserve import frame

from ..runtime.threads import CORES
from .bodies import header
from .context import context_of

# Below this much work, a hop to a thread and back costs more than the work itself.
_QUICK_BYTES, _QUICK_ROWS = 512 << 10, 8192
# With two cores or fewer, that also holds for a few megabytes, because a thread can only take turns with the
# event loop or the client. So the loop does those too, as long as few requests are in flight to be held up.
_HAS_NO_SPARE_CORE = CORES <= 2
_IDLE_BYTES, _SCALE_WHEN_IDLE = 32 << 20, 10

_SAMPLES, _SAMPLE_BYTES = 15, 8 << 10
MIN_SAVING = 0.15  # the share of a reply that compression must save to be worth its time

_WRITE_BUFFER_BYTES = 64 << 10  # what a transport holds before it makes a sender wait
_ACCEPTS_ZSTD = re.compile(rb"\bzstd\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_FRAME_TYPE = b"content-type", frame.MEDIA_TYPE.encode()


class FrameReply(Response):
    media_type = frame.MEDIA_TYPE

    def __init__(self, content: Any, *, compress: bool = False, min_saving: float = MIN_SAVING):
        """`content` is bytes or a uint8 array, which is sent without a copy."""
        self.status_code, self.background = 200, None
        self.body = memoryview(content)
        self.nbytes = len(self.body)
        self.raw_headers = [_FRAME_TYPE]
        if compress and _shrinks(self.body, min_saving):
            self.body = zstandard.compress(self.body, 1)
            self.raw_headers += [(b"content-encoding", b"zstd"), (b"vary", b"accept-encoding")]
        self.raw_headers.append((b"content-length", b"%d" % len(self.body)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["join_head_and_body"]()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        may_linger = len(self.body) > _WRITE_BUFFER_BYTES
        await send({"type": "http.response.body", "body": self.body, "more_body": may_linger})
        if may_linger:  # this send waits for the client to read, so the reply stays in the budget until then
            await send({"type": "http.response.body"})
        if self.background:
            await self.background()


def _shrinks(body: memoryview, min_saving: float) -> bool:
    """Whether compressing would pay, judged by evenly spaced samples. Noisy frames barely shrink."""
    starts = range(0, len(body), max(_SAMPLE_BYTES, len(body) // _SAMPLES))
    if len(starts) < _SAMPLES:  # it is so small that the trial would cost as much as the work
        return True
    samples = b"".join(body[start : start + _SAMPLE_BYTES] for start in starts)
    return len(zstandard.compress(samples, 1)) <= len(samples) * (1 - min_saving)


def is_quick(request: Request, nbytes: int, rows: float) -> bool:
    """Whether work of this size is better done on the event loop than in a thread."""
    is_idle = _HAS_NO_SPARE_CORE and context_of(request).admission.running.nbytes < _IDLE_BYTES
    scale = _SCALE_WHEN_IDLE if is_idle else 1
    return nbytes <= _QUICK_BYTES * scale and rows <= _QUICK_ROWS * scale


async def frame_reply(
    request: Request,
    render: Callable[[], Any],
    nbytes: int,
    *,
    quick: bool = False,
    min_saving: float = MIN_SAVING,
) -> FrameReply:
    """Reply with the frame that `render` makes. Its size, about `nbytes`, must have been admitted.

    If `quick`, a frame that needs no compression is made on the event loop instead of in a thread.
    """
    context, accepted = context_of(request), header(request, b"accept-encoding")
    compress = bool(accepted and _ACCEPTS_ZSTD.search(accepted))
    if compress:
        context.admission.running.reserve(request.scope, nbytes)
    elif quick:
        return FrameReply(render())
    reply = await context.service.gather(
        lambda: FrameReply(render(), compress=compress, min_saving=min_saving)
    )
    # Encoded rows and compression make a reply smaller than was admitted, and others can use the difference.
    budget, spare = context.admission.running, nbytes * (1 + compress) - len(reply.body)
    if 0 < spare <= budget.held(request.scope):
        budget.resize(request.scope, budget.held(request.scope) - spare)
    await context.pacer.wait()  # threads may finish many replies in one turn
    return reply


def json_reply(content: Any, status: int = 200) -> Response:
    """`content` may be JSON already, as bytes."""
    body = content if isinstance(content, bytes) else to_json(content, inf_nan_mode="null")
    return Response(body, status, {"x-content-type-options": "nosniff"}, "application/json")
