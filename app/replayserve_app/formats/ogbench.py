"""OGBench: flat arrays with no rewards. `terminals` marks an episode's last row, not a termination."""

import numpy as np

from ._containers.input import Input
from ._containers.names import present, without
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_flags, require
from ._reading.structure import Alignment, FileStructure, Format, Run

_KEYS = ("observations", "actions", "terminals")
_ALIGNMENT = Alignment(
    "no rewards; an episode's last row is its final observation", final_row=True, has_last_action=True
)


def _recognises(file: Input) -> bool:
    # With any of these, the file is D4RL's, where `terminals` does mark termination.
    others = ("rewards", "timeouts", "next_observations")
    return all(key in file.arrays for key in _KEYS) and not any(key in file.arrays for key in others)


def _read(file: Input, options: BaseOptions) -> FileStructure:
    arrays = file.arrays
    require(arrays, *_KEYS)
    length = common_length(present(arrays, *_KEYS))
    columns = present(arrays, "observations", "actions")
    ends = load_flags("terminals", arrays["terminals"])
    run = Run(columns, without(arrays, *_KEYS), np.zeros(length, bool), ends, truncated=ends)
    return FileStructure([run], _ALIGNMENT)


FORMAT = Format("ogbench", ("npz",), _recognises, _read)
