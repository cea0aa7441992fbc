"""The parts of a request that callers make: routes, JSON, queries and idempotency keys."""

import json
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from .. import errors
from ..frame import plain_value
from .address import Address
from .messages import LARGE_BODY_BYTES, Chunks, Request

_MAX_QUERY_BYTES = 4000

to_json = json.JSONEncoder(separators=(",", ":"), default=plain_value).encode


def route(kind: str, name: str) -> str:
    if not isinstance(name, str) or not name or "/" in name:
        raise errors.InvalidRequest(f"{name!r} is not a name; use letters, digits, '.', '_' and '-'")
    return f"/v1/{kind}/{quote(name, safe='', errors='replace')}"


def once() -> dict[str, str]:
    """The header that lets the server recognise the retry of a write."""
    return {"Idempotency-Key": uuid.uuid4().hex}


def make_request(
    method: str,
    server: Address,
    path: str,
    query: Mapping[str, Any] | None,
    headers: dict[str, str],
    body: bytes | Chunks,
) -> Request:
    """Adds to `headers` those that describe the body. A query that is too long for a URL becomes the body."""
    if query and (text := _query_text(query)):
        if method == "GET" and len(text) > _MAX_QUERY_BYTES:
            method, body, headers["X-HTTP-Method-Override"] = "POST", text.encode(), "GET"
        else:
            path += "?" + text
    size = len(body) if isinstance(body, bytes) else body.nbytes
    headers["Content-Length"] = str(size)
    if size >= LARGE_BODY_BYTES:
        headers["Expect"] = "100-continue"
    return Request(method, server.origin, server.path + path, headers, body, size)


def _query_text(query: Mapping[str, Any]) -> str:
    texts = {name: v if isinstance(v, str) else to_json(v) for name, v in query.items() if v is not None}
    return urlencode(texts, errors="replace")
