"""A buffer's settings, and the options of requests to it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from ..model import Warnings
from ..sampling.options import Draw, TransitionContent, WindowContent
from ..sampling.recipe import Index, Recipe, Strict
from .views import check_recipe

BufferRecipe = Annotated[Recipe, AfterValidator(check_recipe)]


class BufferSettings(Strict):
    capacity: int = Field(ge=1, le=2**53, description="Steps held. Final observations are not counted.")
    n_streams: int = Field(
        1, ge=1, le=2**20, description="One per environment or actor; they share the capacity evenly."
    )
    complete_episodes_only: bool = Field(
        False, description="Steps wait until their episode ends, then enter one ring."
    )
    alpha: float | None = Field(None, ge=0, le=100, description="Draw in proportion to priority^alpha.")
    min_size: int = Field(0, ge=0, description="Sampling waits until the buffer has this many steps.")
    samples_per_insert: float | None = Field(
        None, gt=0, le=1e12, description="Hold sampled rows per added step near this."
    )
    slack: float = Field(1024, ge=0, description="How many rows sampling may be ahead of that, or behind.")
    durable: bool = Field(True, description="Keep acknowledged steps through a crash or a restart.")
    autoreset: Literal["next_step"] | None = Field(
        None, description="Drop the row that a Gymnasium vector environment emits after an episode's end."
    )

    @property
    def n_rings(self) -> int:
        return 1 if self.complete_episodes_only else self.n_streams

    @property
    def ring_size(self) -> int:
        return self.capacity // self.n_rings

    @model_validator(mode="after")
    def _check_sizes(self) -> "BufferSettings":
        if not self.ring_size:
            raise ValueError(
                f"capacity is {self.capacity}, which leaves no room for each of {self.n_streams} streams"
            )
        if self.min_size > self.n_rings * self.ring_size:
            raise ValueError(
                f"min_size is {self.min_size}, more than the {self.n_rings * self.ring_size} steps that fit"
            )
        return self


class WaitOptions(Strict):
    timeout: float | None = Field(
        None, ge=0, le=86400, description="Seconds to wait for other clients; 60 by default."
    )


class SourceCases(Strict):
    """Cases of a warning that only the sender can see, since it knows the whole source."""

    count: Index = Field(ge=1)
    rows: list[Index] = Field(max_length=Warnings.MAX_ROWS)


class AddOptions(WaitOptions):
    """The `meta` of an add."""

    writer: str | None = Field(None, min_length=1, max_length=128)
    sequence: Index | None = None
    reset_rows: bool = Field(True, description="False says that every row is a step, so none is dropped.")
    warnings: dict[Literal["inner_terminals", "steps_evicted"], SourceCases] | None = None

    @model_validator(mode="after")
    def _check_pair(self) -> "AddOptions":
        if (self.writer is None) != (self.sequence is None):
            raise ValueError("give both writer and sequence, or neither")
        return self


class BufferDraw(Draw, WaitOptions):
    order: Literal["uniform"] = "uniform"
    view: BufferRecipe | None = Field(None, description="Transforms that need no statistics.")
    beta: float | None = Field(None, ge=0, le=100, description="Add importance `weights`, (p / p_min)^-beta.")
    full_stacks_only: bool = Field(False, description="Draw only steps whose frame stack needs no padding.")


class BufferTransitionRequest(TransitionContent, BufferDraw):
    """Batches of transitions from a buffer. `indices` are step ids."""


class BufferWindowRequest(WindowContent, BufferDraw):
    """Batches of windows from a buffer. `indices` are the ids of their first real steps."""
