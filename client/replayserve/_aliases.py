"""Released module paths and names that have since moved. Programs import them, and pickles name them."""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# By package: released modules, and the modules that now have their names, followed by `Old=New` for each name
# that has changed. A `*` stands for the last part of the released path. A module that still exists names
# itself first, and then lists every name that it has lost.
ALIASES = {
    "replayserve": {
        "blocks nesting steps tensors": "._arrays.*",
        "extending private_server recipes sampler": "._*",
        "updates waiting": "._http.*",
        "adapters._streams": ".adapters._iterators Streams=IteratorCache open_stream=open_iterator",
        "connection": "._http.messages ._http.socket_connection Connection=SocketConnection",
        "fetch": "._sources.replies Fetcher=ReplySource",
        "files": "._http.uploads ._http.downloads .options replayserve_app.text",
        "images": "._arrays.columns",
        "link": "._http.compression",
        "mixing": "._iterators.mixing",
        "processes": "._private_server",
        "stream": "._iterators.iterator ._iterators.state",
        "transport": "._http.transport ._http.requests",
        "workers": "._iterators.threads Workers=FetchThreads",
    },
    "replayserve_app": {
        "api.batches api.dashboard api.datasets api.health api.transfers": ".api.routes.*",
        "api.buffers api.buffer_steps": ".api.routes.* .api.routes.buffer_steps .api.routes.batches",
        "api.chores": ".runtime.maintenance Chores=Maintenance",
        "api.gate": ".api.middleware Gate=Middleware",
        "api.metrics logs settings verification": ".runtime.*",
        "api.schemas": ".api.openapi",
        "api.service memory": ".runtime.service .api.context",
        "backends": "",
        "backends.base jit": "replayserve._gather.*",
        "backends.cpu": "replayserve._gather.numba_backend CpuBackend=NumbaBackend",
        "backends.cpu_kernels": "replayserve._gather.numba_kernels",
        "backends.torch": "replayserve._gather.torch_backend",
        "backends.placement demo sampling.cache store.imports store.sandbox transfers": ".datasets.*",
        "backends.ray backends.ray.workers": ".shards.placement",
        "backends.ray.actor backends.ray.backend backends.ray.capacity backends.ray.cluster": ".shards.*",
        "backends.ray.placement backends.ray.private backends.ray.routing backends.ray.shard": ".shards.*",
        "backends.ray.runs": ".shards.partitions Run=Partition cut_into_runs=partition",
        "buffers.draws": ".buffers.population",
        "buffers.live": ".buffers.shared LiveBuffer=SharedBuffer",
        "buffers.options": ".buffers.options Patience=WaitOptions",
        "buffers.ownership": ".buffers.ownership Claim=JournalLock",
        "buffers.shelf buffers.reservations": ".buffers.served Shelf=ServedBuffers",
        "buffers.streams": ".buffers.streams Streams=StreamTails Waiting=UnfinishedEpisodes",
        "cli.files cli.verify": ".cli.local",
        "datasets": ".datasets .datasets.served Datasets=ServedDatasets",
        "display pairs": ".text size=format_size table=format_table",
        "errors": "replayserve.errors .refusals Problem=Error",
        "formats.archives formats.hdf5 formats.images formats.npz": ".formats._containers.*",
        "formats.assemble formats.attributes formats.pieces": ".formats._reading.*",
        "formats.arrays": ".formats.opening",
        "formats.checks": ".formats._reading.checks .formats._containers.names",
        "formats.csv_table": ".formats._containers.csv_file",
        "formats.cutting": ".formats._reading.pieces .schema",
        "formats.files": ".formats._containers.input .formats._containers.folders is_litter=is_ignored",
        "formats.flat": ".formats._reading.flat flat_layout=flat_structure",
        "formats.timesteps": ".formats._reading.timesteps read_layout=read_structure",
        "formats.image_files": ".formats._containers.* Home=ImageLocation find_home=locate_images",
        "formats.layout": ".formats._reading.structure .formats._writing "
        "Layout=FileStructure Writer=Exporter",
        "formats.losses": ".formats._writing.losses",
        "formats.minari_arrow": ".formats.minari.arrow",
        "formats.minari_export": ".formats.minari.exporter WRITER=EXPORTER",
        "formats.minari_spaces": ".formats.minari.spaces",
        "formats.minerva_export": ".formats.minerva_csv.exporter WRITER=EXPORTER",
        "formats.pantheonrl_export": ".formats.pantheonrl.exporter WRITER=EXPORTER",
        "formats.rows": ".formats._containers.rows .formats._containers.names",
        "formats.writing": ".formats._writing.episodes",
        "frames": ".schema",
        "model": ".model Source=StoredEpisodes",
        "mounts": ".datasets.sources",
        "sampling.episodes": ".sampling.excerpts",
        "sampling.fields": ".sampling.fields .sampling.specs choose=choose whole_tuples=whole_tuples "
        "_transition_fields=built_in_arrays",
        "sampling.options": ".sampling.options Content=BatchContent",
        "sampling.orders": ".sampling.numbering",
        "sampling.render": ".sampling.plans",
        "sampling.table": ".sampling.table Table=EpisodeTable",
        "server": ".api.server",
        "store.checksums store.fingerprints": ".store.hashes",
        "store.conform": ".store.conforming",
        "store.writer": ".store.writing",
        "store.files": ".store.disk",
    },
}
_ENTRIES = {
    f"{package}.{old}": [
        package + word if word.startswith(".") else word
        for word in now.replace("*", old.split(".")[-1]).split()
    ]
    for package, table in ALIASES.items()
    for released, now in table.items()
    for old in released.split()
}


def _attribute(module: str, name: str) -> Any:
    """The `__getattr__` of a released module."""
    if f"{module}.{name}" in _ENTRIES:
        return import_module(f"{module}.{name}")
    words = _ENTRIES.get(module, [])
    renamed = dict(word.split("=") for word in words if "=" in word)
    if name in renamed or not (module in words or name.startswith("__")):
        for place in (vars(import_module(word)) for word in words if "=" not in word):
            if renamed.get(name, name) in place:
                return place[renamed.get(name, name)]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Importer:
    """A finder and a loader. It imports nothing until a released path is used."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _ENTRIES:
            return None
        if name not in _ENTRIES[name]:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if spec := PathFinder.find_spec(name, path):
            vars(spec.loader)["create_module"] = self.create_module
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = partial(_attribute, spec.name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """A module that has only moved is the same object under both paths, so that patching either works."""
        words = _ENTRIES[module.__name__]
        if len(words) == 1 and not any(other.startswith(f"{module.__name__}.") for other in _ENTRIES):
            sys.modules[module.__name__] = import_module(words[0])


def install() -> None:
    sys.meta_path.insert(0, _Importer())
    vars(sys.modules["replayserve"])["__getattr__"] = partial(_attribute, "replayserve")
