"""The rules for columns, shared by files, appends and replay buffers, and the checks on clients' frames.

A *flaw* is a phrase that follows a column's name in a message, such as "is not numeric". The `*_flaw`
functions return one, or None if all is well. Callers decide whether it is a warning or a refusal.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate
from math import prod
from typing import Any, Protocol

import numpy as np

from replayserve import frame
from replayserve._arrays.columns import CODECS
from replayserve._arrays.nesting import in_branch, members_by_branch
from replayserve._arrays.texts import texts_of
from replayserve.errors import InvalidRequest, TooLarge

from .model import Array, Column, Header, is_observation

MAIN_NAMES = ("observations", "actions", "rewards", "terminals")
MAX_ROW_BYTES = 256 << 20
MAX_TEXT_LENGTH = 1 << 16
REWARD_PARTS = "reward_parts"

_MAX_NAME_LENGTH = 256
_JUMP_TOLERANCE = 1e-6
_FLAG = Column(np.dtype(bool), ())
_REWARDS = Column(np.dtype("<f4"), ()), Column(np.dtype("<f8"), ())


class ColumnLimits(Protocol):
    """The server's settings that bound what a client may send."""

    max_columns: int
    max_nesting: int


def name_flaw(name: str) -> str | None:
    """Names become paths in HDF5 files, so they must be valid as such paths."""
    if len(name) > _MAX_NAME_LENGTH or not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
        return "has a name that no column can have"
    return None


def column_flaw(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], steps: int) -> str | None:
    """`shape` is that of the whole array, which should have a row for each of `steps`."""
    if flaw := name_flaw(name):
        return flaw
    if dtype.kind not in "biuf":
        return f"is not numeric ({dtype.name})"
    if not shape or shape[0] != steps:
        return "does not have a row per step"
    column = Column(dtype, shape[1:])
    if not column.width:
        return "has no values in a row"
    if column.row_bytes > MAX_ROW_BYTES:
        return f"has {column.row_bytes:,} bytes in each row, which is too many"
    return None


def text_flaw(name: str, shape: tuple[int, ...], steps: int, strings: Iterable[str]) -> str | None:
    """Like `column_flaw`, for text."""
    if flaw := column_flaw(name, np.dtype(bool), shape, steps):
        return flaw
    if prod(shape[1:]) != 1:
        return "has more than one string in a row"
    if max(map(len, strings), default=0) > MAX_TEXT_LENGTH:
        return f"has a string of over {MAX_TEXT_LENGTH:,} characters"
    return None


def given_flaw(name: str, rows: Array, steps: int) -> str | None:
    """The flaw of an array that a client sent. Extras and the members of observations may be text."""
    if rows.dtype.hasobject and name.startswith(("extras/", "observations/", "next_observations/")):
        return text_flaw(name, rows.shape, steps, rows.flat)
    return (
        "is text, and must be numeric"
        if rows.dtype.hasobject
        else column_flaw(name, rows.dtype, rows.shape, steps)
    )


def text_name(name: str, taken: Collection[str]) -> str:
    """The column for text that came as `name`. It is never among the observations."""
    own = name.removeprefix("observations/")
    is_taken = own != name and any(in_branch(other, own) or in_branch(own, other) for other in taken)
    return f"extras/{own}" if is_main(own) or is_taken else own


def action_parts(members: Mapping[str, Column]) -> dict[str, list[int]]:
    """Where each of `actions/<name>` lies, once they are flattened and joined in this order."""
    stops = accumulate(column.width for column in members.values())
    return {
        name.removeprefix("actions/"): [stop - column.width, stop]
        for (name, column), stop in zip(members.items(), stops, strict=True)
    }


def check_action_parts(given: Mapping[str, list[int]], kept: Mapping[str, list[int]], holder: str) -> None:
    """Refuse actions whose members lie otherwise than in `holder`. A plain vector fits any members."""
    if given and kept and given != kept:
        raise InvalidRequest(
            f"the new actions have the parts {dict(given)!r:.500}, "
            f"and those of {holder} are {dict(kept)!r:.500}"
        )


def summed_rewards(parts: Array) -> Array:
    """One reward for each row of several, in the dtype that rewards of theirs are stored in."""
    total = parts.reshape(len(parts), -1).sum(1, np.float64)
    return total.astype(np.result_type(parts.dtype, np.float32))


def is_main(name: str) -> bool:
    """Whether an extra column of this name would be taken for a main one."""
    return name.partition("/")[0] in MAIN_NAMES


def nesting_flaw(names: Collection[str]) -> str | None:
    for branch, members in members_by_branch(names).items():
        if branch in names:
            return f"has both an array {branch!r} and an array {f'{branch}/{min(members)}'!r} below it"
    return None


def numbered_branches(branches: Iterable[str], names: Iterable[str]) -> list[str]:
    """The branches whose members are 0, 1, ... with no gap, as a tuple's must be."""
    numbered = {
        branch
        for branch, members in members_by_branch(names).items()
        if members == set(map(str, range(len(members))))
    }
    return [branch for branch in branches if branch in numbered]


def implies_discrete(actions: np.dtype[Any]) -> bool:
    return actions.kind != "f"


def is_whole(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return (np.abs(values.astype(np.float64)) < 2.0**63) & (values == np.floor(values))


def stored_shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in which one row of a column is stored, given the `shape` in which it arrived."""
    if name == "rewards" or (name == "costs" and shape == (1,)):
        return ()
    return (1,) if name == "actions" and not shape else shape


def stored_dtype(name: str, dtype: np.dtype[Any], discrete_action: bool) -> np.dtype[Any]:
    if name == "actions" and discrete_action:
        dtype = dtype if dtype.kind in "iu" else np.dtype(np.int64)
    elif name == "rewards" or (name == "actions" and dtype.kind != "f"):
        dtype = np.result_type(dtype, np.float32)
    return np.dtype(f"<{dtype.kind}{min(dtype.itemsize, 8)}")


def check_fit(given: Mapping[str, Column], kept: Mapping[str, Column], holder: str) -> None:
    """Refuse new steps whose columns cannot join those that `holder`, such as "the dataset", keeps."""
    if given.keys() != kept.keys():
        raise InvalidRequest(
            f"the new steps must have the columns of {holder}; "
            f"missing: {sorted(kept.keys() - given.keys())!r:.1000}, "
            f"unknown: {sorted(given.keys() - kept.keys())!r:.1000}"
        )
    for name, column in given.items():
        # Integers may be cast if their values survive, and rewards are served as float32 anyway.
        castable = name == "rewards" or (column.dtype.kind in "iub" and not kept[name].is_image)
        same_shape = stored_shape(name, column.shape) == stored_shape(name, kept[name].shape)
        same_kind = column.is_text == kept[name].is_text
        if not same_shape or not same_kind or not (castable or column.dtype == kept[name].dtype):
            raise InvalidRequest(
                f"{name} is {column} in the new steps and {kept[name]} in {holder}; "
                "convert it to that dtype and shape"
            )


def fitted(name: str, rows: Array, kept: Column) -> Array:
    """Convert rows that have passed `check_fit` to the dtype and shape of the `kept` column."""
    with np.errstate(invalid="ignore"):
        cast = rows.astype(kept.dtype, copy=False)
    if name != "rewards" and cast is not rows and not np.array_equal(cast, rows):
        raise InvalidRequest(f"{name} has values that its column's {kept.dtype} cannot hold")
    return cast.reshape(len(rows), *kept.shape)


def successor_flaw(rows: Array, dtype: np.dtype[Any]) -> str | None:
    """Check that final observations can be stored as `dtype`. Only floats may lose precision."""
    if rows.dtype == dtype or rows.dtype.kind == dtype.kind == "f":
        return None
    with np.errstate(invalid="ignore"):
        survives = np.array_equal(rows.astype(dtype), rows)
    return None if survives else f"has values that the observations' {dtype.name} cannot hold"


def differing_rows(successors: Array, observations: Array, excused: Array) -> Array:
    """The rows whose successor differs from the next observation, other than those masked by `excused`."""
    unequal = successors != observations
    unequal[excused] = False
    if not np.count_nonzero(unequal):
        return np.empty(0, np.intp)
    rows = np.flatnonzero(unequal.reshape(len(unequal), -1).any(axis=1))
    if "f" not in (successors.dtype.kind, observations.dtype.kind):
        return rows
    pair = successors[rows].astype(np.float64), observations[rows].astype(np.float64)
    close = np.isclose(*pair, rtol=_JUMP_TOLERANCE, atol=_JUMP_TOLERANCE, equal_nan=True)
    return rows[~close.reshape(len(rows), -1).all(axis=1)]


def check_stored_header(header: Header) -> None:
    """Raise ValueError unless a header from the disk has all that kernels and routes rely on."""
    columns = header.columns
    for name, column in columns.items():
        is_plain = column.dtype.kind in "biuf" and column.dtype.itemsize <= 8 and column.dtype.isnative
        is_known = column.codec is None or (column.codec in CODECS and column.is_picture)
        if not is_plain or not is_known or not all(type(size) is int and size > 0 for size in column.shape):
            raise ValueError(f"the column {name!r:.100} is described as {column}")
    if (
        columns.get("rewards") not in _REWARDS
        or columns.get("terminals") != _FLAG
        or not ("actions" in columns and columns["actions"].shape and columns["actions"].is_array)
        or any(column.is_text and is_observation(name) for name, column in columns.items())
        or not any(map(is_observation, columns))
    ):
        raise ValueError("a main column is missing, or has the wrong dtype or shape")
    numbers = (number for members in header.splits.values() for number in members)
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError("a split has something other than episode numbers")
    tuples = members_by_branch(columns).keys() & header.tuples
    if len(numbered_branches(tuples, columns)) != len(tuples):
        raise ValueError("a tuple's members are not 0, 1, ...")


def check_names(names: Collection[str], limits: ColumnLimits) -> None:
    """Refuse the columns that a client sends if there are too many, or if they are nested too deeply."""
    if len(names) > limits.max_columns:
        raise TooLarge(
            f"there are {len(names):,} arrays, and the server's max_columns is {limits.max_columns:,}; "
            "join some of them"
        )
    for name in names:
        if name.count("/") >= limits.max_nesting:
            raise InvalidRequest(
                f"{name!r:.200} is nested deeper than the server's max_nesting, {limits.max_nesting}"
            )


def decode_frame(
    body: Any, limits: ColumnLimits, most_header_bytes: int = frame.MAX_HEADER_BYTES
) -> tuple[frame.Frame, list[str]]:
    """Decode and check a client's frame. Also return the branches of its columns that form tuples.

    Arrays that stand for text become object arrays of `str`.
    """
    decoded = frame.decode(body, most_header_bytes)
    check_names(decoded.arrays, limits)
    if "texts" in decoded.meta:
        decoded.arrays |= texts_of(decoded.meta, decoded.arrays)
        del decoded.meta["texts"]
    tuples = decoded.meta.get("tuples", [])
    if not isinstance(tuples, list) or not all(isinstance(branch, str) for branch in tuples):
        raise InvalidRequest(f"meta.tuples is {tuples!r:.100}; it must be a list of names")
    for branch in set(tuples).difference(numbered_branches(tuples, decoded.arrays) if tuples else ()):
        raise InvalidRequest(f"meta.tuples names {branch!r:.100}, whose members are not 0, 1, ...")
    own = (branch.removeprefix("extras/") for branch in tuples if not branch.startswith("next_"))
    return decoded, list(dict.fromkeys(own))
