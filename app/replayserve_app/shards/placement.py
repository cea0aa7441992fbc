"""Places each dataset on shards and watches their health, also on behalf of a server's workers.

Modules that import Ray are imported late, because `Cluster` must first set the variables that Ray reads on
import.
"""

import logging
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from replayserve.errors import Error, InvalidRequest, Overloaded, TooLarge

from ..refusals import InternalError
from ..runtime.settings import Settings
from ..store.catalog import Catalog
from ..store.generation import Generation
from .capacity import check_capacity, demands
from .cluster import Cluster
from .partitions import partition

if TYPE_CHECKING:
    from .backend import RayBackend
    from .shard import Shard

logger = logging.getLogger("replayserve")

_WATCH_SECONDS = 0.5
_SCHEDULE_SECONDS = 60


class RayPlacement:
    def __init__(self, settings: Settings):
        assert settings.ray
        if settings.device.startswith("cuda:"):
            raise InvalidRequest(
                f"--device {settings.device}: Ray chooses each shard's GPU; use --device cuda"
            )
        # During start-up, a dataset that cannot be sharded is an error. One that appears later was stored
        # by another server, and must not stop this server from serving the rest.
        self.starting = True
        self._settings = settings
        # Rows leave a node through its RAM, so a GPU is taken only on request.
        self._device = "cpu" if settings.device == "auto" else settings.device
        self._backends: dict[int, RayBackend] = {}
        # This includes released back ends, for as long as a request still reads from them.
        self._watched: weakref.WeakSet[RayBackend] = weakref.WeakSet()
        self._been_up: weakref.WeakSet[RayBackend] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._cluster = Cluster(settings.ray)
        self.address = self._cluster.address
        from . import backend  # noqa: F401  (its kernel is compiled with the others)

        self._watcher = threading.Thread(target=self._watch, name="watch-shards", daemon=True)
        self._watcher.start()

    def place(self, name: str, generation: Generation) -> "RayBackend":
        from .backend import RayBackend

        backend = self._backends.get(generation.key)
        if backend is None:
            backend = RayBackend(self._shards_of(name, generation))
            with self._lock:
                self._watched.add(backend)
            if self.starting:
                self._wait_until_up(backend)
            self._backends[generation.key] = backend
        backend.follow(generation.columns)
        return backend

    def release(self, generation: Generation) -> None:
        """Stop using a dataset's shards. Their actors end themselves once no server uses them."""
        self._backends.pop(generation.key, None)

    def trouble(self) -> str | None:
        """Describe a shard that is down, if any. Datasets whose shards were never all up are ignored."""
        served = [backend for backend in self._backends.copy().values() if backend in self._been_up]
        return next(filter(None, (shard.trouble() for backend in served for shard in backend.shards)), None)

    def gauges(self) -> dict[str, tuple[str, float]]:
        shards = self._shards()
        up = [shard for shard in shards if not shard.trouble()]
        up_bytes = sum(shard.partition.nbytes for shard in up)
        return {
            "shards": ("Shards of all datasets", len(shards)),
            "shards_up": ("Shards that can answer", len(up)),
            "shard_bytes": ("Bytes held by the shards that can answer", up_bytes),
            "shard_losses": ("Times that these shards were lost", sum(shard.losses for shard in shards)),
        }

    def close(self) -> None:
        self._closed.set()
        self._watcher.join(4 * _WATCH_SECONDS)
        self._cluster.leave()

    def _shards(self) -> list["Shard"]:
        return [shard for backend in self._backends.copy().values() for shard in backend.shards]

    def _shards_of(self, name: str, generation: Generation) -> list["Shard"]:
        from .shard import Shard

        settings, commit, nodes = self._settings, generation.latest, self._cluster.nodes()
        if self.starting and settings.shards and settings.shards > commit.episodes:
            raise InvalidRequest(
                f"--shards is {settings.shards}, but {name} has only {commit.episodes} episodes, and a shard "
                "holds whole ones; ask for fewer shards"
            )
        count = min(settings.shards or sum("CPU" in node for node in nodes) or 1, commit.episodes)
        parts = partition(generation, commit.episodes, count)
        if self.starting:
            wanted = [demands(part, self._device, settings) for part in parts]
            check_capacity(name, wanted, [shard.demands for shard in self._shards()], nodes)
        content = f"{generation.id}, {commit.fingerprint}"
        return [
            Shard(f"shard {number} of {count} of {name}", content, part, self._device, settings)
            for number, part in enumerate(parts, 1)
        ]

    def _wait_until_up(self, backend: "RayBackend") -> None:
        """Wait until every shard has loaded. Only the wait for a node has a time limit."""
        deadline = time.monotonic() + _SCHEDULE_SECONDS
        try:
            while backend not in self._been_up:
                if self._closed.wait(0.05):
                    raise Overloaded("the server is shutting down")
                for shard in backend.shards:
                    if shard.report and shard.report.failure:
                        raise InternalError(str(shard.trouble()))
                    if shard.report is None and time.monotonic() > deadline:
                        raise TooLarge(
                            f"{shard.label} does not fit on any Ray node: none had {dict(shard.demands)} "
                            f"free within {_SCHEDULE_SECONDS} s; `ray status` shows what is reserved"
                        )
        except Error:
            if not self._closed.is_set():
                self._remove(backend)
            raise

    def _remove(self, backend: "RayBackend") -> None:
        """Kill the actors that this server made, since one that still waits for a node cannot end itself."""
        with self._lock:
            self._watched.discard(backend)
        for shard in backend.shards:
            shard.remove_if_made_here()

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                self._refresh()
            except Exception as error:  # the cluster's head may be away; shards then show as silent
                logger.warning("cannot ask Ray about the shards: %r", error)
            self._closed.wait(0.05 if self.starting else _WATCH_SECONDS)

    def _refresh(self) -> None:
        from .shard import refresh

        with self._lock:
            backends = list(self._watched)
        refresh([shard for backend in backends for shard in backend.shards], _WATCH_SECONDS)
        for backend in backends:
            if not any(shard.trouble() for shard in backend.shards):
                self._been_up.add(backend)


@contextmanager
def shards_for_workers(settings: Settings, imported: Mapping[str, Path]) -> Iterator[Settings]:
    """Start the shards before the workers, and yield the settings with which the workers find them.

    This way, bad input stops the server once instead of each worker in turn, and all workers share one
    private Ray.
    """
    with closing(RayPlacement(settings)) as placement:
        _start_shards(placement, Catalog(settings.data_dir, imported, read_only=True))
        yield settings.model_copy(update={"ray": placement.address})


def _start_shards(placement: RayPlacement, catalog: Catalog) -> None:
    generations = catalog.readable()  # the workers warn of a damaged dataset
    for name, generation in generations.items():
        placement.place(name, generation)
    placement.starting = False
    # The workers keep them from now on. This process would not notice when one is deleted.
    for generation in generations.values():
        placement.release(generation)
