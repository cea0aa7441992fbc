"""The rates that the dashboard shows, and the reports by which trainers tell theirs."""

import time
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, model_validator

from replayserve._meter import Run

from ...runtime.rates import Flow
from ...sampling.recipe import Strict
from ..bodies import read_json
from ..context import context_of, service_of
from ..openapi import Name, body
from ..replies import json_reply

router = APIRouter(prefix="/v1", tags=["rates"])


class Rate(BaseModel):
    kind: Literal["dataset", "buffer"]
    name: str = Field(examples=["pendulum"])
    batches: float = Field(description="Batches that trainers use.")
    bytes: float = Field(description="Bytes of batches, plans and mirrors that are sent, after compression.")
    added: float = Field(description="Steps that are added to a buffer.")


class RateList(BaseModel):
    rates: list[Rate]


class PaceReport(Strict):
    """Times are in seconds from now, so the past is negative."""

    trainer: str = Field(min_length=1, max_length=64, description="Replaces the last report with this id.")
    batches: float = Field(ge=0, le=1e12, description="Batches used per second.")
    bytes: float = Field(0, ge=0, le=1e15, description="The bytes that they took to send, per second.")
    start: float = Field(-3, ge=-1e9, le=0, description="Since when the trainer has had this pace.")
    end: float = Field(0, ge=-1e9, le=0, description="When it last used a batch.")
    until: float = Field(3, ge=-1e9, description="How long the pace may be taken to last; 3 at most count.")

    @model_validator(mode="after")
    def _check_order(self) -> "PaceReport":
        if self.start > self.end:
            raise ValueError(f"start is {self.start}, and must not be after end, {self.end}")
        return self


_REPORT_BODY = body(PaceReport, steady={"trainer": "gpu-7-rank-0", "batches": 50, "bytes": 2200000})


@router.get("/rates", response_model=RateList)
async def list_rates(request: Request) -> Response:
    """Per second, over the last few seconds. Idle datasets and buffers are left out."""
    return json_reply({"rates": context_of(request).rates.listing(time.monotonic())})


@router.post("/datasets/{name}/pace", openapi_extra=_REPORT_BODY)
async def report_dataset_pace(name: Name, request: Request) -> Response:
    """A trainer that fetches ahead sends this every second, and `X-Pace-Reported` with its draws."""
    service, report = service_of(request), await read_json(request, PaceReport)
    catalog = service.datasets.catalog
    if not catalog.peek(name):
        await service.look_up(catalog.get, name)  # this raises if there is none
    return _note(request, "dataset", catalog.listed_name(name), report)


@router.post("/buffers/{name}/pace", openapi_extra=_REPORT_BODY)
async def report_buffer_pace(name: Name, request: Request) -> Response:
    """The same as for a dataset."""
    report = await read_json(request, PaceReport)
    await service_of(request).buffer(name)  # this raises if there is none
    return _note(request, "buffer", name, report)


def _note(request: Request, kind: str, name: str, report: PaceReport) -> Response:
    run = Run(report.start, report.end, report.until, report.batches, report.bytes)
    context_of(request).rates.report(Flow(kind, name, "batches", report.trainer), time.monotonic(), run)
    return json_reply({})
