"""Assembling the ASGI application from the routers, the middleware and the API reference."""

import logging
import time
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from ..runtime.maintenance import Maintenance
from ..runtime.service import Service
from .connections import Connection
from .context import Context
from .middleware import Endpoint, Middleware
from .openapi import BODY_MODELS, REFUSALS
from .routes import batches, buffer_steps, buffers, datasets, downloads, health, rates, storage, transfers
from .routes.dashboard import add_dashboard

logger = logging.getLogger("replayserve")

# FastAPI would answer these in its own format. They are raised again, so that they become problem documents.
_ERRORS_FOR_MIDDLEWARE = HTTPException, RequestValidationError, Exception

# The busiest routes, which the middleware calls without going through FastAPI.
_DIRECT: dict[str, Endpoint] = {
    "/v1/datasets/{name}/sample": batches.sample,
    "/v1/datasets/{name}/windows": batches.windows,
    "/v1/buffers/{name}/steps": buffer_steps.add,
    "/v1/buffers/{name}/priorities": buffer_steps.update_priorities,
    "/v1/buffers/{name}/sample": batches.sample_buffer,
    "/v1/buffers/{name}/windows": batches.buffer_windows,
    "/v1/datasets/{name}/pace": rates.report_dataset_pace,
    "/v1/buffers/{name}/pace": rates.report_buffer_pace,
}


def create_app(service: Service) -> ASGIApp:
    context = Context(service)
    Connection.max_open = service.settings.max_connections

    async def watch_requests() -> None:
        context.metrics.catch_up()
        context.rates.upkeep(time.monotonic())
        if dropped := Connection.drop_stalled(service.settings.stall_seconds, context.admission.may_go_on):
            context.metrics.stalled.inc(dropped)
            logger.info("dropped %d connections that stalled", dropped)

    app = FastAPIOffline(
        title="replayserve",
        version=version("replayserve"),
        summary="Reinforcement-learning datasets and replay buffers, as minibatches over HTTP.",
        lifespan=Maintenance(service, watch_requests).running,
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],  # relative to the document, so that it works behind a path prefix
        redirect_slashes=False,
        responses=REFUSALS,
        exception_handlers=dict.fromkeys(_ERRORS_FOR_MIDDLEWARE, _leave_to_middleware),
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (health, datasets, batches, storage, transfers, downloads, buffers, buffer_steps, rates):
        app.include_router(module.router)
    add_dashboard(app)
    app.add_api_route("/docs", _reference, include_in_schema=False)
    _complete_openapi(app)
    return Middleware(app, context, _DIRECT)


async def _reference() -> Response:
    """Serve Swagger UI with relative URLs, since a proxy may put the server under an unknown prefix."""
    return get_swagger_ui_html(
        title="replayserve - Swagger UI",
        openapi_url="openapi.json",
        swagger_js_url="static-offline-docs/swagger-ui-bundle.js",
        swagger_css_url="static-offline-docs/swagger-ui.css",
        swagger_favicon_url="static-offline-docs/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},  # or the page would call swagger.io
    )


async def _leave_to_middleware(request: Request, error: Exception) -> Response:
    raise error


def _complete_openapi(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()  # FastAPI caches this, so it is completed only once
        components = document["components"]
        if "securitySchemes" not in components:
            models: list[Any] = [(model, "validation") for model in BODY_MODELS]
            _, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")
            components["schemas"] |= schemas["$defs"]
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}, {}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
