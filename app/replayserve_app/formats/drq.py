"""DrQ-v2 and ExORL: an .npz file per episode."""

from ._containers.input import Input
from ._containers.names import present, without
from ._reading import timesteps
from ._reading.checks import common_length, require
from ._reading.structure import Run

_KEYS = ("observation", "action", "discount")


def _is_episode(file: Input) -> bool:
    is_named_so = file.container == "npz" and all(key in file.arrays for key in _KEYS)
    return is_named_so and not timesteps.is_a_log(file.arrays, (), is_marked=True)


def _run(file: Input) -> Run:
    arrays = file.arrays
    require(arrays, *_KEYS)
    length = common_length(present(arrays, *_KEYS, "reward"))
    terminals = timesteps.zero_discounts(arrays, length)
    terminals[:1] = False
    columns = timesteps.main_columns(arrays, {"observations": arrays["observation"]})
    extras = without(arrays, "observation", "action", "reward")
    return Run.episode(columns, extras, terminals, truncated=not terminals[-1:].any())


FORMAT = timesteps.make_format("drq", ("npz", "folder"), _is_episode, _run)
