"""Reading request bodies, within the limits on their size and on stalls."""

import asyncio
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from replayserve import frame
from replayserve.errors import FrameError, InvalidRequest, Timeout, TooLarge

from ..refusals import invalid
from ..schema import decode_frame
from .context import context_of, service_of

Model = TypeVar("Model", bound=BaseModel)

_SMALL_BYTES = 64 << 10
_MOST_ERRORS = 2000


def header(request: Request, name: bytes) -> bytes:
    return request.scope["header_map"].get(name, b"")


def is_frame(request: Request) -> bool:
    return header(request, b"content-type").startswith(frame.MEDIA_TYPE.encode())


def idempotency_key(request: Request) -> str | None:
    key = header(request, b"idempotency-key").decode("latin-1")
    if len(key) > 128:
        raise InvalidRequest(f"the Idempotency-Key has {len(key)} characters; use at most 128")
    return key or None


def parse(model: type[Model], text: str | bytes | bytearray) -> Model:
    try:
        return model.model_validate_json(text or "{}")
    except ValidationError as error:
        if error.error_count() > _MOST_ERRORS:  # listing them would block the event loop
            raise InvalidRequest(f"the body has {error.error_count():,} bad or unknown options") from None
        raise invalid(error.errors()) from None


def parse_meta(model: type[Model], meta: dict[str, Any]) -> Model:
    """Parse the options in a frame's `meta` by the same rules as a JSON body."""
    try:
        text = to_json({key: value for key, value in meta.items() if key not in ("version", "tuples")})
    except ValueError as error:
        raise InvalidRequest(f"a frame's meta may hold only what JSON can: {error}") from None
    return parse(model, text)


async def read_body(request: Request, limit: str) -> bytes | bytearray:
    """Read a body no larger than the setting named `limit`. Only bytes that have arrived use the budget."""
    declared = _check_size(request, limit, int(header(request, b"content-length") or 0))
    budget = context_of(request).admission.running
    if declared > _SMALL_BYTES:
        budget.check(request.scope, declared)
    message = await _receive(request)
    body, counted = bytearray(message["body"]) if message["more_body"] else message["body"], 0
    while True:
        if _check_size(request, limit, len(body)) > _SMALL_BYTES:
            budget.reserve(request.scope, len(body) - counted)
            counted = len(body)
        if not message["more_body"]:
            return body
        message = await _receive(request)
        body += message["body"]


async def read_json(request: Request, model: type[Model]) -> Model:
    return parse(model, await read_body(request, "max_body_bytes"))


async def parse_frame(request: Request, body: bytes | bytearray) -> tuple[frame.Frame, list[str]]:
    """Call `decode_frame`, in a thread if the frame's header is large enough to hold up the event loop."""
    service = service_of(request)
    try:
        return decode_frame(body, service.settings, _SMALL_BYTES)
    except FrameError:
        if len(body) <= _SMALL_BYTES:
            raise
    return await service.gather(decode_frame, body, service.settings)


async def read_frame(request: Request) -> frame.Frame:
    return (await parse_frame(request, await read_body(request, "max_add_bytes")))[0]


def check_upload_size(request: Request, nbytes: int) -> None:
    context_of(request).admission.scratch.check(
        request.scope, _check_size(request, "max_upload_bytes", nbytes)
    )


async def save_upload(request: Request, path: Path) -> None:
    check_upload_size(request, int(header(request, b"content-length") or 0))
    scratch = context_of(request).admission.scratch
    total, more = 0, True
    with path.open("wb") as file:
        while more:
            message = await _receive(request)
            total, more = total + len(message["body"]), message["more_body"]
            scratch.resize(request.scope, _check_size(request, "max_upload_bytes", total))
            await asyncio.to_thread(file.write, message["body"])


def _check_size(request: Request, limit: str, nbytes: int) -> int:
    most = getattr(service_of(request).settings, limit)
    if nbytes > most:
        raise TooLarge(
            f"the body has at least {nbytes:,} bytes, and the server's {limit} is {most:,}; send less at once"
        )
    return nbytes


async def _receive(request: Request) -> Message:
    message = await (request.receive() if "has_arrived" in request.scope else _receive_in_time(request))
    if message["type"] != "http.request":
        raise ClientDisconnect
    return message


async def _receive_in_time(request: Request) -> Message:
    # This uses a timer, because `wait_for` would cost every request a task.
    seconds, task = service_of(request).settings.stall_seconds, asyncio.current_task()
    assert task is not None
    stalled = False

    def interrupt() -> None:
        nonlocal stalled
        stalled = True
        task.cancel()

    timer = task.get_loop().call_later(seconds, interrupt)
    try:
        return await request.receive()
    except asyncio.CancelledError:
        if stalled:
            raise Timeout(f"no more of the body came for {seconds:g} s, the server's stall_seconds") from None
        raise
    finally:
        timer.cancel()
