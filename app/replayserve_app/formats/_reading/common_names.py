"""The one table of the names under which people log the parts of a step.

A name is compared without its case and separators, and with or without a plural `s`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

# These are the roles of the option `columns`, and five more that a name can have:
#   done          an episode's end, for either reason
#   environment   which of several environments a row came from
#   step          a row's number within its episode
#   lengths       a number of steps for each episode
#   valid         which steps along an episode axis are not padding
_OBSERVATIONS = "observation obs ob obse obsv state statefeature"
_NAMES = {
    "observations": _OBSERVATIONS,
    "actions": "action act ac actiontaken chosenaction",
    "rewards": "reward rew rwd stepreward nextreward",
    "terminals": "terminal terminated terminate termination term isterminal isterminated nextterminated "
    "notterminal nonterminal",
    "timeouts": "timeout timedout truncated truncate truncation trunc istruncated istimeout nexttruncated "
    "timelimittruncated",
    "done": "done isdone donesfloat nextdone episodedone islast episodeend endofepisode notdone",
    "episode_starts": "episodestart isfirst isstart newepisode",
    "episode": " ".join(
        name + number
        for name in ("episode", "ep", "eps", "trajectory", "traj", "rollout")
        for number in ("", "id", "idx", "index", "num", "number", "no", "nr")
        if name + number != "rollout"  # Alone, that counts a learner's iterations.
    ),
    "environment": "envid envidx envindex envnum environmentid workerid actorid agentid agentindex",
    "step": "step timestep stepid stepidx stepindex stepnum stepnumber episodestep stepcount "
    "transitionnumber frameindex",
    "lengths": "episodelength episodelen eplen eplength trajlen trajlength seqlen",
    "valid": "valid validmask filled attentionmask mask",
}
# These count only if no other name fills the role.
_WEAK_NAMES = {
    "observations": "s o image img pixel",
    "next_observations": "sp ns nobs",
    "actions": "a",
    "rewards": "r",
    "timeouts": "infotimelimittruncated infostimelimittruncated",
    "done": "d",
    "environment": "env worker",
    "step": "t",
    "lengths": "length len",
}
# The option `columns` takes two of those five under the nearest of its own roles.
GIVEN_AS = {"done": "terminals", "environment": "episode"}
# A flag under one of these names is 0 where the episode ends.
_INVERTED = {"notdone", "notterminal", "nonterminal", "mask"}
# An observation's name may have these words before or after it, to say which of a step's two it is.
_EARLIER = ("prev", "previous", "last", "old")
_BEFORE = {"current", "cur", "curr", *_EARLIER}, {"t", "before"}
_AFTER = {"next", "new"}, {"next", "new", "prime", "after", "tp1"}
# With one of these words, a name such as `action_prob` is about a role, and is no part of it.
_ABOUT = {
    *("prob", "probability", "probabilitie", "logp", "logprob", "log", "logit", "dist", "distribution"),
    *("mask", "value", "mean", "std", "var", "noise", "space", "size", "shape", "name", "type", "count"),
}
_T_PLUS_ONE = re.compile(r"(?<=[_(\[{])t\+?1(?![0-9])", re.IGNORECASE)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\d_]+")

Form = Literal["whole", "group", "numbered", "worded"]


@dataclass(frozen=True)
class Meaning:
    """What a name says about its column.

    The form is `whole` for `obs`, `group` for `obs/pos`, `numbered` for `obs_3` and `worded` for `obs_x`. The
    stem of each of those is `obs`, as is that of `next_obs`. `part` is what follows the stem.
    """

    role: str
    stem: str
    form: Form = "whole"
    part: str = ""
    is_weak: bool = False
    is_earlier: bool = False  # This is set for names such as `prev_obs`.


def _table() -> dict[str, Meaning]:
    table: dict[str, Meaning] = {}
    for is_weak, names in ((True, _WEAK_NAMES), (False, _NAMES)):
        for role, spellings in names.items():
            for name in spellings.split():
                plural = [name + "s"] if len(name) > 1 else []
                table |= dict.fromkeys([name, *plural], Meaning(role, name, is_weak=is_weak))
    table["obs"] = table["ob"] = table["obses"] = Meaning("observations", "obs")
    for name, plain in [(name, each) for name, each in table.items() if each.role == "observations"]:
        for role, (before, after) in (("observations", _BEFORE), ("next_observations", _AFTER)):
            for spelling in [*(word + name for word in before), *(name + word for word in after)]:
                is_earlier = spelling.startswith(_EARLIER) or spelling.endswith("before")
                table.setdefault(spelling, replace(plain, role=role, is_earlier=is_earlier))
    del table["ot"], table["st"], table["news"], table["eps"], table["epss"]  # These mean something else.
    return table


_TABLE = _table()


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(_T_PLUS_ONE.sub("tp1", name).replace("'", " prime"))]


def is_inverted(name: str) -> bool:
    return "".join(words_of(name)).removesuffix("s") in _INVERTED


@lru_cache(1 << 14)
def meaning(name: str) -> Meaning | None:
    words = words_of(name)
    for slash in (i for i, letter in enumerate(name) if letter == "/"):
        group = _TABLE.get("".join(words_of(name[:slash])))
        if group and group.role in ("observations", "next_observations", "actions", "rewards"):
            return replace(group, form="group", part=name[slash + 1 :])
    if whole := _TABLE.get("".join(words)):
        is_successor = whole.role == "observations" and name.endswith("_")  # as in `s, a, r, s_`
        return replace(whole, role="next_observations") if is_successor else whole
    for cut in range(min(len(words) - 1, 4), 0, -1) if "/" not in name else ():
        if stem := _TABLE.get("".join(words[:cut])):
            return _part_of(stem, words[cut:])
    return None


def _part_of(stem: Meaning, words: list[str]) -> Meaning | None:
    if stem.role == "observations" and words[-1] in _AFTER[1] and len(words) > 1:
        stem, words = replace(stem, role="next_observations"), words[:-1]
    is_vector = stem.role in ("observations", "next_observations", "actions")
    if all(map(str.isdecimal, words)) and (is_vector or stem.role == "rewards"):
        return replace(stem, form="numbered", part="_".join(words))
    is_about = any(word.removesuffix("s") in _ABOUT for word in words) and not words[-1].isdecimal()
    is_about |= stem.role == "actions" and any(word.removesuffix("s") in _ABOUT - {"value"} for word in words)
    if is_vector and not stem.is_weak and not is_about:
        return replace(stem, form="worded", part="_".join(words))
    return None


def successor_names(name: str) -> set[str]:
    """How the successor of a column with any name is spelled, without case and separators."""
    key = "".join(words_of(name))
    return {*(word + key for word in _AFTER[0]), *(key + word for word in _AFTER[1])}


def roles_among(names: Iterable[str]) -> set[str]:
    """A lone `d` is left out, since only its values can show that it is a flag."""
    return {found.role for found in map(meaning, names) if found and found.stem != "d"}
