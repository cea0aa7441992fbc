"""The option `goals`: how each further draw of a transition chooses its step."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from .recipe import Strict

SHARES = ("current", "final", "episode", "future", "random")  # no release may change this order
_TOLERANCE = 1e-6  # lets shares come from float32

Share = Annotated[float, Field(ge=0, le=1)]
Distance = Annotated[int, Field(ge=0, le=2**62)]


class GoalRule(Strict):
    """Chooses a step `g` for step `t` of an episode whose last transition is `L`. Give shares, or `ahead`."""

    current: Share = Field(0, description="The share of goals at `t`.")
    final: Share = Field(0, description="The share of goals at `L`.")
    episode: Share = Field(0, description="The share that is uniform on `0..L`.")
    future: Share = Field(0, description="The share that is uniform on `min(t + min_offset, L)..L`.")
    random: Share = Field(0, description="The share that is uniform on all transitions.")
    min_offset: Distance = 1
    discount: float | None = Field(
        None, ge=0, lt=1, description="Future goals go one step further with this probability, up to `L`."
    )
    ahead: Distance | None = Field(None, description="The goal is at `min(t + ahead, L)`.")
    toward: str | None = Field(
        None, description="With `ahead`: no further than this goal, if that is `t` or later in the episode."
    )
    source: str = Field("observations", description="The field or branch that is read at the goal's step.")

    @property
    def shares(self) -> list[float]:
        return [getattr(self, name) for name in SHARES]


def check_goals(goals: Mapping[str, GoalRule]) -> None:
    """Raise ValueError for all that is wrong whatever the columns are."""
    for name, rule in goals.items():
        if not 0 < len(name) <= 128 or "/" in name or name.startswith(("#", "_")):
            raise ValueError(
                f"the goal {name!r:.100} needs a name of 1 to 128 characters, with no '/', "
                "that starts with neither '#' nor '_'"
            )
        if flaw := _flaw(rule, goals):
            raise ValueError(f"the goal {name!r} {flaw}")
    for name in goals:
        chain = [name]
        while (target := goals[chain[-1]].toward) is not None:
            chain.append(target)
            if target in chain[:-1]:
                raise ValueError(f"goals go toward each other in a circle: {' -> '.join(chain):.1000}")


def _flaw(rule: GoalRule, goals: Mapping[str, GoalRule]) -> str | None:
    given = {name: share for name, share in zip(SHARES, rule.shares, strict=True) if share}
    if rule.ahead is not None:
        others = [*given, *sorted(rule.model_fields_set & {"min_offset"})]
        if others := others + ["discount"] * (rule.discount is not None):
            return f"has ahead, which fixes its step, so leave out {', '.join(others)}"
        if rule.toward is not None and rule.toward not in goals:
            return f"goes toward the unknown goal {rule.toward!r:.100}; choose from: {', '.join(goals)}"
        return None
    if rule.toward is not None:
        return "has toward, which needs ahead"
    if not given:
        return f"needs ahead, or shares that add up to 1: {', '.join(SHARES)}"
    if abs(sum(given.values()) - 1) > _TOLERANCE:
        listed = ", ".join(f"{name} {share:g}" for name, share in given.items())
        return f"has shares that add up to {sum(given.values()):.7g} and not to 1: {listed}"
    return None
