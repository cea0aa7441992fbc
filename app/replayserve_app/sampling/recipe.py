"""A view's JSON recipe."""

import sys
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_SEED = 2**53
_MOST_PARENTS = 32
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Index = Annotated[int, Field(ge=0, le=2**62)]
# Validation stops at the first bad index, since a million floats would otherwise give a million errors.
Indices = Annotated[list[Index], Field(fail_fast=True)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Bounds = tuple[float | None, float | None]
# {"shift": ..., "scale": ...}, or one such dict for each observation, nested as the observations are.
Numbers = dict[str, Any] | list[Any]
Method = Literal["standard", "min_max", "quantile"]
Value = str | bool | int | float


def _check_values(given: Any) -> Any:
    """A union of these types would give an error for each of them, and for each value."""
    for value in given if isinstance(given, list) else [given]:
        if not isinstance(value, Value) or not (isinstance(value, str) or abs(value) <= sys.float_info.max):
            raise ValueError("give text, a bool or a finite number, or a list of them")
    return given


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Split(Strict):
    part: Literal["train", "test"]
    train_fraction: Fraction = 0.9
    seed: Seed = 0


class Subsample(Strict):
    fraction: Fraction
    shuffle: bool = True
    seed: Seed = 0


class Recipe(Strict):
    """Applied in the order of its keys. The stored data is never changed."""

    parent: "Recipe | None" = Field(None, description="A view to apply the other keys to.")
    rewards_from: str | tuple[str, Index] | None = Field(
        None, description="Take rewards from this column, or from one number of each of its rows."
    )
    unfinished: bool = Field(True, description="Keep the episodes that end in no terminal and no time limit.")
    where: dict[str, Annotated[Value | list[Value], BeforeValidator(_check_values)]] | None = Field(
        None,
        max_length=1024,
        description="Keep the episodes in which each of these columns has such a value at some step.",
    )
    episodes: Indices | None = None
    exclude: Indices | None = Field(None, description="Leave out these episodes, numbered as in `episodes`.")
    ending: Literal["terminated", "truncated", "unfinished"] | None = Field(
        None, description="Keep the episodes that end in a terminal, at a time limit, or in neither."
    )
    min_return: float | None = None
    max_return: float | None = None
    top_fraction: Fraction | None = Field(None, description="The share of episodes with the highest returns.")
    split: Split | str | None = Field(
        None, description="A random split of episodes, or one that the file names."
    )
    subsample: Subsample | None = Field(None, description="Keep a share of the transitions.")
    reward_clip: Bounds | None = None
    reward_normalize: Literal["min_max", "standard", "return_range"] | Numbers | None = None
    reward_scale: float = 1.0
    reward_shift: float = 0.0
    observation_normalize: Literal["standard", "min_max"] | Numbers | None = None
    action_normalize: Literal["min_max"] | Numbers | None = None
    normalize: dict[str, Method | Numbers] | None = Field(
        None, description="A method, or numbers, for each of these columns or branches."
    )
    action_clip: Bounds | None = None
    eps: float = Field(1e-3, ge=0, description="Added to the standard deviation by `standard`.")

    @model_validator(mode="after")
    def _check_bounds(self) -> "Recipe":
        for name, bounds in (("reward_clip", self.reward_clip), ("action_clip", self.action_clip)):
            low, high = bounds or (None, None)
            if low is not None and high is not None and low > high:
                raise ValueError(f"{name} is [{low}, {high}]; give the lower bound first")
        return self

    @model_validator(mode="after")
    def _check_depth(self) -> "Recipe":
        ancestor, parents = self.parent, 0
        while ancestor:
            ancestor, parents = ancestor.parent, parents + 1
        if parents > _MOST_PARENTS:
            raise ValueError(
                f"a view may have {_MOST_PARENTS} parents at most; copy() one, and go on from that"
            )
        return self

    @property
    def chooses_episodes(self) -> bool:
        choices = self.episodes, self.ending, self.min_return, self.max_return, self.top_fraction, self.split
        is_chosen = any(choice is not None for choice in choices)
        return is_chosen or bool(self.where or self.exclude) or not self.unfinished

    def key(self) -> str:
        return self.model_dump_json(exclude_defaults=True)
