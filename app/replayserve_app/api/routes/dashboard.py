"""The dashboard: static files that use the same API as any other client."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from ...formats import WRITERS, ReaderOptions
from ...store.catalog import NAME_PATTERN
from ..context import service_of
from ..replies import json_reply

_STATIC = Path(__file__).parents[2] / "static"

# Names and metadata come from strangers' files. Even if a page mistook one for markup, nothing would run.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # otherwise an upgrade would leave browsers with old and new modules mixed
}

router = APIRouter(include_in_schema=False)


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> Response:
    return FileResponse(_STATIC / "index.html", headers=_HEADERS)


@router.get("/dashboard.json")
async def capabilities(request: Request) -> Response:
    """What the page builds its forms from. It needs no token, so it must name no data."""
    settings = service_of(request).settings
    return json_reply(
        {
            "version": request.app.version,
            "needs_token": settings.has_tokens,
            "read_only": settings.read_only,
            "name_pattern": NAME_PATTERN,
            "export_formats": list(WRITERS),
            "reader_options": ReaderOptions.model_json_schema()["properties"],
        }
    )


def add_dashboard(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/static", _Assets(directory=_STATIC))
