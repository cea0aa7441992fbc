"""OGBench: flat arrays with no rewards. `terminals` marks an episode's last row, not a termination."""

import numpy as np

from ._containers.input import Input
from ._containers.names import present, without
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_flags, require
from ._reading.common_names import roles_among
from ._reading.structure import Alignment, FileStructure, Format, Run

_KEYS = ("observations", "actions", "terminals")
_ALIGNMENT = Alignment(
    "no rewards; an episode's last row is its final observation", final_row=True, has_last_action=True
)


def _recognises(file: Input) -> bool:
    arrays = file.arrays
    if not all(key in arrays for key in _KEYS) or arrays["terminals"].column.width != 1:
        return False
    # With any of these, it is a log in which `terminals` does mark termination.
    others = roles_among(without(arrays, *_KEYS)) & {"rewards", "timeouts", "done", "next_observations"}
    return not others and arrays["observations"].length <= arrays["terminals"].length


def _read(file: Input, options: BaseOptions) -> FileStructure:
    arrays = file.arrays
    require(arrays, *_KEYS)
    length = common_length(present(arrays, *_KEYS))
    columns = present(arrays, "observations", "actions")
    ends = load_flags("terminals", arrays["terminals"])
    run = Run(columns, without(arrays, *_KEYS), np.zeros(length, bool), ends, truncated=ends)
    return FileStructure([run], _ALIGNMENT, may_hide_resets=True)


FORMAT = Format("ogbench", ("npz",), _recognises, _read)
