"""DrQ-v2 and ExORL: an .npz file per episode."""

from ._containers.input import Input
from ._containers.names import without
from ._reading import timesteps
from ._reading.checks import common_length, require
from ._reading.structure import Format, Run

_KEYS = ("observation", "action", "discount")


def _is_episode(file: Input) -> bool:
    return file.container == "npz" and all(key in file.arrays for key in _KEYS)


def _run(file: Input) -> Run:
    arrays = file.arrays
    require(arrays, *_KEYS)
    length = common_length({key: arrays[key] for key in (*_KEYS, "reward") if key in arrays})
    terminals = timesteps.zero_discounts(arrays, length)
    terminals[:1] = False
    columns = timesteps.main_columns(arrays, {"observations": arrays["observation"]})
    extras = without(arrays, "observation", "action", "reward")
    return Run.episode(columns, extras, terminals, truncated=not terminals[-1:].any())


FORMAT = Format(
    "drq",
    ("npz", "folder"),
    lambda file: timesteps.recognises(file, _is_episode),
    lambda file, options: timesteps.read_structure(file, _run),
    implied={"stored_reward_timing": "arrival"},
)
