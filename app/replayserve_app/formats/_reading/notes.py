"""Restores what an export noted beside the format's own fields."""

from dataclasses import replace

from .._containers.notes import Notes
from .structure import FileStructure


def with_notes(structure: FileStructure, text: str | None, *, is_realigned: bool = False) -> FileStructure:
    """`structure` with the notes in the JSON `text`, if there is any.

    A reading that `is_realigned` can drop episodes, so it gets no splits.
    """
    if text is None:
        return structure
    notes = Notes.model_validate_json(text)
    episodes = sum(int(run.ends[:-1].sum()) + 1 for run in structure.runs if run.length)
    parts = {name: list(bounds) for name, bounds in notes.action_parts.items()}
    splits = {name: [each for each in numbers if each < episodes] for name, numbers in notes.splits.items()}
    return replace(
        structure,
        runs=[replace(run, action_parts=parts) for run in structure.runs],
        discrete_action=notes.discrete_action,
        action_size=notes.action_size or structure.action_size,
        attributes=structure.attributes | notes.attributes,
        splits={} if is_realigned else splits,
    )
