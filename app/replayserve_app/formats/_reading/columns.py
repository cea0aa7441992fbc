"""Gives the arrays of a run the names and shapes that the store keeps, and fills in those that it lacks."""

from dataclasses import replace

import numpy as np

from replayserve.errors import BadFile

from ...model import Column, Warnings, is_observation
from ...schema import (
    REWARD_PARTS,
    action_parts,
    column_flaw,
    is_main,
    stored_shape,
    summed_rewards,
    text_name,
)
from .._containers.images import resized
from .._containers.names import listed
from .._containers.rows import Rows, side_by_side
from .._containers.texts import as_text, flaw_of_text, holds_text
from .base_options import BaseOptions
from .checks import IS_PICKLE, one_per_row, refuse_pickle, skip_column
from .structure import Run

_FLOAT32 = np.dtype("<f4")


def canonical(run: Run, options: BaseOptions, warnings: Warnings) -> Run:
    """A copy of `run` whose usable extras are among its columns, each in the shape that the store keeps."""
    columns, successors = {}, dict(run.successors)
    for name, rows in run.columns.items():
        is_member = name.startswith("observations/")
        if not is_member:
            refuse_pickle(name, rows)
        flaw = (
            _flaw(name, rows, run.length)
            if is_member
            else column_flaw(name, rows.dtype, rows.shape, run.length)
        )
        if flaw and not is_member:
            raise BadFile(f"cannot be used: {name!r} {flaw}")
        if flaw:
            skip_column(warnings, name, flaw)
        elif holds_text(rows):
            own = text_name(name, run.extras)
            columns[own] = rows
            if name in successors:
                successors[own] = successors.pop(name)
        else:
            columns[name] = rows
    if not any(map(is_observation, columns)):
        raise BadFile("has no numeric observations")
    for name, rows in run.extras.items():
        if flaw := _flaw(name, rows, run.length):
            skip_column(warnings, name, flaw)
        else:
            columns[f"extras/{name}" if is_main(name) else name] = rows
    parts = _join_actions(columns, run.length, warnings) or run.action_parts
    _sum_rewards(columns, run.length, warnings)
    successors = {name: _shaped(name, rows, options) for name, rows in successors.items() if name in columns}
    columns = {name: _shaped(name, rows, options) for name, rows in columns.items()}
    return replace(run, columns=columns, extras={}, successors=successors, action_parts=parts)


def _flaw(name: str, rows: Rows, steps: int) -> str | None:
    if rows.is_pickle:
        return IS_PICKLE
    if holds_text(rows):
        return flaw_of_text(name, rows, steps)
    return column_flaw(name, rows.dtype, rows.shape, steps)


def _warn_once(warnings: Warnings, code: str, message: str) -> None:
    if code not in warnings.entries:
        warnings.add(code, message)


def _join_actions(columns: dict[str, Rows], steps: int, warnings: Warnings) -> dict[str, list[int]]:
    """Make sure of a column `actions`, and return its parts if it was joined from several."""
    members = {name: columns.pop(name) for name in list(columns) if name.startswith("actions/")}
    if members:
        columns["actions"] = side_by_side(list(members.values()))
        _warn_once(
            warnings, "actions_joined", f"The nested actions were joined into one vector: {listed(members)}."
        )
    elif "actions" not in columns:
        columns["actions"] = Rows.zeros(steps, Column(_FLOAT32, (1,)))
        _warn_once(warnings, "missing_actions", "No actions were recorded, so they are 0.")
    return action_parts({name: rows.column for name, rows in members.items()})


def _sum_rewards(columns: dict[str, Rows], steps: int, warnings: Warnings) -> None:
    """Make sure of a column `rewards` that has one number for each step."""
    if "rewards" not in columns:
        columns["rewards"] = Rows.zeros(steps, Column(_FLOAT32, ()))
        _warn_once(warnings, "missing_rewards", "No rewards were recorded, so they are 0.")
    elif (parts := columns["rewards"]).column.width > 1 and REWARD_PARTS not in columns:
        total = Column(np.result_type(parts.dtype, _FLOAT32), ())
        columns[REWARD_PARTS] = parts
        columns["rewards"] = parts.map(summed_rewards, total)
        message = f"Each step has several rewards. `{REWARD_PARTS}` has them, and `rewards` their sum."
        _warn_once(warnings, "rewards_summed", message)


def _shaped(name: str, rows: Rows, options: BaseOptions) -> Rows:
    if holds_text(rows):
        return as_text(rows)
    if name == "rewards":
        return one_per_row(name, rows)
    if (shape := stored_shape(name, rows.column.shape)) != rows.column.shape:
        return rows.reshaped(shape)
    if options.image_size is not None and is_observation(name) and rows.column.is_image:
        return resized(rows, options.image_size)
    return rows
