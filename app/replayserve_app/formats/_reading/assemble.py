"""Turns a FileStructure into a Recording, giving all of its runs the same columns, shapes and dtypes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from replayserve.errors import BadFile, InvalidRequest

from ...model import TEXT, Array, Column, Header, Recording, Warnings, is_observation
from ...schema import (
    REWARD_PARTS,
    implies_discrete,
    is_main,
    is_whole,
    nesting_flaw,
    numbered_branches,
    stored_dtype,
)
from .attributes import as_attributes
from .base_options import BaseOptions
from .checks import skip_column, unused_option
from .columns import canonical
from .image_storage import ImageStorage
from .lookalikes import watch_lookalikes
from .pieces import cut_pieces
from .structure import FileStructure, Run


def assemble(
    name: str, structure: FileStructure, options: BaseOptions, columns_remedy: str | None = None
) -> Recording:
    """`columns_remedy` is what must precede the option `columns` for this file, if anything would do."""
    warnings = structure.warnings
    runs = [canonical(run, options, warnings) for run in structure.runs if run.length]
    if dropped := len(structure.runs) - len(runs):
        warnings.add("empty_episodes", "Episodes with no rows were dropped.", count=dropped)
    if not runs:
        raise BadFile("has no steps")
    columns = _shared_columns(runs, warnings)
    has_images = any(column.is_image for key, column in columns.items() if is_observation(key))
    if options.image_size is not None and not has_images:
        unused_option(warnings, "image_size", "no observation is an image")

    actions = columns["actions"]
    discrete = _is_discrete(runs, structure, options, actions)
    action_size = _action_size(structure, options, actions, discrete)
    for key, column in columns.items():
        columns[key] = replace(column, dtype=stored_dtype(key, column.dtype, discrete))
    if discrete:
        check = _discrete_check(options, action_size if actions.width == 1 else None)
        for run in runs:
            run.columns["actions"] = run.columns["actions"].map(check, run.columns["actions"].column)

    tuples = numbered_branches(structure.tuples, columns)
    attributes = as_attributes(structure.attributes)
    alignment = structure.alignment
    if "rewards" in alignment.late and "rewards_summed" in warnings.entries:
        alignment = replace(alignment, late=alignment.late | {REWARD_PARTS})
    structure = replace(structure, runs=runs, alignment=alignment)
    storage = ImageStorage(structure, columns, options.image_storage)
    pieces = cut_pieces(structure, storage.with_own_encoding(columns))
    if structure.has_lookalikes:
        unread = {key: column for key, column in columns.items() if key not in structure.interpreted}
        pieces = watch_lookalikes(pieces, unread, warnings, columns_remedy)
    pieces = storage.encode(pieces)
    stored = {key: replace(column, codec=storage.codecs.get(key)) for key, column in columns.items()}
    header = Header(
        name, stored, discrete, action_size, tuples, attributes, structure.splits, _action_parts(runs)
    )
    header.first_timesteps = structure.first_timesteps
    steps = sum(run.length - alignment.final_row * int(run.ends.sum()) for run in runs)
    return Recording(header, pieces, max(1, steps), alignment.words, warnings, storage.words, runs[0].mapping)


def _action_parts(runs: list[Run]) -> dict[str, list[int]]:
    parts = runs[0].action_parts
    for other in (run.action_parts for run in runs if run.action_parts != parts):
        raise BadFile(
            f"has episodes that disagree on the parts of an action: {parts!r:.300} and {other!r:.300}"
        )
    return parts


def _shared_columns(runs: list[Run], warnings: Warnings) -> dict[str, Column]:
    """Give each column a dtype that holds it in every run. Extras that differ between runs are dropped."""
    names = dict.fromkeys(name for run in runs for name in run.columns)
    columns = {}
    for name in [*filter(is_observation, names), "actions", "rewards", "terminals", *names]:
        if name == "terminals":
            columns[name] = Column(np.dtype(bool), ())
        if name in columns:
            continue
        shapes = {run.columns[name].column.shape if name in run.columns else None for run in runs}
        kinds = {run.columns[name].is_text for run in runs if name in run.columns}
        if len(shapes) == 1 and kinds == {True}:
            columns[name] = TEXT
        elif len(shapes) == len(kinds) == 1:
            dtype = np.result_type(*{run.columns[name].dtype for run in runs})
            columns[name] = Column(dtype, runs[0].columns[name].column.shape)
        elif is_main(name):
            found = sorted("absent" if shape is None else str(list(shape)) for shape in shapes)
            raise BadFile(f"has episodes that disagree on the shape of {name!r}: {', '.join(found[:4])}")
        else:
            skip_column(warnings, name, "is absent from some episodes or changes shape")
    if flaw := nesting_flaw(columns):
        raise BadFile(flaw)
    return columns


def _is_discrete(runs: list[Run], structure: FileStructure, options: BaseOptions, actions: Column) -> bool:
    for declared in (options.discrete_action, structure.discrete_action):
        if declared is not None:
            return declared
    if implies_discrete(actions.dtype):
        return True
    blocks = (block for run in runs for block in run.columns["actions"].blocks())
    if structure.untyped and actions.width == 1 and all((is_whole(b) & (b >= 0)).all() for b in blocks):
        structure.warnings.add(
            "discrete_guessed",
            "The actions are whole numbers from 0 up, so they were taken as discrete. "
            "If they are not, set the option discrete_action=false.",
        )
        return True
    return False


def _action_size(
    structure: FileStructure, options: BaseOptions, actions: Column, discrete: bool
) -> int | None:
    if options.action_size is None:
        return structure.action_size if options.discrete_action in (None, structure.discrete_action) else None
    if not discrete and options.action_size != actions.width:
        raise InvalidRequest(
            f"has continuous actions of size {actions.width}, which action_size={options.action_size} "
            "contradicts; if they are discrete, also set discrete_action=true"
        )
    return options.action_size


def _discrete_check(options: BaseOptions, action_size: int | None) -> Callable[[Array], Array]:
    """A function that refuses a block of actions unless they are whole numbers below `action_size`.

    It raises InvalidRequest if an option made the claim that the data contradicts, and otherwise BadFile.
    """

    def check(actions: Array) -> Array:
        if actions.dtype.kind == "f" and not (whole := is_whole(actions)).all():
            raise (InvalidRequest if options.discrete_action else BadFile)(
                f"has the action {actions[~whole][0]}, but discrete actions are whole numbers; "
                "set the option discrete_action=false"
            )
        if action_size is not None and int(actions.max()) >= action_size:
            raise (BadFile if options.action_size is None else InvalidRequest)(
                f"has the action {int(actions.max())}, which does not fit an action_size of {action_size}; "
                "set that option higher"
            )
        return actions

    return check
