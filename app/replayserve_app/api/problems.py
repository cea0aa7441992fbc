"""The one place where exceptions become RFC 9457 problem documents."""

import asyncio
import json
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from replayserve.errors import Error, Overloaded, Timeout

from ..refusals import Abandoned, choices_behind, invalid, raise_if_disk_full, raise_if_out_of_descriptors

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}


def as_problem(error: BaseException) -> Error | None:
    """The `Error` that the client should be told of, or None if `error` is unexpected and so a bug."""
    if isinstance(error, Error):
        return error
    if isinstance(error, RequestValidationError):
        return invalid(error.errors())
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return Error(f"{error.detail}; the routes are listed at /docs", error.status_code, code)
    if isinstance(error, ClientDisconnect):
        return Abandoned()
    if isinstance(error, asyncio.CancelledError):
        return Overloaded("the server is shutting down; retry")
    if isinstance(error, MemoryError):
        return Overloaded("the server is out of memory; retry, or ask for less")
    try:
        raise_if_disk_full(error)
        raise_if_out_of_descriptors(error)
    except Error as refusal:
        return refusal
    return None


def problem_response(error: Error, request_id: str, cause: BaseException) -> Response:
    status = error.status or error.http_status
    document = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": error.code,
        "detail": str(error),
        "request_id": request_id,
    }
    if isinstance(error, Timeout) and error.setting:
        document["setting"] = error.setting
    if choices := choices_behind(error):
        document["choices"] = choices
    headers = {"x-content-type-options": "nosniff", **_HEADERS.get(status, {})}
    if isinstance(cause, HTTPException):
        headers |= cause.headers or {}
    return Response(json.dumps(document), status, headers, MEDIA_TYPE)
