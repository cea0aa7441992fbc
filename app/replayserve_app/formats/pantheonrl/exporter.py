"""Writes PantheonRL's array.

Data that has a second player's columns keeps its kind of game. Anything else is written as `single`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ...model import Array, StoredEpisodes
from .._writing import Exporter, losses
from .._writing.episodes import as_vectors, observation_names, values_of, walk


@dataclass(frozen=True)
class _Game:
    """The kind of game that a dataset holds, and which columns belong to each player."""

    kind: str
    other: str  # This is the player whose moves are not the steps.
    own_columns: list[str]
    other_columns: list[str]
    turn_columns: list[str]


def _find_game(source: StoredEpisodes) -> _Game:
    shapes = {name: column.shape for name, column in source.header.columns.items()}
    own = [*observation_names(source), "actions"]
    for other in ("partner", "ego") if own == ["observations", "actions"] else ():
        theirs, turns = [f"{other}/{name}" for name in own], [f"{other}/moved", f"{other}/ended", "ended"]
        found = [shapes.get(name) for name in theirs]
        if found == [shapes[name] for name in own]:
            return _Game("simultaneous", other, own, theirs, [])
        slots = shapes.get(turns[0], ())
        has_turns = len(slots) == 1 and [shapes.get(name) for name in turns] == [slots, slots, ()]
        if has_turns and found == [slots + shapes[name] for name in own]:
            return _Game("turn_based", other, own, theirs, turns)
    return _Game("single", "partner", own, [], [])


def _dtype(source: StoredEpisodes, game: _Game) -> np.dtype[Any]:
    """The dtype of the whole array.

    It is that of the observations if this keeps all values and the kind of the actions. Otherwise it is the
    common dtype of the columns.
    """
    names, columns = game.own_columns + game.other_columns, source.header.columns
    first = columns[names[0]].dtype
    fitting = first.kind == "f" or (first.kind in "iu" and source.header.discrete_action)
    if fitting and all(losses.holds_exactly(source, name, first) for name in names):
        return first
    return np.result_type(*(columns[name].dtype for name in names))


def _losses(source: StoredEpisodes) -> list[str]:
    game, records = _find_game(source), source.episodes
    dtype = _dtype(source, game)
    has_ends = len(records) > 1 or records["terminated"].any()
    return [
        *["the rewards"] * any(block.any() for block in values_of(source, "rewards")),
        *["where episodes end, and their terminal flags"] * bool(game.kind == "single" and has_ends),
        *([] if game.kind == "single" else losses.unfinished(source, "joined to the next", except_last=True)),
        *losses.truncations(source, "the format has none"),
        *losses.inner_terminals(source),
        *losses.final_observations(source),
        *losses.placeholders(source),
        *losses.nesting(source),
        *losses.shapes(source, "observations", "actions"),
        *losses.extra_columns(source, kept=(*game.other_columns, *game.turn_columns)),
        *losses.precision(source, game.own_columns + game.other_columns, dtype),
        *(losses.discreteness(source, records["length"]) if dtype.kind == "f" else []),
    ]


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    game, lengths = _find_game(source), source.episodes["length"]
    dtype, count = _dtype(source, game), int(lengths.sum())
    width = sum(source.header.columns[name].width for name in game.own_columns)
    if game.kind == "turn_based":
        lengths = lengths + 1
        moved = values_of(source, game.turn_columns[0], lengths)
        count += sum(int(np.count_nonzero(block)) for block in moved)
    width = {"single": width, "turn_based": width + 1, "simultaneous": 2 * width + 1}[game.kind]
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": (count, width)}
        npy.write_array_header_1_0(file, header)
        for _, episodes, steps in walk(source, lengths):
            file.write(_rows(source, game, dtype, episodes, steps).tobytes())
    return [path]


def _rows(source: StoredEpisodes, game: _Game, dtype: np.dtype[Any], episodes: Array, steps: Array) -> Array:
    def joined(parts: list[Array]) -> Array:
        return np.concatenate(parts, axis=-1, dtype=dtype, casting="unsafe")

    own = as_vectors(source, game.own_columns, episodes, steps)
    theirs = as_vectors(source, game.other_columns, episodes, steps)
    records = source.episodes[episodes]
    if game.kind == "single":
        return joined(own)
    if game.kind == "simultaneous":
        ended = (steps == records["length"] - 1) & (records["terminated"] | records["truncated"])
        return joined([*(own + theirs if game.other == "partner" else theirs + own), ended[:, None]])

    moved, they_ended, ended = (source.read(name, episodes, steps) != 0 for name in game.turn_columns)
    their_flags = (game.other == "partner") + 2 * they_ended
    their_moves = joined([*(part.reshape(*moved.shape, -1) for part in theirs), their_flags[..., None]])
    own_move = joined([*own, ((game.other == "ego") + 2 * ended)[:, None]])
    is_step = steps < records["length"]  # A final row has only the other player's last moves.
    return np.concatenate([their_moves, own_move[:, None]], axis=1)[np.column_stack([moved, is_step])]


EXPORTER = Exporter(".npy", _losses, _write, losses.everything_but_steps)
