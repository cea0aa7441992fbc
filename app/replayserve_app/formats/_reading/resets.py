"""Finds resets that no flag marks, in data that has no next observations to show them.

The sign is a change from one row to the next that dwarfs those of all other steps, in numbers that otherwise
move smoothly. It misses a reset to a nearby state, and is only ever used to warn.
"""

import numpy as np

from ...model import Array

_MIN_STEPS = 30
_MAX_VALUES = 1 << 19  # The usual changes are measured on a sample of this size.
_USUAL = 0.9  # This quantile of a dimension's changes is its usual one, so up to a tenth may be resets.
_TIMES_USUAL = 8
_TIMES_NEIGHBOURS = 4


def suspected_resets(observations: Array, ends: Array) -> Array:
    """The rows after which `observations`, of shape (rows, dimensions), seem to be reset.

    `ends` flags the rows after which a reset is known. The last row has no following one to compare with.
    """
    is_inner = ~ends[:-1]
    if is_inner.sum() < _MIN_STEPS:
        return np.empty(0, np.intp)
    with np.errstate(invalid="ignore", over="ignore"):
        changes = np.nan_to_num(
            np.abs(np.diff(observations.astype(np.float32, copy=False), axis=0)), posinf=0
        )
    changes[~is_inner] = 0
    sample = changes[is_inner][:: max(1, changes.size // _MAX_VALUES)]
    typical, usual = np.quantile(sample, [0.25, _USUAL], axis=0)
    is_smooth = typical > 0  # Goals, contacts and switches rest for most steps, and then jump of themselves.
    if not is_smooth.any():
        return np.empty(0, np.intp)
    changes = changes[:, is_smooth]
    is_large = changes > _TIMES_USUAL * usual[is_smooth]
    rows = np.flatnonzero(is_large.any(axis=1))
    # A fast motion takes several steps, and a collision or an angle that wraps shows in few dimensions.
    around = np.maximum(
        changes[np.maximum(rows - 1, 0)] * (rows > 0)[:, None],
        changes[np.minimum(rows + 1, len(changes) - 1)] * (rows < len(changes) - 1)[:, None],
    )
    jumped = (is_large[rows] & (changes[rows] > _TIMES_NEIGHBOURS * around)).sum(axis=1)
    return rows[jumped >= max(min(2, is_smooth.sum()), is_smooth.sum() / 8)]
