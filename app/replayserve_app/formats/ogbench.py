"""OGBench: flat arrays with no rewards. `terminals` marks a trajectory's last row and is no termination."""

import numpy as np

from ..model import Warnings
from ._containers.input import Input
from ._containers.names import without
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_flags, require
from ._reading.structure import Alignment, FileStructure, Format, Run

_KEYS = ("observations", "actions", "terminals")
_ALIGNMENT = Alignment(
    "no rewards; an episode's last row is its final observation", True, has_last_action=True
)


def _recognises(file: Input) -> bool:
    # With any of these, the file is in D4RL's layout, where terminals mean what they say.
    others = ("rewards", "timeouts", "next_observations")
    return all(key in file.arrays for key in _KEYS) and not any(key in file.arrays for key in others)


def _read(file: Input, options: BaseOptions) -> FileStructure:
    arrays = file.arrays
    require(arrays, *_KEYS)
    length = common_length({key: arrays[key] for key in _KEYS})
    columns = {key: arrays[key] for key in ("observations", "actions")}
    ends = load_flags("terminals", arrays["terminals"])
    return FileStructure(
        [Run(columns, without(arrays, *_KEYS), np.zeros(length, bool), ends, ends)], _ALIGNMENT, Warnings()
    )


FORMAT = Format("ogbench", ("npz",), _recognises, _read)
