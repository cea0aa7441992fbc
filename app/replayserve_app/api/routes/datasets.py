"""What datasets there are, and their statistics and episodes."""

import threading
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field, TypeAdapter, ValidationError

from replayserve.errors import InvalidRequest

from ...sampling import excerpts, listing
from ...sampling.recipe import Recipe
from ...sampling.views import View
from ...stopping import run_until
from ..context import context_of, service_of
from ..openapi import FRAME, DatasetInfo, DatasetList, EpisodeList, Name, ViewQuery
from ..replies import MIN_SAVING, FrameReply, frame_reply, json_reply

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])

_BYTES_PER_ENTRY = 512
_NAMES: TypeAdapter[list[str]] = TypeAdapter(Annotated[list[str], Field(fail_fast=True)])


class PageQuery(ViewQuery):
    offset: int = Field(0, ge=0, le=2**62)
    limit: int = Field(1000, ge=0, le=2**62)
    sort: listing.EpisodeSort | None = Field(None, description="Ascending, or descending with `-`.")
    around: int | None = Field(
        None,
        ge=0,
        le=2**62,
        description="An episode's number in the whole dataset. If the view has that episode, the page is the "
        "one that holds it, whatever the `offset`. The reply then says the page's `offset`.",
    )


class StatisticsQuery(ViewQuery):
    columns: str | None = Field(
        None,
        description="Only these columns or branches, with commas between them.",
        examples=["actions,rewards"],
    )

    def names(self) -> tuple[str, ...] | None:
        if self.columns is None:
            return None
        return tuple(name.strip() for name in self.columns.split(",") if name)


class StepsQuery(ViewQuery):
    start: int = Field(0, ge=0, le=2**62)
    stop: int | None = Field(None, ge=0, le=2**62)
    fields: str | None = Field(
        None, description="Names with commas between them.", examples=["actions,rewards"]
    )
    field_list: str | None = Field(
        None, description="More names, as a JSON list. These may have commas, or spaces at their ends."
    )
    min_saving: float = Field(
        MIN_SAVING,
        ge=0,
        le=1,
        description="The share of a large reply that compression must save to be used.",
    )

    def names(self) -> list[str]:
        names = [name.strip() for name in self.fields.split(",")] if self.fields else []
        try:
            return names + _NAMES.validate_json(self.field_list or "[]")
        except ValidationError:
            raise InvalidRequest('field_list must be a JSON list of names, such as ["actions"]') from None


async def view_of(request: Request, name: str, pin: str | None, recipe: Recipe | None) -> View:
    """Get a view from the cache, or build it in a thread.

    A build that has begun is finished even if its client leaves. Otherwise a view that takes longer than the
    client's timeout could never be built, however often the client retried.
    """
    service, queues = service_of(request), context_of(request).queues
    if view := service.datasets.peek_view(name, pin, recipe):
        return view
    pool = service.threads.views if recipe else service.threads.lookups
    subject = "view", name, pin, recipe and recipe.key()
    return await queues.run_in_turn(request, subject, pool, lambda: service.datasets.view(name, pin, recipe))


async def queried_view(request: Request, name: str, query: ViewQuery) -> View:
    return await view_of(request, name, query.fingerprint, query.recipe())


@router.get("", response_model=DatasetList)
async def list_datasets(request: Request) -> Response:
    service = service_of(request)
    return json_reply(await service.look_up(service.datasets.listing))


@router.get("/{name}", response_model=DatasetInfo)
async def get_dataset(name: Name, query: Annotated[ViewQuery, Query()], request: Request) -> Response:
    service = service_of(request)
    if query.view:
        await queried_view(request, name, query)  # builds it in the pool for views, which `info` would not
    return json_reply(await service.look_up(service.datasets.info, name, query.fingerprint, query.recipe()))


@router.get("/{name}/stats")
async def statistics(name: Name, query: Annotated[StatisticsQuery, Query()], request: Request) -> Response:
    """`mean`, `std`, `min`, `max`, `q01` and `q99` of `return`, `length`, `reward`, `action`, `observation`
    and the other `columns`, and histograms.
    """
    service, queues = service_of(request), context_of(request).queues
    view, columns, stop = await queried_view(request, name, query), query.names(), threading.Event()
    if known := service.datasets.peek_statistics(view, columns):
        return json_reply(known)
    pool = service.threads.statistics
    work = partial(run_until, stop, lambda: service.datasets.statistics(view, columns))
    try:
        return json_reply(await queues.run_in_turn(request, ("statistics", view.key, columns), pool, work))
    finally:
        stop.set()


@router.get("/{name}/episodes", response_model=EpisodeList)
async def list_episodes(name: Name, query: Annotated[PageQuery, Query()], request: Request) -> Response:
    service, view = service_of(request), await queried_view(request, name, query)
    total = len(view.table.spans)
    size = min(query.limit, total if query.around is not None else max(total - query.offset, 0))
    context_of(request).admission.admit(request, size * _BYTES_PER_ENTRY, size)

    def reply() -> Response:
        order = service.datasets.episode_order(view, query.sort) if query.sort else None
        return json_reply(listing.page_of(view, order, query.offset, query.limit, query.around))

    return await service.look_up(reply)


@router.get("/{name}/episodes/{index}", response_class=Response, responses=FRAME)
async def get_episode(
    name: Name,
    index: Annotated[int, Path(examples=[0])],
    query: Annotated[StepsQuery, Query()],
    request: Request,
) -> FrameReply:
    """Each column's rows in its stored dtype, and `final_observation`. `last_action` is sent on request."""
    return await _send_excerpt(request, name, query, index)


@router.get("/{name}/steps", response_class=Response, responses=FRAME)
async def get_steps(name: Name, query: Annotated[StepsQuery, Query()], request: Request) -> FrameReply:
    """Each column's rows for a range of steps, counted through all episodes."""
    return await _send_excerpt(request, name, query, None)


async def _send_excerpt(request: Request, name: str, query: StepsQuery, episode: int | None) -> FrameReply:
    view = await queried_view(request, name, query)
    excerpt = excerpts.Excerpt(view, episode, query.start, query.stop, query.names())
    context_of(request).admission.admit(request, excerpt.nbytes, len(excerpt.steps))
    return await frame_reply(request, excerpt.render, excerpt.nbytes, min_saving=query.min_saving)
