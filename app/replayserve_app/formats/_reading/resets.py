"""Finds resets that no flag marks, in data that has no next observations to show them.

The sign is a change from one row to the next that dwarfs those of all other steps, in numbers that otherwise
move smoothly. It misses a reset to a nearby state, and is only ever used to warn.
"""

import numpy as np

from ...model import Array

_MIN_STEPS = 12
_SAMPLE_ROWS = 2048  # The usual changes are measured on a sample of this size.
_USUAL = 0.9  # This quantile of a dimension's changes is its usual one, so up to a tenth may be resets.
# A jump is this many times the usual change, in a share of the dimensions or else in any.
_LARGE, _SHARE, _HUGE = 6, 1 / 6, 30
_TIMES_NEIGHBOURS = 4
_STEADY = 50
_MAX_LAG = 64
_NEARER = 2.5


def suspected_resets(observations: Array, ends: Array) -> Array:
    """The rows after which `observations`, of shape (rows, dimensions), seem to be reset.

    `ends` flags the rows after which a reset is known. The last row has no following one to compare with.
    """
    inner = np.flatnonzero(~ends[:-1])
    if len(inner) < _MIN_STEPS:
        return inner[:0]
    with np.errstate(invalid="ignore", over="ignore"):
        changes = np.diff(observations.astype(np.float32, copy=False), axis=0)
        np.abs(changes, out=changes)
        sample = np.nan_to_num(changes[inner[:: max(1, len(inner) // _SAMPLE_ROWS)]])
        least, usual = np.quantile(sample, [0.25, _USUAL], axis=0)
        # Goals, contacts and objects rest for many steps, and then jump by themselves.
        is_moving = least > 0
        is_steady = is_moving & (least * _STEADY >= usual)
        usual = np.where(is_moving, usual, np.inf).astype(np.float32)
        rows = np.unique(np.flatnonzero(changes > _LARGE * usual) // changes.shape[1])
        rows = rows[~ends[rows]]

        def beside(offset: int) -> Array:
            places = np.clip(rows + offset, 0, len(changes) - 1)
            return changes[places] * ((places != rows) & ~ends[places])[:, None]

        # A fast motion takes several steps. An angle that wraps, or a quaternion that flips, has not moved.
        sizes = changes[rows]
        is_sudden = (sizes > _TIMES_NEIGHBOURS * np.maximum(beside(-1), beside(1))) & np.isfinite(sizes)
        is_flip = np.abs(observations[rows] + observations[rows + 1]) < 3 * usual
        is_wrap = (np.abs(sizes - 2 * np.pi) < 3 * usual) | (np.abs(sizes - 360) < 3 * usual)
        times = np.where(is_sudden & ~is_flip & ~is_wrap, sizes / usual, 0)
    # A collision shows in the speeds of a few joints.
    is_large = times > _LARGE
    is_widespread = is_large[:, is_steady].sum(axis=1) >= max(2, _SHARE * is_steady.sum())
    is_general = is_large.sum(axis=1) >= max(2, 0.6 * is_moving.sum())
    return rows[is_widespread | is_general | (times[:, is_steady] > _HUGE).any(axis=1)]


def interleaved_count(observations: Array) -> int | None:
    """How many environments seem to take turns in these rows, if each is far more like a later one."""
    values = np.nan_to_num(observations[:_SAMPLE_ROWS, :64].astype(np.float32), posinf=0, neginf=0)
    lags = range(1, min(_MAX_LAG, len(values) // 16) + 1)
    if len(lags) < 2:
        return None
    distances = np.array([np.median(np.abs(values[lag:] - values[:-lag]), axis=0) for lag in lags])
    moving = distances[:, distances[0] > 0]
    if not moving.size:
        return None
    shares = moving / moving[0]
    # What merely repeats, as a cycle of states does, has no distance. A controller that swings to and fro
    # repeats only its speeds, while its positions move on.
    gains = np.where((shares > 0) & (shares <= 1), shares, np.inf)
    means = np.exp(np.log(gains).mean(axis=1))
    nearest = int(np.argmin(means))
    return nearest + 1 if means[nearest] < means[:nearest].min(initial=1) / _NEARER else None
