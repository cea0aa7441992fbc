"""Probes of the server and of a token, and metrics."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from replayserve.errors import Overloaded

from ..context import context_of, service_of

router = APIRouter(tags=["health"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "alive"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
async def ready(request: Request) -> dict[str, str]:
    """200 once data is loaded and kernels are compiled, and while every shard is up."""
    if trouble := service_of(request).trouble():
        raise Overloaded(trouble)
    return {"status": "ready"}


@router.get("/v1/access")
async def access(request: Request) -> dict[str, bool]:
    """Whether this token may write to this server."""
    return {"may_write": request.scope["may_write"] and not service_of(request).settings.read_only}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    return Response(context_of(request).metrics.exposition(), media_type=CONTENT_TYPE_LATEST)
