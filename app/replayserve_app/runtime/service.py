"""What one server process holds: its datasets, its buffers, and the threads that work on them."""

import asyncio
import gc
import logging
from collections.abc import Mapping
from pathlib import Path

from replayserve._gather.jit import compile_kernels
from replayserve.errors import NotFound

from ..buffers.durable import DurableBuffer
from ..buffers.served import ServedBuffers
from ..buffers.shared import SharedBuffer
from ..datasets.cache import DerivedCache
from ..datasets.placement import LocalPlacement, Placement
from ..datasets.served import ServedDatasets
from ..store.catalog import Catalog
from .memory import keep_freed_memory
from .settings import Settings
from .threads import Threads

logger = logging.getLogger("replayserve")


class Service:
    datasets: ServedDatasets
    buffers: ServedBuffers

    def __init__(self, settings: Settings, parent: int | None = None):
        """`parent` is the process that this worker must not outlive."""
        self.settings = settings
        self.ready = False
        self.parent = parent
        self.threads = Threads()
        self.gather, self.look_up = self.threads.gathering.run, self.threads.lookups.run
        self._opening_buffer = asyncio.Lock()

    def load(self, imported: Mapping[str, Path], aliases: Mapping[str, str] | None = None) -> None:
        settings = self.settings
        read_only = settings.read_only or bool(settings.ray)
        catalog = Catalog(
            settings.data_dir,
            imported,
            read_only=read_only,
            max_columns=settings.max_columns,
            aliases=aliases,
        )
        local = LocalPlacement("cpu" if settings.ray else settings.device)
        placement: Placement = local
        if settings.ray:
            from ..shards.placement import RayPlacement

            placement = RayPlacement(settings)
        compile_kernels()
        self.datasets = ServedDatasets(catalog, placement, DerivedCache(settings.cache_bytes))
        self.datasets.listing()  # this places every dataset on its device
        self.buffers = ServedBuffers(settings, local)
        placement.starting = local.starting = False
        keep_freed_memory()
        gc.freeze()  # or each full collection would stop the event loop to walk all of numba's objects
        self.ready = True

    def trouble(self) -> str | None:
        """Why the server is not ready to serve every dataset, or None if it is."""
        return self.datasets.placement.trouble() if self.ready else "the server is still loading its data"

    async def buffer(self, name: str) -> SharedBuffer:
        if shared := self.buffers.by_name.get(name):
            return shared
        # A restore takes long, so other requests wait for it on this lock, where they hold no thread.
        async with self._opening_buffer:
            return await self.look_up(self.buffers.open, name)

    def close(self) -> None:
        """Stop the threads, and close the buffers and back ends. Call this once no request is running."""
        self.threads.close()
        if self.ready:
            self.buffers.close()
        if hasattr(self, "datasets"):
            self.datasets.placement.close()

    async def upkeep(self, shared: SharedBuffer, *, only_if_needed: bool = False) -> None:
        """Save and sync a durable buffer.

        A failure is only logged, since it loses nothing: the steps are in the journal, and the next upkeep
        tries again.
        """
        buffer = shared.buffer

        def start() -> "asyncio.Future[None] | None":
            if isinstance(buffer, DurableBuffer) and (buffer.needs_upkeep or not only_if_needed):
                return self.gather(buffer.upkeep)
            return None

        try:
            await shared.save(start)
        except NotFound:
            pass
        except Exception as error:
            logger.error("buffer %s could not be synced: %s", shared.name, error)
