"""The options that a user can give to readers, whether on the command line, in a query or in the SDK."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

Role = Literal[
    "observations",
    "next_observations",
    "actions",
    "rewards",
    "terminals",
    "timeouts",
    "episode",
    "episode_starts",
]
_COLUMNS_EXAMPLE = '{"observations": ["state", "camera*"], "actions": "command"}'


def _parse_columns(given: Any) -> Any:
    """A command line and a query have the mapping as JSON. One name stands for a list of one."""
    if isinstance(given, str):
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            raise ValueError(f"give a JSON object such as {_COLUMNS_EXAMPLE}") from None
    if not isinstance(given, dict):
        return given
    return {role: [names] if isinstance(names, str) else names for role, names in given.items()}


Columns = Annotated[
    dict[Role, list[str]], BeforeValidator(_parse_columns), WithJsonSchema({"type": "string"})
]


class BaseOptions(BaseModel):
    """The reader options as formats see them.

    Callers use the subclass `ReaderOptions`, which also checks `format` against the registry. That check
    cannot be here, because the registry imports every format and every format imports this module.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: str | None = None
    discrete_action: bool | None = Field(
        default=None, description="Whether actions are discrete, overriding the file and its dtype."
    )
    action_size: int | None = Field(
        default=None,
        ge=1,
        le=2**31,
        description="The number of discrete actions, for data in which the highest is never taken.",
    )
    episode_ends: Literal["flags", "timeouts"] | None = Field(
        default=None,
        description="`flags` ends episodes at terminals and timeouts. `timeouts` is for AntMaze, whose "
        "terminals come in runs inside an episode and then stay on their steps.",
    )
    max_episode_steps: int | None = Field(
        default=None,
        ge=1,
        le=2**53,
        description="A time limit for files with no timeouts, counted from each episode's start.",
    )
    stored_reward_timing: Literal["action", "arrival"] | None = Field(
        default=None,
        description="Whether the file keeps a reward on the row of its `action`, or one row late, with "
        "the `arrival` of the next observation.",
    )
    kind: Literal["single", "turn_based", "simultaneous"] | None = Field(
        default=None, description="PantheonRL: the kind of recording."
    )
    observation_size: int | None = Field(
        default=None, ge=1, le=2**31, description="PantheonRL: the number of columns in one observation."
    )
    agent: Literal["ego", "partner"] | None = Field(
        default=None, description="PantheonRL: the player whose moves become steps; `ego` by default."
    )
    image_size: int | None = Field(
        default=None,
        ge=1,
        le=4096,
        description="Resize image observations to this height and width. MINERVA's default is 84.",
    )
    image_storage: Literal["raw", "source", "zstd", "jpeg"] | None = Field(
        default=None,
        description="How frames are stored: decoded (`raw`), in the file's own encoding (`source`), "
        "compressed exactly (`zstd`), or as `jpeg` of quality 95, which is lossy.",
    )
    last_row: Literal["final", "step"] | None = Field(
        default=None,
        description="RLDS: whether an episode's last row is its `final` observation or a `step`. By default "
        "it is a step if any last row has an action or a reward.",
    )
    columns: Columns | None = Field(
        default=None,
        description="Logs and robot formats: a name, a glob or a list for a role, in JSON: "
        f"`{_COLUMNS_EXAMPLE}`.",
    )
    layout: Literal["flat", "episode_first", "time_first"] | None = Field(
        default=None,
        description="Logs: whether arrays are (steps, ...), (episodes or environments, steps, ...) or "
        "(steps, environments, ...). By default their shapes and values decide.",
    )
    autoreset: Literal["next_step"] | None = Field(
        default=None,
        description="`next_step` drops the row that a Gymnasium 1.x vector environment emits after an "
        "episode's end, which only resets it.",
    )
    merge: bool | None = Field(
        default=None,
        description="Whether a folder of like files is one dataset. It is by default, except in `serve`.",
    )
