"""Finds columns that look like a flag, a reward or a successor, and that a reader did not use as one.

Such a column is compared with the episodes as they were read. If it agrees with them, it says nothing new.
"""

import json
from collections.abc import Iterable, Iterator

import numpy as np

from ...model import Array, Column, Piece, Warnings
from ...schema import REWARD_PARTS
from .common_names import GIVEN_AS, is_inverted, meaning, words_of

_CALLED = {
    "terminals": "a terminal flag",
    "timeouts": "a timeout flag",
    "done": "the flag of an episode's end",
    "episode_starts": "the flag of an episode's start",
    "episode": "an episode's id",
    "environment": "an environment's id",
    "rewards": "a reward",
    "next_observations": "a next observation",
}
_IDS = ("episode", "environment")
# A longer name, such as `env_done` or `raw_reward`, resembles a role if it has one of these words.
_TELLING_WORDS = {
    "timeouts": {"timeout", "truncated", "truncation", "trunc", "timelimit"},
    "terminals": {"terminal", "terminated", "termination"},
    "done": {"done", "over", "gameover", "finished", "ended", "eoe"},
    "rewards": {"reward", "rew"},
}
_ABOUT_OTHER_STEPS = {
    "prev",
    "previous",
    "last",
    "total",
    "sum",
    "cum",
    "cumulative",
    "episode",
    "mean",
    "avg",
}


def resembled_role(name: str) -> str | None:
    """The role, among those that a misreading could come from, that the name suggests."""
    last = name.rpartition("/")[2]
    for found in (meaning(name), meaning(last)):
        is_sure = found and (not found.is_weak or found.role == "timeouts")
        if found and is_sure and found.role in _CALLED:
            return found.role
    if is_inverted(last):
        return "terminals"
    words = {word.removesuffix("s") for word in words_of(last)}
    if words_of(last)[-1:] in (["end"], ["ends"]):  # But `end_effector` is no flag.
        return "done"
    for role, telling in _TELLING_WORDS.items():
        if words & telling and not (role == "rewards" and words & _ABOUT_OTHER_STEPS):
            return role
    return None


def may_hide_roles(columns: dict[str, Column]) -> bool:
    """Whether any of a dataset's columns is named like a flag, a reward or a successor."""
    return any(_role_of(name, column, True) not in (None, *_IDS) for name, column in columns.items())


def watch_lookalikes(
    pieces: Iterable[Piece], columns: dict[str, Column], warnings: Warnings, remedy: str | None
) -> Iterator[Piece]:
    """Pass `pieces` on, and warn at the end. `remedy` is what must precede the option `columns`."""
    has_rewards = "missing_rewards" not in warnings.entries
    watched = [
        _Lookalike(name, role)
        for name, column in columns.items()
        if (role := _role_of(name, column, has_rewards)) is not None
    ]
    opens_episode, has_terminals = True, False
    for piece in pieces:
        ends = np.zeros(len(piece.columns["rewards"]), bool)
        ends[piece.ends["stop"] - 1] = True
        starts = np.append(opens_episode, ends[:-1])
        for lookalike in watched:
            lookalike.compare(piece, starts, ends)
        opens_episode, has_terminals = bool(ends[-1]), has_terminals or bool(piece.columns["terminals"].any())
        yield piece
    if unused := [each for each in watched if each.was_ignored(has_terminals)]:
        warnings.add("columns_unused", _message(unused, remedy), count=len(unused))


def _role_of(name: str, column: Column, has_rewards: bool) -> str | None:
    if name in ("observations", "actions", "rewards", "terminals", REWARD_PARTS) or not column.is_array:
        return None
    own = name.removeprefix("extras/").removeprefix("observations/")
    role = resembled_role(own)
    if role == "rewards" and has_rewards and "/" in own and (meaning(own.rpartition("/")[2]) is None):
        return None  # Environments report the parts of a reward in their infos, as in `infos/reward_ctrl`.
    is_part_of_observation = name.startswith("observations/") and meaning(own) is None
    if is_part_of_observation or (column.width > 1 and role not in ("rewards", "next_observations")):
        return None
    return role


class _Lookalike:
    def __init__(self, name: str, role: str) -> None:
        self.name, self.role = name, role
        self._differs = role == "next_observations"
        self._is_flag, self._is_ever_set = True, False
        self._previous: Array | None = None

    def compare(self, piece: Piece, starts: Array, ends: Array) -> None:
        values = piece.columns[self.name].reshape(len(ends), -1)
        if self.role == "rewards":
            rewards = piece.columns["rewards"][:, None]
            self._differs = self._differs or not np.allclose(values, rewards, equal_nan=True)
        elif self.role in _IDS:
            before = np.concatenate([values[:1] if self._previous is None else self._previous, values[:-1]])
            self._differs |= bool(((values != before)[:, 0] & ~starts).any())
            self._previous = values[-1:]
        elif self.role != "next_observations":
            numbers = np.nan_to_num(values[:, 0])
            self._is_flag &= bool(((numbers == 0) | (numbers == 1)).all())
            flags = (numbers != 0) ^ is_inverted(self.name.rpartition("/")[2])
            truncated = np.zeros_like(ends)
            truncated[ends] = piece.ends["truncated"]
            terminals = piece.columns["terminals"]
            explained = {"terminals": terminals, "timeouts": truncated, "done": terminals | truncated}
            self._differs |= bool((flags & ~explained.get(self.role, starts)).any())
            self._is_ever_set |= bool(flags.any())

    def was_ignored(self, has_terminals: bool) -> bool:
        # If no episode was read as terminated, a `done` on their ends still tells something.
        hides_terminals = self.role == "done" and self._is_ever_set and not has_terminals
        return self._is_flag and (self._differs or hides_terminals)


def _message(unused: list[_Lookalike], remedy: str | None) -> str:
    names = [each.name.removeprefix("extras/") for each in unused]
    notes = [
        f"{name!r:.100} looks like {_CALLED[each.role]}" for name, each in zip(names, unused, strict=True)
    ]
    message = f"Some columns were kept but not used for what their names suggest: {'; '.join(notes[:20])}."
    if remedy is None:
        return message
    role = GIVEN_AS.get(unused[0].role, unused[0].role)
    chosen = [name for name, each in zip(names, unused, strict=True) if each.role == unused[0].role]
    is_one_array = role == "next_observations" and len(chosen) <= 20
    option = json.dumps({role: chosen if is_one_array and len(chosen) > 1 else chosen[0]}, ensure_ascii=False)
    return f"{message} To use one, set {remedy}columns={option:.1000}."
