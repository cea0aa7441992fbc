"""What the routes of one server share, and how a route finds it."""

import os

from starlette.requests import Request

from ..runtime.metrics import Gauges, Metrics
from ..runtime.rates import Rates
from ..runtime.service import Service
from .admission import Admission
from .jobs import Jobs
from .pacing import Pacer
from .queues import Queues


class Context:
    """The service, and the limits and queues that requests pass on their way to it."""

    def __init__(self, service: Service):
        self.service = service
        self.admission = Admission(service.settings)
        self.queues = Queues(self.admission)
        self.jobs = Jobs(service.settings.max_jobs, self.admission, self.queues)
        self.pacer = Pacer()
        self.metrics = Metrics(service, self._gauges)
        has_workers = service.settings.workers > 1
        self.rates = Rates(os.environ.get("PROMETHEUS_MULTIPROC_DIR") if has_workers else None)

    def _gauges(self) -> Gauges:
        admission = self.admission
        return {
            "in_flight_bytes": ("Bytes held by requests that make progress", admission.running.nbytes),
            "in_flight_limit_bytes": ("The reply_budget_bytes setting", admission.running.max_bytes),
            "waiting_bytes": ("Bytes held by requests that wait or stall", admission.waiting.nbytes),
            "scratch_bytes": ("Disk space held by uploads, copies and exports", admission.scratch.nbytes),
            "jobs": ("Uploads, copies and exports being processed", self.jobs.running),
        }


def context_of(request: Request) -> Context:
    return request.scope["context"]


def service_of(request: Request) -> Service:
    return request.scope["context"].service
