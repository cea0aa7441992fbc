"""Finds the episodes in which columns have given values, for a recipe's `where`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array, Column, rows_per_piece, step_ranges
from .recipe import Value
from .spans import LENGTH
from .summaries import count_texts, text_numbers
from .table import EpisodeTable

_SHOWN_VALUES = 10


def matching_episodes(table: EpisodeTable, where: Mapping[str, Value | list[Value]]) -> Array:
    """Return the episodes in which each named column has one of its values, each at some step."""
    wanted = {name: _values_for(table, name, given) for name, given in where.items()}
    kept = np.ones(len(table.spans), bool)
    for name, values in wanted.items():
        matches = np.zeros_like(kept)
        for episodes, stored in _steps(table, name):
            matches[episodes[np.isin(stored, values)]] = True
        if not matches.any():
            raise InvalidRequest(
                f"the view is empty: no episode has {where[name]!r:.200} in {name}, "
                f"which has values such as {_examples(table, name):.1000}"
            )
        kept &= matches
    if not kept.any():
        raise InvalidRequest(
            f"the view is empty: each condition of where={dict(where)!r:.300} holds in some episode, "
            "but no episode meets them all"
        )
    return np.flatnonzero(kept)


def _values_for(table: EpisodeTable, name: str, given: Value | list[Value]) -> Array:
    """Check one condition, and return its values as the column stores them, without those that it cannot."""
    columns = table.header.columns
    if name not in columns or not _is_scalar(columns[name]):
        cause = (
            f"{name}, which is {columns[name]}" if name in columns else f"the unknown column {name!r:.100}"
        )
        scalars = ", ".join(each for each, column in columns.items() if _is_scalar(column))
        raise InvalidRequest(f"where has {cause}; choose from those with one value per step: {scalars:.2000}")
    column = columns[name]
    values: Sequence[Any] = given if isinstance(given, list) else [given]
    if not values:
        raise InvalidRequest(f"the view is empty: where[{name!r}] lists no value")
    for value in values:
        if isinstance(value, str) != column.is_text:
            raise InvalidRequest(
                f"where[{name!r}] has {value!r:.100}, but the column is {column}; "
                f"it has values such as {_examples(table, name):.1000}"
            )
    if column.is_text:
        strings = set(values)
        return np.flatnonzero([text in strings for text in table.texts[name]])
    if column.dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = np.array(values, np.float64).astype(column.dtype)  # so that 0.1 finds float32's 0.1
        return rounded[np.isfinite(rounded)]
    low, high = (0, 1) if column.dtype == bool else (np.iinfo(column.dtype).min, np.iinfo(column.dtype).max)
    return np.array([int(value) for value in values if value % 1 == 0 and low <= value <= high], column.dtype)


def _is_scalar(column: Column) -> bool:
    return column.width == 1 and not column.codec


def _steps(table: EpisodeTable, name: str) -> Iterator[tuple[Array, Array]]:
    """Walk a column a piece at a time, as each step's episode and value. Text is given by number."""
    column = table.header.columns[name]
    if column.is_text:
        yield from text_numbers(table, name)
        return
    for episodes, steps in step_ranges(table.spans[:, LENGTH], rows_per_piece([column])):
        yield episodes, table.read(name, episodes, steps).ravel()


def _examples(table: EpisodeTable, name: str) -> str:
    if table.header.columns[name].is_text:
        return ", ".join(f"{text!r:.100}" for text in count_texts(table, name, _SHOWN_VALUES)[0])
    _, first_piece = next(_steps(table, name))
    return ", ".join(map(str, np.unique(first_piece)[:_SHOWN_VALUES]))
