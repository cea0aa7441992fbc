"""Lists every format. A format's module defines `FORMAT`, and also `EXPORTER` if it can be written."""

from importlib import import_module

from ._containers.input import Input
from ._reading.structure import Format
from ._writing import Exporter

# Formats are tried in this order. A name here is that of the module, and equals its `FORMAT.name`.
_NAMES = (
    # These come first, because `vd4rl` and `drq` refuse a folder whose files are in no known container.
    "rlds",
    "zarr",
    "dopamine",
    "dreamer_v3",  # Its chunks also have the keys of `vd4rl`, whose actions are one row later.
    "imitation",
    "rllib",
    "torchrl",
    "d3rlpy_v2",
    "tianshou",
    "lerobot",
    "minari",
    "robomimic",
    "maniskill",
    "aloha",
    "d3rlpy_legacy",
    "sb_expert",
    "vd4rl",
    "drq",
    "ogbench",
    "minerva_csv",
    "pantheonrl",
    "d4rl",  # It follows the formats above, because several of them have its four main keys too.
    "logs",  # It takes whatever has common names, so it is the last.
)

_MODULES = {name: import_module(f"{__package__}.{name}") for name in _NAMES}

FORMATS: dict[str, Format] = {name: module.FORMAT for name, module in _MODULES.items()}
WRITERS: dict[str, Exporter] = {
    name: module.EXPORTER for name, module in sorted(_MODULES.items()) if hasattr(module, "EXPORTER")
}


def recognise(file: Input) -> Format | None:
    return stated_format(file) or next((each for each in candidates(file) if each.recognises(file)), None)


def stated_format(file: Input) -> Format | None:
    """A d4rl export states its format, because one of its columns may be named like another format's key."""
    stated = file.hdf5.attrs.get("replayserve_format") if file.container == "hdf5" else None
    format = FORMATS.get(stated) if isinstance(stated, str) else None
    return format if format and "hdf5" in format.containers else None


def candidates(file: Input) -> list[Format]:
    """The formats that can come in the container of `file`."""
    return [format for format in FORMATS.values() if file.container in format.containers]
