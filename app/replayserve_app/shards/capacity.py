"""What a shard reserves, and whether a cluster could ever grant it. Ray itself would wait for ever."""

from collections.abc import Mapping, Sequence

from replayserve.errors import InvalidRequest, TooLarge

from ..runtime.settings import Settings
from ..text import format_size
from .partitions import Partition

Resources = Mapping[str, float]  # by Ray's names

# A shard reserves almost no CPU, but enough to keep it off nodes that were started with --num-cpus=0.
_CPUS = 0.001


def demands(partition: Partition, device: str, settings: Settings) -> Resources:
    if device == "cuda":
        return {"CPU": _CPUS, "GPU": settings.shard_gpus}
    return {"CPU": _CPUS, "memory": partition.nbytes}


def check_capacity(
    name: str, wanted: Sequence[Resources], held: Sequence[Resources], nodes: Sequence[Resources]
) -> None:
    """Raise unless the nodes can fit what dataset `name`'s shards want, besides what other shards hold."""
    resource = "GPU" if "GPU" in wanted[0] else "memory"
    rooms = [node.get(resource, 0) for node in nodes if node.get("CPU")]
    if not rooms:
        raise InvalidRequest(
            "no node of the Ray cluster has CPUs, so none can hold shards; add a worker node"
        )
    sizes, taken = [shard[resource] for shard in wanted], sum(shard[resource] for shard in held)
    margin = 1 + 1e-9  # shares of a GPU are rounded
    if (
        max(sizes) <= max(rooms) * margin
        and sum(room * margin // min(sizes) for room in rooms) >= len(sizes)
        and taken + sum(sizes) <= sum(rooms) * margin
    ):
        return
    if resource == "GPU":
        raise TooLarge(
            f"{name} does not fit on the Ray cluster's {sum(rooms):g} GPUs: its {len(sizes)} shards take "
            f"{sizes[0]:g} each, and other datasets {taken:g}; add GPUs, lower shard_gpus, "
            "or use --device cpu"
        )
    raise TooLarge(
        f"{name} does not fit in the Ray cluster's memory: its {len(sizes)} shards take up to "
        f"{format_size(int(max(sizes)))} each, and other datasets {format_size(int(taken))}, while "
        f"{len(rooms)} nodes offer {format_size(int(sum(rooms)))}, at most {format_size(int(max(rooms)))} "
        "on one; add nodes, or raise --shards"
    )
