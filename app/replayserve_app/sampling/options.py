"""The options of a sample request: which items to draw, and what to send of each."""

import random
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from replayserve._arrays.nesting import branches_of
from replayserve.options import Order, Padding, ReturnUntil, RewardTiming

from .goal_rules import GoalRule, check_goals
from .recipe import MAX_SEED, Indices, Recipe, Seed, Strict

Count = Annotated[int, Field(ge=1, le=2**53)]
Length = Annotated[int, Field(ge=1, le=2**31)]
Discount = Annotated[float, Field(ge=0, le=1)]
Offsets = Annotated[
    tuple[Annotated[int, Field(ge=-(2**31), le=2**31)], ...], Field(min_length=1, fail_fast=True)
]


class ReturnRule(NamedTuple):
    """The options of a request that say how rewards are summed."""

    gamma: float
    stops_at_terminals: bool
    failure_reward: float | None


class Draw(Strict):
    """Which items are chosen."""

    batch_size: Count | None = Field(None, description="Rows per batch. Required unless `indices` is given.")
    seed: Seed | None = Field(
        None, description="Which series of batches. Random by default; the reply names it."
    )
    step: int = Field(0, ge=0, le=MAX_SEED, description="The number of the first batch in the series.")
    n_batches: Count = Field(1, description="Batches `step`, `step + 1`, ..., joined along axis 0.")
    rank: int = Field(0, ge=0, description="This rank gets batch `step * world_size + rank` of the series.")
    world_size: Length = 1
    indices: Indices | None = Field(None, min_length=1, description="These items, as one batch.")
    order: Order = Field(
        "uniform", description="With replacement; one permutation after another; or in order."
    )

    @property
    def count(self) -> int:
        return len(self.indices) if self.indices else (self.batch_size or 0) * self.n_batches

    def choose_seed(self) -> int:
        return random.getrandbits(53) if self.seed is None else self.seed

    def describe(self, seed: int) -> dict[str, int]:
        """Return the entries of a reply's `meta` that identify the draw."""
        batch_size = self.count // self.n_batches
        return {"seed": seed, "step": self.step, "batch_size": batch_size, "n_batches": self.n_batches}

    @model_validator(mode="after")
    def _check_draw(self) -> "Draw":
        if self.indices is None and self.batch_size is None:
            raise ValueError("give batch_size, or indices")
        if self.indices and (self.n_batches != 1 or self.batch_size not in (None, len(self.indices))):
            raise ValueError("indices are one batch; leave out batch_size and n_batches")
        if self.rank >= self.world_size:
            raise ValueError(f"rank is {self.rank}, and must be below world_size, {self.world_size}")
        if self.world_size > 1 and self.seed is None:
            raise ValueError("world_size above 1 needs a seed, the same for every rank")
        if self.step and (self.step + self.n_batches) * self.world_size * (self.batch_size or 1) > 2**62:
            raise ValueError(f"step {self.step} lies beyond row 2^62 of the series; use a lower one")
        return self


class DatasetDraw(Draw):
    view: Recipe | None = None
    fingerprint: str | None = Field(
        None, max_length=64, description="Use the dataset as it was when it had this."
    )
    plan: bool = Field(False, description="Send the numbers of the rows, for the client to gather.")
    codecs: tuple[str, ...] = Field(
        (), max_length=16, description="Rows that are stored in these codecs may be sent undecoded."
    )


class BatchContent(Strict):
    """What is sent of each item."""

    fields: tuple[str, ...] | None = Field(
        None,
        min_length=1,
        max_length=1024,
        description="Exactly these. A branch selects all that is under it.",
    )
    float32: bool = Field(True, description="Cast float64 columns to float32.")
    n_frames: Length = Field(1, description="Image observations hold this many frames, oldest first.")
    frame_padding: Padding = Field("zero", description="What stands for frames before an episode's start.")
    return_gamma: Discount = Field(1.0, description="The discount of `returns_to_go`.")
    return_until: ReturnUntil = Field(
        "end", description="Returns stop at the episode's end, or at a terminal."
    )
    failure_reward: float | None = Field(
        None, description="A stretch with this last reward `r` has the return `r / (1 - return_gamma)`."
    )
    reward_timing: RewardTiming = Field(
        "action", description="With `arrival`, `rewards` is the reward that came with the observation."
    )
    share_frames: bool = Field(False, description="Send each image once, and stacks as row numbers.")

    @property
    def shape_key(self) -> tuple[Any, ...]:
        """A cache key made of the options that decide which arrays a batch has, and their shapes."""
        return self.fields, self.float32, self.n_frames

    @property
    def return_rule(self) -> ReturnRule:
        return ReturnRule(self.return_gamma, self.return_until == "terminal", self.failure_reward)

    @model_validator(mode="after")
    def _check_returns(self) -> "BatchContent":
        if self.failure_reward is not None and self.return_gamma == 1:
            raise ValueError(
                "failure_reward is divided by 1 - return_gamma, and return_gamma is 1; give one below 1"
            )
        return self


class TransitionContent(BatchContent):
    n_steps: Length = Field(
        1, description="Steps per transition, cut at a terminal and at the episode's end."
    )
    gamma: Discount = 0.99
    goals: dict[str, GoalRule] | None = Field(
        None, max_length=64, description="Further draws. Each adds the fields `<name>` and `<name>_offsets`."
    )

    @property
    def shape_key(self) -> tuple[Any, ...]:
        sources = self.goals and tuple((name, rule.source) for name, rule in self.goals.items())
        return super().shape_key, self.n_steps > 1, sources or None

    @model_validator(mode="after")
    def _check_transitions(self) -> "TransitionContent":
        if self.reward_timing == "arrival" and self.n_steps != 1:
            raise ValueError(f"reward_timing 'arrival' needs n_steps=1, not {self.n_steps}")
        if self.goals:
            check_goals(self.goals)
        return self


class WindowContent(BatchContent):
    length: Length | None = Field(None, description="Steps per window. Required unless `offsets` is given.")
    offsets: dict[str, Offsets] | None = Field(
        None,
        max_length=1024,
        description="Every step anchors one window. These fields have the steps at these distances from it, "
        "clamped to the episode, and the others have the anchor's row.",
    )
    pad_before: int = Field(0, ge=0, description="A window may start this many steps before its episode.")
    pad_after: int = Field(0, ge=0, description="A window may end this many steps after its episode.")
    padding: Padding = "zero"
    lengths: dict[str, Length] | None = Field(None, description="Send only the first steps of these fields.")
    stride: Length = Field(1, description="The distance between the starts of consecutive windows.")
    cross_episodes: bool = Field(
        False, description="Windows run on into the next episode, and each final observation is a row."
    )

    @model_validator(mode="after")
    def _check_crossing(self) -> "WindowContent":
        for name in ("offsets", "pad_before", "pad_after") if self.cross_episodes else ():
            if getattr(self, name) not in (None, 0):
                raise ValueError(
                    f"with cross_episodes no window stops at an episode's end, so leave out {name}"
                )
        return self

    @model_validator(mode="after")
    def _check_offsets(self) -> "WindowContent":
        if self.offsets is None:
            return self
        for name in ("length", "lengths", "pad_before", "pad_after"):
            if getattr(self, name):
                raise ValueError(f"offsets say which steps a window has, so leave out {name}")
        if self.padding == "zero" and "padding" in self.model_fields_set:
            raise ValueError("offsets are clamped to the episode, so leave out padding='zero', and use masks")
        return self

    @model_validator(mode="after")
    def _check_lengths(self) -> "WindowContent":
        if self.length is None:
            if self.offsets is None:
                raise ValueError("give length, or offsets")
            return self
        for name, pad in (("pad_before", self.pad_before), ("pad_after", self.pad_after)):
            if pad >= self.length:
                raise ValueError(f"{name} is {pad}, and must be below length, {self.length}")
        for name, length in (self.lengths or {}).items():
            if length > self.length:
                raise ValueError(f"lengths[{name!r}] is {length}, and must be at most length, {self.length}")
        return self

    @property
    def shape_key(self) -> tuple[Any, ...]:
        return super().shape_key, self.length, tuple((self.offsets or self.lengths or {}).items())

    @property
    def numbering_key(self) -> tuple[Any, ...]:
        """A cache key made of the options that decide which windows there are."""
        return self.shortest_episode, self.stride, self.cross_episodes

    @property
    def shortest_episode(self) -> int:
        """The length of an episode that has exactly one window. Each further step adds one."""
        return (self.length or 1) - self.pad_before - self.pad_after

    def offsets_of(self, name: str) -> Sequence[int] | None:
        """Return the steps that the array `name` has, counted from its window's start or anchor.

        None stands for the anchor alone, with no time axis. The result is hashable, and takes no more memory
        than the request did, since the limits have yet to be checked.
        """
        nearest_first = reversed(branches_of(name))
        if self.length is None:
            offsets = self.offsets or {}
            return next((offsets[branch] for branch in nearest_first if branch in offsets), None)
        lengths = self.lengths or {}
        return range(next((lengths[branch] for branch in nearest_first if branch in lengths), self.length))


class TransitionRequest(TransitionContent, DatasetDraw):
    """Batches of transitions from a dataset."""


class WindowRequest(WindowContent, DatasetDraw):
    """Batches of windows from a dataset."""
