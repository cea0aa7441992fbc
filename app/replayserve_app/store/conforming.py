"""Fitting new episodes to the columns of the dataset that they are appended to."""

from collections.abc import Mapping
from dataclasses import replace

from replayserve._gather.encoded import EncodedRows
from replayserve.errors import InvalidRequest

from ..encoding import encode_frames
from ..model import Array, Column, Header, Piece, Recording
from ..schema import check_action_parts, check_fit, fitted


def conform(recording: Recording, header: Header) -> Recording:
    """Cast a recording to the columns of a dataset with this `header`, or refuse it if it does not fit.

    The recording keeps its own `action_size`, since the dataset's may have to grow to match it, and its
    own `first_timesteps`.
    """
    if recording.header.discrete_action != header.discrete_action:
        kind = "discrete" if header.discrete_action else "continuous"
        raise InvalidRequest(f"the dataset's actions are {kind} and the new actions are not")
    order = _action_order(recording.header.action_parts, header.action_parts)
    given = _wanted_columns(recording, header)
    check_fit(given, header.columns, "the dataset")

    def fit(columns: dict[str, Array]) -> dict[str, Array]:
        kept = columns.keys() & given.keys()
        if order and "actions" in columns:
            columns = columns | {"actions": columns["actions"][:, order]}
        return {name: _stored_as(name, columns[name], given[name], header.columns[name]) for name in kept}

    pieces = (Piece(fit(piece.columns), piece.ends, fit(piece.finals)) for piece in recording.pieces)
    own = recording.header
    fitting = replace(header, action_size=own.action_size, first_timesteps=own.first_timesteps)
    return replace(recording, header=fitting, pieces=pieces)


def _action_order(given: Mapping[str, list[int]], kept: Mapping[str, list[int]]) -> list[int]:
    """Where each number of an action is in the new steps, if they have the same parts in another order."""
    widths = [{name: stop - start for name, (start, stop) in parts.items()} for parts in (given, kept)]
    if given != kept and widths[0] == widths[1]:
        return [place for name in kept for place in range(*given[name])]
    check_action_parts(given, kept, "the dataset")
    return []


def _wanted_columns(recording: Recording, header: Header) -> dict[str, Column]:
    """Release 0.1.0 left out a file's text, and such a dataset must still take more files of its kind."""
    columns = recording.header.columns
    if recording.header.format == "arrays" or any(column.is_text for column in header.columns.values()):
        return columns
    text = [name for name, column in columns.items() if column.is_text and name not in header.columns]
    if text:
        message = f"The dataset has no text columns, so the new steps' {text!r:.300} were left out."
        recording.warnings.add("text_skipped", message)
    return {name: column for name, column in columns.items() if name not in text}


def _stored_as(name: str, rows: Array, given: Column, kept: Column) -> Array:
    """No value changes: frames that lack the column's codec are compressed with zstd."""
    if kept.is_text or (given.codec and kept.codec and given.codec in (kept.codec, "zstd")):
        return rows
    if given.codec:
        rows = EncodedRows.of(given, rows).decoded(name)
    rows = fitted(name, rows, kept)
    return encode_frames(rows, "zstd") if kept.codec else rows
