"""DreamerV3's replay: each worker's stream of rows, cut anywhere into .npz chunks that name their successors.

A row holds an observation, the reward that arrived with it, and the action that was taken on seeing it.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from replayserve.errors import BadFile

from ..model import Warnings
from ._containers.folders import entries
from ._containers.input import Input
from ._containers.names import is_under, listed, present, without
from ._containers.rows import Rows, end_to_end
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_flags, require, warn_at
from ._reading.choices import column_choices
from ._reading.merging import named_rows, naming
from ._reading.roles import STEP_ROLES, assign_roles, given_names, matching
from ._reading.structure import EPISODE_ROWS, Alignment, FileStructure, Format, Run

_CHUNK_NAME = re.compile(
    r"[0-9]{8}T[0-9]{6}(F[0-9]+)?-(?P<id>[0-9A-Za-z]+)-(?P<successor>[0-9A-Za-z]+)-(?P<length>[0-9]+)\.npz"
)
_OWN_BOOKKEEPING = ("stepid", "id", "reset", "is_first", "is_last")
_MODEL_STATE = ("dyn", "enc", "dec", "deter", "stoch", "logit")
_NOT_OBSERVED = (*_MODEL_STATE, "log", "consec", "discount", "cont")
_USUAL = {"actions": ("action",), "rewards": ("reward",), "terminals": ("is_terminal",)}

# The action on an episode's last row is no recorded one: Dreamer overwrites it with 0.
_ALIGNMENT = Alignment(
    "rewards are one row late; an episode's last row is its final observation",
    final_row=True,
    late=frozenset({"rewards", "discount", "cont"}),
)


@dataclass(frozen=True)
class _Chunk:
    path: Path
    id: str
    successor: str
    length: int


def _chunks_in(folder: Path) -> list[_Chunk]:
    """Oldest first."""
    named = ((path, _CHUNK_NAME.fullmatch(path.name)) for path in entries(folder))
    return [_Chunk(path, name["id"], name["successor"], int(name["length"])) for path, name in named if name]


def _recognises(file: Input) -> bool:
    if file.container == "npz":
        keys = file.arrays.keys()
        is_marked = "stepid" in keys or keys >= {"id", "reset"} or _CHUNK_NAME.fullmatch(file.path.name)
        return "is_first" in keys and bool(is_marked)
    return 0 < len(_chunks_in(file.path)) == len(entries(file.path))


def _read(file: Input, options: BaseOptions) -> FileStructure:
    if file.container == "npz":
        name = _CHUNK_NAME.fullmatch(file.path.name)
        if not name and "stepid" not in file.arrays and "id" in file.arrays:
            raise BadFile(
                "is a chunk of DreamerV3 from 2023, and only its original name says how many of its rows "
                "were filled; give it that name, and upload it in a zip"
            )
        streams = [_filled_rows(file, int(name["length"]) if name else None)]
    elif chunks := _chunks_in(file.path):
        streams = [_stream(file, chain) for chain in _chains(chunks)]
    else:
        raise BadFile("has no replay chunks, whose names are <time>-<id>-<successor>-<length>.npz")

    runs = [_run(stream, options) for stream in streams]
    starts = np.cumsum([0, *(run.length for run in runs[:-1])])
    is_cut = [rows.length > 0 and not rows.open()(0, 1).any() for rows in (s["is_first"] for s in streams)]
    warnings = Warnings()
    message = "Some episodes lack their first steps, because an earlier chunk is missing. They were kept."
    warn_at(warnings, "missing_starts", message, starts[is_cut], EPISODE_ROWS)
    return FileStructure(runs, _ALIGNMENT, warnings, EPISODE_ROWS)


def _chains(chunks: list[_Chunk]) -> list[list[_Chunk]]:
    """The longest sequences in which each chunk names the next."""
    # A chunk that was still filling is saved again later, with more rows or with its successor known.
    ranked = sorted(chunks, key=lambda chunk: (chunk.length, bool(chunk.successor.strip("0"))))
    unread = {chunk.id: chunk for chunk in ranked}
    successors = {chunk.successor for chunk in unread.values()}
    chains = []
    for first in chunks:
        if first.id in unread and first.id not in successors:
            chain = [unread.pop(first.id)]
            while chain[-1].successor in unread:
                chain.append(unread.pop(chain[-1].successor))
            chains.append(chain)
    if unread:
        names = listed((chunk.path.name for chunk in unread.values()), 3)
        raise BadFile(f"has chunks that follow one another in a circle: {names}")
    return chains


def _filled_rows(chunk: Input, length: int | None) -> dict[str, Rows]:
    """Releases of 2023 save a chunk's whole memory, whatever part of it they have filled."""
    if chunk.container != "npz":
        raise BadFile("is not an .npz file")
    arrays = chunk.arrays
    require(arrays, "is_first")
    saved = common_length(present(arrays, "is_first") | arrays)
    if length is not None and saved < length:
        raise BadFile(f"has {saved} rows, although its name says {length}")
    return {name: rows.between(0, saved if length is None else length) for name, rows in arrays.items()}


def _stream(folder: Input, chain: list[_Chunk]) -> dict[str, Rows]:
    """The arrays of a chain, end to end. One chunk at a time is open, as a replay has thousands."""
    parts = []
    for chunk in chain:
        with naming(chunk.path.name):
            parts.append(_filled_rows(folder.at(chunk.path), chunk.length))
            first, last = ({name: rows.column for name, rows in parts[i].items()} for i in (0, -1))
            if odd := [name for name in first | last if first.get(name) != last.get(name)]:
                raise BadFile(f"differs from the chunks before it in {listed(odd)}")
    return {
        name: end_to_end(
            [named_rows(part[name], chunk.path.name) for chunk, part in zip(chain, parts, strict=True)]
        )
        for name in parts[0]
    }


def _run(stream: dict[str, Rows], options: BaseOptions) -> Run:
    arrays = without(stream, *_OWN_BOOKKEEPING)
    taken = [*_NOT_OBSERVED, *(names[0] for names in _USUAL.values())]
    for role, names in (options.columns or {}).items():
        taken += [] if role == "observations" else [n for each in names for n in matching(arrays, each)]
    observed = [name for name in arrays if not is_under(name, *taken) and not name.startswith("log_")]
    chosen = options.model_copy(update={"columns": {"observations": observed, **(options.columns or {})}})
    roles = assign_roles(arrays, _USUAL | {"observations": ("image",)}, chosen)
    if not any(is_under(name, "actions") for name in roles.columns):
        raise BadFile(
            f"has no 'action'; it has {listed(arrays, 40)}. "
            'Name its actions with an option such as columns={"actions": ["move", "turn"]}'
        ) from column_choices(list(arrays), arrays, STEP_ROLES, given_names(list(arrays), options), {})

    length = stream["is_first"].length
    terminals = roles.flag("terminals", length)
    lasts = terminals | roles.flag("timeouts", length)
    if "is_last" in stream:
        lasts |= load_flags("is_last", stream["is_last"])
    ends = lasts.copy()
    ends[:-1] |= load_flags("is_first", stream["is_first"])[1:]
    ends[-1:] = True
    return Run(roles.columns, roles.extras, terminals, ends, lasts & ~terminals, mapping=roles.mapping)


FORMAT = Format(
    "dreamer_v3", ("npz", "folder"), _recognises, _read, ("columns",), {"stored_reward_timing": "arrival"}
)
