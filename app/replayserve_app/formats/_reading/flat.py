"""D4RL's rules for flat arrays, which files and the SDK's arrays both follow."""

from collections.abc import Mapping

import numpy as np

from replayserve.errors import InvalidRequest

from ...model import Array, Warnings
from .._containers.names import branch, present
from .._containers.rows import Rows
from .._containers.selection import NO_ROW, taken
from .autoreset import Followers, Steps
from .base_options import BaseOptions
from .checks import check_successors, common_length, load_flags, require, unused_option, warn_at
from .structure import FILE_ROWS, FileStructure, FinalRows, Run, chosen_alignment

KEYS = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
OPTIONS = ("episode_ends", "max_episode_steps", "stored_reward_timing", "autoreset")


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
    ends = timeouts if by_timeouts else terminals | timeouts
    run = Run(columns, extras, terminals, ends, timeouts, successors, has_final=bool(successors))
    steps = Steps(observations, successors, columns.get("rewards"), ends, None, row_numbering)
    order = np.arange(length)
    breaks = order == length - 1
    if options.autoreset:
        run = _without_reset_rows(run, *steps.reset_rows(order, breaks, (terminals, timeouts), warnings))
    elif not chosen_alignment(options).final_row:
        steps.warn_of_doubts(Followers.find(order, breaks, ends), warnings)
    if not by_timeouts:
        warn_of_terminal_runs(run, has_timeouts, row_numbering, warnings)
    return FileStructure(
        [run],
        chosen_alignment(options),
        warnings,
        row_numbering,
        split_at_jumps=bool(successors) or not options.autoreset,
        may_hide_resets=True,
        time_limit=None if has_timeouts else options.max_episode_steps,
        keep_inner_terminals=by_timeouts,
    )


def _without_reset_rows(run: Run, followers: Followers, dropped: Array) -> Run:
    """Where there are no next observations, a dropped row's observation is the final one before it."""
    kept = np.delete(np.arange(run.length), dropped)

    def at(arrays: dict[str, Rows], indices: Array) -> dict[str, Rows]:
        fitting = {
            name: rows for name, rows in arrays.items() if rows.length == run.length and not rows.is_pickle
        }
        unfit = {name: Rows.of(np.empty(0)) for name, rows in arrays.items() if rows.length == len(kept)}
        return arrays | unfit | {name: taken(rows, indices, None) for name, rows in fitting.items()}

    flags = run.terminals[kept], run.ends[kept], run.truncated[kept]
    rest = Run(
        at(run.columns, kept), at(run.extras, kept), *flags, at(run.successors, kept), True, row_numbers=kept
    )
    rest.final_rows = FinalRows(followers.rows, np.searchsorted(kept, followers.ended))
    if not run.successors:
        rest.has_final = np.isin(kept, followers.ended)
        rest.successors = at(branch(run.columns, "observations"), np.where(rest.has_final, kept + 1, NO_ROW))
    return rest


def warn_of_terminal_runs(run: Run, has_timeouts: bool, row_numbering: str, warnings: Warnings) -> None:
    remedy = 'episode_ends="timeouts"' + ("" if has_timeouts else " and max_episode_steps")
    message = (
        "Terminal flags come in runs, which makes episodes of one step. "
        f"If the episode goes on through them, as in AntMaze, set {remedy}."
    )
    repeats = np.flatnonzero(run.terminals[1:] & run.terminals[:-1] & ~run.truncated[:-1]) + 1
    numbers = repeats if run.row_numbers is None else run.row_numbers[repeats]
    warn_at(warnings, "terminal_runs", message, numbers, row_numbering)
