"""Describes a log as one run of rows, in which its episodes lie end to end."""

from collections.abc import Mapping, Sequence

import numpy as np

from replayserve.errors import BadFile, InvalidRequest

from ....model import Warnings
from ..._containers.input import Input
from ..._containers.names import listed
from ..._containers.table import Table
from .. import flat as d4rl_rules
from ..attributes import nested
from ..autoreset import Steps
from ..base_options import BaseOptions
from ..checks import (
    LATE_REWARDS_SUSPECTED,
    check_successors,
    common_length,
    looks_late,
    refuse_pickle,
    unused_option,
)
from ..common_names import roles_among
from ..structure import SAME_ROW, Alignment, FileStructure
from . import flags as flag_columns
from .axes import Flat, flatten
from .cutting import Cut, Cutter
from .flags import Flags
from .mapping import END_ROLES, FLAG_ROLES, STEP_ROLES, Chosen, as_option, choose_columns, left_out_of_vector
from .members import joined, with_successors
from .selecting import RunBuilder, is_single_value

OPTIONS = (*d4rl_rules.OPTIONS, "columns", "layout")

_ID_ROLES = ("episode", "environment")


def logged_structure(
    file: Input, table: Table, options: BaseOptions, known: Mapping[str, Sequence[str]] | None = None
) -> FileStructure:
    """Read a table of steps.

    `known` has names, groups or globs for roles of `common_names`, which a format uses in place of the common
    names. An empty list says that the format has nothing in that role. The option `columns` overrides both.
    """
    warnings = Warnings()
    chosen = choose_columns(table, options, known or {})
    _check_kinds(table, chosen)
    chosen = flag_columns.with_further_flags(table, chosen)
    flat = flatten(table, chosen, options, file, warnings)
    _check_lengths(flat, chosen)
    observations, successors = with_successors(
        chosen["observations"], chosen.get("next_observations", []), flat.table
    )
    actions, rewards = (joined(role, chosen.get(role, []), flat.table) for role in ("actions", "rewards"))
    flags = flag_columns.load(flat, chosen, warnings)

    steps, numbering = None, flat.table.row_numbering
    if common_length(observations) == flat.length:
        check_successors(observations, successors, chosen.get("next_observations", [""])[0])
        steps = Steps(
            observations, successors, rewards.get("rewards"), flags.ends, flat.table.row_numbers, numbering
        )
    elif options.autoreset:
        raise InvalidRequest("has one more observation than steps, so the option autoreset does not apply")
    cut = Cutter(flat, chosen, flags, options, warnings).cut(steps)
    if not len(cut.rows):
        raise BadFile("has no steps: each of its rows is padding, or has only an observation")

    builder = RunBuilder(file, flat, cut, common_length(observations), chosen)
    run = builder.run(observations, successors, actions | rewards, warnings)
    run.mapping = as_option(chosen, table.names)
    structure = FileStructure(
        [run],
        _alignment(cut.late),
        warnings,
        numbering,
        split_at_jumps=bool(successors) and not cut.late,
        may_hide_resets=True,
        keep_inner_terminals=options.episode_ends == "timeouts",
        untyped=table.untyped or any(name in table.blanks for name in chosen.get("actions", ())),
        attributes=nested({name: each for name, each in table.arrays.items() if is_single_value(each)}),
    )
    _apply_time_limit(structure, flags, options, is_given="terminals" in (options.columns or {}))
    if "observations" not in (options.columns or {}) and (left_out := left_out_of_vector(table, chosen)):
        warnings.add(
            "observations_left_out",
            f"Some columns are named like observations, but were kept apart from them: {listed(left_out)}. "
            "To include them, list all the 'observations' in the option columns.",
        )
    _warn_of_doubts(structure, cut, flags, options, chosen)
    return structure


def _check_kinds(table: Table, chosen: Chosen) -> None:
    """Refuse what a role cannot use. A group of observations may have members that are not numbers."""
    for role in ("observations", *STEP_ROLES):
        for name in chosen.get(role, ()):
            is_member = role.endswith("observations") and "/" in name and len(chosen[role]) > 1
            if is_member and name in table.arrays and name not in table.not_numbers:
                continue
            table.require_numbers(name)
            refuse_pickle(name, table.arrays[name])
            if not table.arrays[name].is_numeric or not (table.arrays[name].shape or role in END_ROLES):
                what = f"{table.arrays[name].dtype}{list(table.arrays[name].shape)}"
                raise BadFile(f"needs numbers for each step in {name!r:.100}, but that is {what}")


def _check_lengths(flat: Flat, chosen: Chosen) -> None:
    table = flat.table
    for name in (name for role in ("observations", *STEP_ROLES, *_ID_ROLES) for name in chosen.get(role, ())):
        table.require_usable(name)
        if name in table.lengths:
            lengths = table.lengths[name]
            odd = int(np.argmax(lengths != np.median(lengths)))
            raise BadFile(
                f"has a list of {lengths[odd]} values in row {table.row_number(odd)}, column {name!r:.100}, "
                "unlike the lists in other rows"
            )
    names = (name for role in (*STEP_ROLES[1:], *_ID_ROLES, STEP_ROLES[0]) for name in chosen.get(role, ()))
    if per_step := {name: table.arrays[name] for name in names if name in table.arrays}:
        common_length(per_step)
    if not flat.length:
        raise BadFile("has no steps")


def _alignment(late: frozenset[str]) -> Alignment:
    if not late:
        return SAME_ROW
    words = f"{' and '.join(sorted(late))} are one row late; an episode's last row is its final observation"
    return Alignment(words, final_row=True, late=late)


def _apply_time_limit(
    structure: FileStructure, flags: Flags, options: BaseOptions, *, is_given: bool
) -> None:
    if options.max_episode_steps is not None and flags.tells_timeouts:
        unused_option(structure.warnings, "max_episode_steps", "the data has timeouts of its own")
    elif options.max_episode_steps is not None:
        # A flag of any other name, such as `over`, says no more than `done` does.
        flag = structure.runs[0].mapping.get("terminals")
        structure.terminals_mark_limits = isinstance(flag, str) and roles_among([flag]) != {"terminals"}
        structure.time_limit = options.max_episode_steps
    elif flags.is_bare_done and flags.terminals.any() and not is_given:
        structure.warnings.add(
            "done_as_terminal",
            f"The flag {structure.runs[0].mapping['terminals']!r:.100} does not say why an episode ended, "
            "so each such end was taken as terminal. If some are time limits, set max_episode_steps.",
        )


def _warn_of_doubts(
    structure: FileStructure, cut: Cut, flags: Flags, options: BaseOptions, chosen: Chosen
) -> None:
    (run,), warnings = structure.runs, structure.warnings
    has_other_marks = "next_observations" in chosen or options.max_episode_steps is not None
    if not cut.is_marked and not has_other_marks:
        warnings.add(
            "missing_flags",
            "Nothing marks where episodes end, so a whole file is one episode. If it has several, give "
            "'terminals' or 'episode' in the option columns, or set max_episode_steps.",
        )
    elif (
        chosen.keys() & {*FLAG_ROLES, *_ID_ROLES, "next_observations"} == {"timeouts"} and not run.successors
    ):
        warnings.add("missing_flags", "There are timeouts but no 'terminals', so no episode is terminated.")
    if options.episode_ends != "timeouts":
        d4rl_rules.warn_of_terminal_runs(run, flags.tells_timeouts, structure.row_numbering, warnings)
    if cut.late and not options.stored_reward_timing:
        warnings.add(
            "late_rewards_assumed",
            f"Episodes begin with an empty cell, or end with a reward but no action, so the file was read as "
            f'if {structure.alignment.words}. To prevent that, set stored_reward_timing="action".',
        )
    may_be_late = (
        not (cut.late or run.successors or options.stored_reward_timing) and "rewards" in run.columns
    )
    if may_be_late and looks_late(run.columns["rewards"], run.ends):
        warnings.add("late_rewards_suspected", LATE_REWARDS_SUSPECTED)
