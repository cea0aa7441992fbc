"""What every request passes through: an id, access, readiness, errors, metrics and the log."""

import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from replayserve.errors import InvalidRequest, Overloaded, Timeout

from ..refusals import InternalError
from .access import Access
from .bodies import read_body
from .context import Context
from .problems import as_problem, problem_response

logger = logging.getLogger("replayserve")

Endpoint = Callable[[str, Request], Awaitable[Response]]

_REQUEST_ID = re.compile(rb"[A-Za-z0-9._-]{1,64}")
_NAMED_ROUTE = re.compile(r"(/v1/\w+/)([^/]+)(/\w+)")
_METHODS = ("GET", "POST", "PUT", "DELETE", "HEAD")
_WRITES = ("PUT", "DELETE")
_MOST_QUERY_OPTIONS = 100  # FastAPI's parsing time is quadratic in their number
_FREQUENT = (
    "/healthz",
    "/readyz",
    "/metrics",
    "/v1/datasets",
    "/v1/datasets/{name}",
    "/v1/buffers",
    "/v1/buffers/{name}",
    "/v1/rates",
    "/v1/datasets/{name}/storage/bytes",
)


class Middleware:
    def __init__(self, app: ASGIApp, context: Context, direct: Mapping[str, Endpoint]):
        """`direct` maps POST routes of `app` to endpoints that are called without FastAPI.

        For those routes, FastAPI's routing would take longer than the endpoint itself.
        """
        self._app, self._context, self._direct = app, context, direct
        self._access = Access(context.service.settings)
        self._id_prefix, self._numbers = secrets.token_hex(4).encode(), itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, detail = time.perf_counter(), 0, ""
        headers = scope["header_map"] = dict(scope["headers"])
        scope["context"] = self._context
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _REQUEST_ID.fullmatch(request_id):
            request_id = b"%b-%d" % (self._id_prefix, next(self._numbers))

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            return send(message)

        try:
            await self._dispatch(scope, receive, send_with_id)
        except BaseException as error:
            refusal, id_text = as_problem(error), request_id.decode()
            if refusal is None:
                logger.exception("a request failed", extra={"request": {"request_id": id_text}})
                refusal = InternalError(f"the server failed; its log has the cause under {id_text}")
            _drop_tracebacks(refusal)
            _drop_tracebacks(error)
            detail = str(refusal)
            if isinstance(refusal, Timeout) and scope.get("is_waiting") and "has_arrived" in scope:
                scope["wait_ran_out"] = True
            if not status:
                await problem_response(refusal, id_text, error)(scope, receive, send_with_id)
        finally:
            self._context.admission.release(scope)
        self._record(scope, request_id, status, detail, time.perf_counter() - started)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, headers, path = self._context.service, scope["header_map"], scope["path"]
        method, is_api = scope["method"], path.startswith("/v1")
        # A view can be too long for a URL, so a GET may come as a POST whose body is its query.
        query_in_body = is_api and method == "POST" and headers.get(b"x-http-method-override") == b"GET"
        scope["may_write"] = self._access.check("GET" if query_in_body else method, path, headers)
        if not service.ready and is_api:
            raise Overloaded("the server is still loading its data; retry")
        if "is_over_max_connections" in scope and is_api:
            raise Overloaded(
                f"all of the server's max_connections, {service.settings.max_connections:,}, are busy; retry"
            )
        if query_in_body:
            query = await read_body(Request(scope, receive), "max_body_bytes")
            scope.update(method="GET", query_string=bytes(query))
        elif method == "POST" and (named := _NAMED_ROUTE.fullmatch(path)):
            route = f"{named[1]}{{name}}{named[3]}"
            if endpoint := self._direct.get(route):
                scope["direct_route"] = route
                # Waiting before the gather, not after it, lets a reply be sent while it is in the CPU cache.
                await self._context.pacer.wait()
                response = await endpoint(named[2], Request(scope, receive))
                return await response(scope, receive, send)
        if scope["query_string"].count(b"&") >= _MOST_QUERY_OPTIONS:
            raise InvalidRequest(f"the query has over {_MOST_QUERY_OPTIONS} options")
        await self._app(scope, receive, send)

    def _record(self, scope: Scope, request_id: bytes, status: int, detail: str, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = scope.get("direct_route") or getattr(scope.get("route"), "path", "other")
        self._context.metrics.count_request(method, route, status, seconds)
        if "batches" in scope:  # counted here, once the client has them
            self._context.metrics.count_batches(*scope["batches"])
        # Trainers, probes and the dashboard ask many times a second, and the SDK waits in short requests.
        routine = status < 400 and ("direct_route" in scope or (route in _FREQUENT and method not in _WRITES))
        routine |= "wait_ran_out" in scope
        level = logging.DEBUG if routine else logging.INFO
        if logger.isEnabledFor(level):
            path, milliseconds = scope["path"], round(seconds * 1000, 1)
            fields = {"request_id": request_id.decode(), "method": method, "path": path, "status": status}
            fields |= {"milliseconds": milliseconds, "client": (scope.get("client") or [None])[0]}
            line = f"{method} {path} {status} {milliseconds} ms {detail}"
            logger.log(level, "%s", line.rstrip(), extra={"request": fields})


def _drop_tracebacks(error: BaseException | None) -> None:
    """Free the arrays and mapped files that the tracebacks of `error` and its causes refer to.

    Tracebacks form reference cycles, which would otherwise last until the next garbage collection.
    """
    while error:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
