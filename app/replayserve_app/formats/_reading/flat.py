"""D4RL's rules for flat arrays, which files and the SDK's arrays both follow."""

from collections.abc import Mapping

import numpy as np

from replayserve.errors import InvalidRequest

from ...model import Warnings
from .._containers.names import branch, present
from .._containers.rows import Rows
from .base_options import BaseOptions
from .checks import check_successors, common_length, load_flags, require, unused_option, warn_at
from .structure import FILE_ROWS, FileStructure, Run, chosen_alignment

KEYS = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
OPTIONS = ("episode_ends", "max_episode_steps", "stored_reward_timing")


def flat_structure(
    arrays: Mapping[str, Rows], extras: dict[str, Rows], options: BaseOptions, row_numbering: str = FILE_ROWS
) -> FileStructure:
    """Describe arrays that have D4RL's names and a row per step, with all episodes laid end to end."""
    require(arrays, "terminals", nested="observations")
    observations, successors = branch(arrays, "observations"), branch(arrays, "next_observations")
    actions = present(arrays, "actions") or branch(arrays, "actions", "actions")
    columns = observations | actions | present(arrays, "rewards")
    flags = present(arrays, "terminals", "timeouts")
    length = common_length(columns | flags | branch(arrays, "next_observations", "next_observations"))
    check_successors(observations, successors, "next_observations")

    warnings = Warnings()
    has_timeouts = "timeouts" in arrays
    terminals = load_flags("terminals", arrays["terminals"])
    timeouts = load_flags("timeouts", arrays["timeouts"]) if has_timeouts else np.zeros(length, bool)
    if has_timeouts and options.max_episode_steps is not None:
        unused_option(warnings, "max_episode_steps", "the data has timeouts of its own")
    by_timeouts = options.episode_ends == "timeouts"
    if by_timeouts and not has_timeouts and options.max_episode_steps is None:
        raise InvalidRequest('has no timeouts for episode_ends="timeouts"; also set max_episode_steps')
    if not by_timeouts:
        remedy = 'episode_ends="timeouts"' + ("" if has_timeouts else " and max_episode_steps")
        message = (
            "Terminal flags come in runs, which makes episodes of one step. "
            f"If the episode goes on through them, as in AntMaze, set {remedy}."
        )
        repeats = np.flatnonzero(terminals[1:] & terminals[:-1] & ~timeouts[:-1]) + 1
        warn_at(warnings, "terminal_runs", message, repeats, row_numbering)

    ends = timeouts if by_timeouts else terminals | timeouts
    return FileStructure(
        [Run(columns, extras, terminals, ends, timeouts, successors, has_final=bool(successors))],
        chosen_alignment(options),
        warnings,
        row_numbering,
        split_at_jumps=True,
        time_limit=None if has_timeouts else options.max_episode_steps,
        keep_inner_terminals=by_timeouts,
    )
