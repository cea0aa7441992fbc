"""Prometheus metrics. Labels are route patterns, statuses and a bounded number of names."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import prometheus_client
import psutil
from prometheus_client import CollectorRegistry, Counter, Histogram, multiprocess
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from .service import Service

Gauges = dict[str, tuple[str, float]]  # maps a gauge's name to its help text and its value

_MAX_NAMES = 256  # further datasets and buffers are counted together, as "(other)"
_CPU_SECONDS = "process_cpu_seconds"
_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, service: Service, request_gauges: Callable[[], Gauges]):
        self._service, self._request_gauges = service, request_gauges
        prometheus_client.disable_created_metrics()
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"replayserve_{name}", meaning, labels, registry=registry)

        self.stalled = counter("stalled_connections", "Connections dropped because they made no progress")
        requests = counter("requests", "Requests answered", "method", "route", "status")
        name, meaning = "replayserve_request_seconds", "Time until a reply was sent"
        seconds = Histogram(name, meaning, ["route"], buckets=_SECONDS, registry=registry)
        # Looking up a metric by its labels costs more than updating it, so the look-ups are cached.
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._traffic = (
            counter("batches", "Batches served", "kind", "name"),
            counter("sent_bytes", "Bytes of batches served, before compression", "kind", "name"),
        )
        self._by_name: dict[tuple[str, str], list[Counter]] = {}
        # These are counted elsewhere, but must be counters here to be summed over workers.
        self._totals = {
            Counter(_CPU_SECONDS, "User and system CPU time", registry=registry): 0.0,
            counter("cache_hits", "Derived tables found"): 0.0,
            counter("cache_misses", "Derived tables built"): 0.0,
        }
        self._catching_up = threading.Lock()

    def catch_up(self) -> None:
        """Bring the counters of CPU time and of cache hits and misses up to date."""
        cache = self._service.datasets.cache if self._service.ready else None
        with self._catching_up:
            totals = time.process_time(), cache.hits if cache else 0, cache.misses if cache else 0
            for counter, total in zip(self._totals, totals, strict=True):
                counter.inc(total - self._totals[counter])
                self._totals[counter] = total

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._seconds(route).observe(seconds)

    def count_batches(self, kind: str, name: str, batches: int, nbytes: int) -> None:
        labels = kind, name if (kind, name) in self._by_name or len(self._by_name) < _MAX_NAMES else "(other)"
        if labels not in self._by_name:
            self._by_name[labels] = [counter.labels(*labels) for counter in self._traffic]
        self._by_name[labels][0].inc(batches)
        self._by_name[labels][1].inc(nbytes)

    def exposition(self) -> bytes:
        """The text of /metrics. Counters are summed over all workers, and gauges are this worker's own."""
        self.catch_up()
        counted: Any = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            counted = multiprocess.MultiProcessCollector(None)
        scraped: Any = self
        return prometheus_client.generate_latest(counted) + prometheus_client.generate_latest(scraped)

    def collect(self) -> Iterator[Metric]:
        """The metrics that are read at each scrape instead of being counted."""
        service, memory = self._service, psutil.Process().memory_info()
        process = prometheus_client.ProcessCollector(registry=None).collect()
        yield from (family for family in process if family.name != _CPU_SECONDS)
        gauges = {
            "memory_bytes": ("Resident memory, less mapped files", memory.rss - getattr(memory, "shared", 0)),
            **self._request_gauges(),
            "ready": ("1 while /readyz gives 200", not service.trouble()),
        }
        if service.ready:
            datasets = service.datasets
            gauges |= {
                "cache_bytes": ("Bytes of derived tables", datasets.cache.nbytes),
                "cache_limit_bytes": ("The cache_bytes setting", datasets.cache.max_bytes),
                "datasets": ("Datasets served", len(datasets.catalog.names())),
                **datasets.placement.gauges(),
            }
            yield from self._buffer_metrics()
        yield from (GaugeMetricFamily(f"replayserve_{name}", *gauge) for name, gauge in gauges.items())

    def _buffer_metrics(self) -> Iterator[Metric]:
        size = GaugeMetricFamily("replayserve_buffer_steps", "Steps in a buffer", labels=["name"])
        capacity = GaugeMetricFamily(
            "replayserve_buffer_capacity_steps", "A buffer's capacity", labels=["name"]
        )
        added = CounterMetricFamily(
            "replayserve_buffer_added_steps", "Steps ever added to a buffer", labels=["name"]
        )
        for name, shared in sorted(self._service.buffers.by_name.copy().items())[:_MAX_NAMES]:
            size.add_metric([name], shared.buffer.size)
            capacity.add_metric([name], shared.buffer.settings.capacity)
            added.add_metric([name], shared.buffer.next_id)
        yield from (size, capacity, added)
