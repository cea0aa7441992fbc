"""Reads PantheonRL's array, whose columns the user describes with `kind` and `observation_size`.

One player's moves become the steps. The other player's moves are kept in columns named after that player.
In a turn-based game, each step has slots for the moves that the other player made before it, and `moved`
says which slots are filled. The final row has the moves made after the last step.
"""

import numpy as np

from replayserve.errors import BadFile, InvalidRequest

from ...model import Array, Warnings
from .._containers.input import Input
from .._containers.npz import map_npy
from .._containers.rows import Rows
from .._reading.base_options import BaseOptions
from .._reading.checks import skip_column, unused_option, warn_at
from .._reading.structure import FILE_ROWS, Alignment, FileStructure, Format, Run

_ALIGNMENT = Alignment("no rewards; each row is an observation and the action taken in it")
_OPTIONS = ("kind", "observation_size", "agent", "max_episode_steps")
_MAX_SLOTS = 64


def _read(file: Input, options: BaseOptions) -> FileStructure:
    matrix, kind, size = map_npy(file.path), options.kind, options.observation_size
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise BadFile(
            f"holds {matrix.dtype}{list(matrix.shape)}, where PantheonRL has a 2-D array of numbers"
        )
    if kind is None or size is None:
        raise InvalidRequest(
            f"is an array of {matrix.shape[1]} unnamed columns; to read it as PantheonRL, set the options "
            "kind (single, turn_based or simultaneous) and observation_size"
        )
    if not len(matrix):
        raise BadFile("has no steps")
    width, spare = divmod(matrix.shape[1] - (kind != "single"), 2 if kind == "simultaneous" else 1)
    if spare or width <= size:
        raise InvalidRequest(
            f"has {matrix.shape[1]} columns, which do not fit kind={kind} with observation_size={size}"
        )
    agent, warnings = options.agent or "ego", Warnings()
    structure = FileStructure([], _ALIGNMENT, warnings, untyped=True)
    if kind == "single":
        if agent != "ego":
            raise InvalidRequest("has only one player with kind=single, so agent=partner does not apply")
        never = np.zeros(len(matrix), bool)
        structure.runs = [Run(_player(matrix, size), {}, never, never, never)]
        structure.time_limit = options.max_episode_steps
        return structure
    if options.max_episode_steps is not None:
        unused_option(warnings, "max_episode_steps", "the file marks the end of each game")
    other = "partner" if agent == "ego" else "ego"
    if kind == "turn_based":
        structure.runs = [_turn_based(matrix, size, other, warnings)]
        return structure
    ended = _flags(matrix, kind, 2).astype(bool)
    players = {"ego": _player(matrix[:, :width], size), "partner": _player(matrix[:, width:-1], size)}
    extras = {f"{other}/{name}": rows for name, rows in players[other].items()}
    structure.runs = [Run(players[agent], extras, ended, ended, np.zeros(len(matrix), bool))]
    return structure


def _player(matrix: Array, size: int) -> dict[str, Rows]:
    return {"observations": Rows.of(matrix[:, :size]), "actions": Rows.of(matrix[:, size:])}


def _flags(matrix: Array, kind: str, count: int) -> Array:
    flags = np.array(matrix[:, -1])
    if len(odd := np.flatnonzero(~np.isin(flags, range(count)))):
        raise BadFile(
            f"has {flags[odd[0]]} in the last column of row {odd[0]}, where kind={kind} has a flag "
            f"from 0 to {count - 1}; is it of another kind?"
        )
    return flags.astype(np.int8)


def _turn_based(matrix: Array, size: int, other: str, warnings: Warnings) -> Run:
    # Bit 0 of a flag says that the partner moved, and bit 1 that the game ended.
    flags = _flags(matrix, "turn_based", 4)
    ended = flags >= 2
    own = np.flatnonzero(flags % 2 == (other == "ego"))
    if not len(own):
        raise BadFile(f"has no steps: only the {other} ever moves; set agent={other}")
    game_ends = np.flatnonzero(ended)
    games = np.searchsorted(game_ends, own)
    is_last = np.append(games[1:] != games[:-1], True)
    message = f"Games in which only the {other} moves give no episode."
    stepless = np.delete(game_ends, games[games < len(game_ends)])
    warn_at(warnings, "empty_episodes", message, stepless, FILE_ROWS)

    # Every row of the other player falls before exactly one step, or after exactly one last step.
    stops = own + 1
    stops[is_last] = np.append(game_ends, len(matrix) - 1)[games[is_last]] + 1
    stops[-1] = len(matrix)
    starts = np.append(0, stops[:-1])
    slots = max(1, int((own - starts).max()), int((stops - own - 1).max()))
    parts = {"observations": matrix[:, :size], "actions": matrix[:, size:-1]}
    columns = {name: _taken(part, own) for name, part in parts.items()}
    terminals = is_last & (games < len(game_ends))
    run = Run(columns, {}, terminals, is_last, np.zeros(len(own), bool), row_numbers=own)
    if slots > _MAX_SLOTS:
        skip_column(warnings, other, f"moves more than {_MAX_SLOTS} times in a row")
        return run
    run.extras["ended"] = _taken(ended, own)
    for name, part in (parts | {"moved": np.ones(len(matrix), bool), "ended": ended}).items():
        run.extras[f"{other}/{name}"] = _slotted(part, starts, own, slots)
        run.successors[f"{other}/{name}"] = _slotted(part, own + 1, stops, slots)
    return run


def _taken(values: Array, rows: Array) -> Rows:
    return Rows((len(rows), *values.shape[1:]), values.dtype, lambda: lambda a, b: values[rows[a:b]])


def _slotted(values: Array, starts: Array, stops: Array, slots: int) -> Rows:
    """Row i has `values[starts[i]:stops[i]]`, padded with zeros to `slots`."""

    def read(a: int, b: int) -> Array:
        rows = starts[a:b, None] + np.arange(slots)
        filled = rows < stops[a:b, None]
        block = np.zeros((b - a, slots, *values.shape[1:]), values.dtype)
        block[filled] = values[rows[filled]]
        return block

    return Rows((len(starts), slots, *values.shape[1:]), values.dtype, lambda: read)


FORMAT = Format("pantheonrl", ("npy",), lambda file: True, _read, _OPTIONS)
