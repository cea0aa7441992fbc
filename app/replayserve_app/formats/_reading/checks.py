"""Checks on a file's arrays, and the refusals and warnings that they lead to."""

from collections.abc import Mapping

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Warnings
from .._containers.names import is_under, listed
from .._containers.rows import Rows, pickle_refusal

IS_PICKLE = "is a pickle, which is never loaded"
LATE_REWARDS_SUSPECTED = (
    "Every episode's first reward is 0, as in files that store rewards one row late. "
    'If this is one, set stored_reward_timing="arrival".'
)


def require(arrays: Mapping[str, Rows], *names: str, nested: str = "", where: str = "") -> None:
    """Refuse `arrays` unless it has all of `names`, and has `nested` as either an array or a group."""
    missing = [nested] if nested and not any(is_under(name, nested) for name in arrays) else []
    missing += [name for name in names if name not in arrays]
    if missing:
        found = listed(arrays) or "nothing"
        raise BadFile(f"{where + ' ' if where else ''}is missing {listed(missing)}; it has {found}")


def refuse_pickle(name: str, rows: Rows) -> None:
    """Refuse an array that is needed, if it is a pickle. One that is not needed is skipped unread."""
    if rows.is_pickle:
        raise pickle_refusal(repr(name))


def common_length(arrays: Mapping[str, Rows], where: str = "") -> int:
    """The number of rows that all of `arrays` have. They are refused if they differ."""
    place = f" in {where}" if where else ""
    first = next(iter(arrays))
    for name, rows in arrays.items():
        if not rows.shape:
            refuse_pickle(name, rows)
            raise BadFile(f"has a single value for {name!r}{place}, where a row per step is needed")
        if rows.length != arrays[first].length:
            raise BadFile(
                f"has columns of unequal length{place}: {first!r} has {arrays[first].length} rows "
                f"but {name!r} has {rows.length}"
            )
    return arrays[first].length


def one_per_row(name: str, rows: Rows) -> Rows:
    """`rows` with shape (N,). They are refused unless each row is a single number."""
    refuse_pickle(name, rows)
    if not rows.is_numeric or not rows.shape or rows.column.width != 1:
        raise BadFile(f"needs one number per row in {name!r}, but that is {rows.dtype}{list(rows.shape)}")
    return rows.reshaped(()) if rows.column.shape else rows


def load_flags(name: str, rows: Rows) -> Array:
    flags, start = np.empty(rows.length, bool), 0
    for block in one_per_row(name, rows).blocks():
        if not np.isfinite(block).all():
            row = start + int(np.argmin(np.isfinite(block)))
            raise BadFile(f"has {block[row - start]} in row {row} of {name!r}, where a flag must be 0 or 1")
        flags[start : start + len(block)] = block != 0
        start += len(block)
    return flags


def load_scalar(name: str, rows: Rows) -> int:
    if not rows.is_numeric or rows.shape not in ((), (1,)):
        raise BadFile(f"needs a single number in {name!r}, but that is {rows.dtype}{list(rows.shape)}")
    return int(rows.load().item())


def check_successors(observations: Mapping[str, Rows], successors: Mapping[str, Rows], called: str) -> None:
    """Refuse next observations that differ from the observations in members, shape or being numeric.

    `successors` must already have the names of the observations. `called` is their name in the file.
    """
    if successors and successors.keys() != observations.keys():
        odd = sorted(successors.keys() ^ observations.keys())
        raise BadFile(f"has {called!r} with other members than the observations: {listed(odd)}")
    for name, rows in successors.items():
        expected = observations[name]
        if rows.is_pickle != expected.is_pickle:
            raise pickle_refusal(repr(called if rows.is_pickle else name))
        if rows.shape != expected.shape or rows.is_numeric != expected.is_numeric:
            raise BadFile(
                f"has {called!r} of {rows.dtype}{list(rows.shape)}, unequal to {name!r}, "
                f"which is {expected.dtype}{list(expected.shape)}"
            )


def skip_column(warnings: Warnings, name: str, reason: str) -> None:
    """Note a column that was left out. All such columns share one warning, which names the first few."""
    note = f"{name[:80]!r} {reason}"
    entry = warnings.entries.get("columns_skipped")
    if entry is None:
        warnings.add("columns_skipped", f"Some data was left out: {note}")
    elif note not in entry["message"]:
        entry["count"] += 1
        if entry["count"] <= Warnings.MAX_ROWS:
            entry["message"] += f"; {note}"


def unused_option(warnings: Warnings, option: str, reason: str) -> None:
    warnings.add(f"{option}_unused", f"The option {option} had no effect: {reason}.")


def warn_at(warnings: Warnings, code: str, message: str, rows: Array, row_numbering: str) -> None:
    """Warn about `rows`, if there are any. `row_numbering` tells the user what the numbers count."""
    if len(rows):
        warnings.add(code, f"{message} The numbers are {row_numbering}.", rows, len(rows))


def reaches_limit(ends: Array, limit: int | None, final_row: bool) -> Array:
    """Flag the ends of episodes that have `limit` steps or more.

    This finds the truncated episodes in formats that do not record why an episode ended.
    """
    reached = np.zeros(len(ends), bool)
    if limit is not None:
        last_rows = np.flatnonzero(ends)
        reached[last_rows] = np.diff(last_rows, prepend=-1) - final_row >= limit
    return reached


def looks_late(rewards: Rows, ends: Array, min_episodes: int = 3) -> bool:
    """Whether each episode's first reward seems to be the placeholder of rewards that are one row late."""
    if not rewards.is_numeric or rewards.column.width != 1 or ends.sum() < min_episodes:
        return False
    paid = np.concatenate([block.reshape(-1) != 0 for block in rewards.blocks()])
    is_first = np.concatenate([[True], ends[:-1]])
    is_second = is_first[:-1] & ~ends[:-1]  # It has an entry for each row from row 1 on.
    # Sparse rewards begin with zeros too, so the second row of every episode must have a reward.
    return bool(not paid[is_first].any() and is_second.any() and paid[1:][is_second].all())
