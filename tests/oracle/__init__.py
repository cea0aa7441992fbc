"""Batches the slow, obvious way: lists of steps and plain loops, sharing no code with the server."""

from .batches import anchored, rows_across, transition, window, window_starts, windows_across
from .comparing import assert_close, assert_same
from .episodes import Episode, as_arrays, datasets, map_dict, stack
from .goals import all_transitions, assert_goals, goal_chances, surprise
from .views import summary, viewed

__all__ = [
    "Episode",
    "all_transitions",
    "anchored",
    "as_arrays",
    "assert_close",
    "assert_goals",
    "assert_same",
    "datasets",
    "goal_chances",
    "map_dict",
    "rows_across",
    "stack",
    "summary",
    "surprise",
    "transition",
    "viewed",
    "window",
    "window_starts",
    "windows_across",
]
