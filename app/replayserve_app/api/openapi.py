"""Models of query strings, and the reply schemas and examples that /docs shows."""

from typing import Annotated, Any, Literal

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

from replayserve import frame
from replayserve.errors import InvalidRequest

from ..buffers.options import BufferSettings
from ..sampling.recipe import Recipe
from ..store.catalog import NAME_PATTERN
from . import problems
from .bodies import parse

Name = Annotated[str, Path(examples=["pendulum"], json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})]

# Routes read their own bodies, so FastAPI does not know these models. `app` adds them to the document.
BODY_MODELS: list[type[BaseModel]] = []


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PinQuery(Query):
    fingerprint: str | None = Field(
        None, max_length=64, description="Use the dataset as it was when it had this."
    )


class ViewQuery(PinQuery):
    view: str | None = Field(
        None, description="A view's recipe, as JSON.", examples=['{"top_fraction": 0.1}']
    )

    def recipe(self) -> Recipe | None:
        try:
            return parse(Recipe, self.view) if self.view else None
        except InvalidRequest as error:
            raise InvalidRequest(f"view: {error}") from None


class ProblemDocument(BaseModel):
    type: str
    title: str
    status: int
    code: str = Field(examples=["invalid_request"])
    detail: str = Field(examples=["batch_size is 0: Input should be greater than or equal to 1"])
    request_id: str
    setting: str | None = Field(None, description="In a 408: the buffer's setting that held the call back.")
    choices: dict[str, Any] | None = Field(
        None, description="For an upload that needs the option `columns`: the file's columns, and a guess."
    )


class ColumnInfo(BaseModel):
    dtype: str = Field(description="A NumPy dtype, or `str` for text.", examples=["float32"])
    shape: list[int] = Field(examples=[[3]])
    codec: str = Field("", description="Only if the rows are stored encoded: jpeg, png, zstd or video.")


class Place(BaseModel):
    episode: int = Field(description="Its number in the whole dataset, whatever the view.")
    step: int


class DataWarning(BaseModel):
    code: str = Field(examples=["unfinished_episodes"])
    count: int
    message: str
    rows: list[int] = Field(description="The first few cases, numbered as the message says.")
    places: list[Place | None] = Field(
        [],
        description="The step that each of `rows` became, or null if it became none. Absent for a buffer, "
        "with no rows, and if the release that stored them kept no places and they cannot be derived.",
    )


class DatasetInfo(BaseModel):
    name: str = Field(examples=["pendulum"])
    aliases: list[str] = Field([], description="The other names that it answers to. Absent if it has none.")
    fingerprint: str
    pin: str = Field(description="Send it as `fingerprint` to pin the named splits as well as the steps.")
    format: str = Field(examples=["d4rl"])
    alignment: str = Field(description="Where the source keeps the reward of an action.")
    total_episodes: int
    total_steps: int
    total_transitions: int
    has_first_timesteps: bool = Field(description="Whether a stored episode lost its start in a buffer.")
    discrete_action: bool
    action_size: int
    action_parts: dict[str, list[int]] = Field(description="The start and stop of each joined action.")
    columns: dict[str, ColumnInfo]
    image_storage: str | None = Field(description="How the import stored frames, and its other choices.")
    tuples: list[str] = Field(description="The branches whose members form a tuple.")
    splits: dict[str, int] = Field(description="The splits that the file names, with their episode counts.")
    device: str = Field(examples=["cpu"])
    shards: list[dict[str, Any]] = Field([], description="With --ray: each one's node, episodes and bytes.")
    nbytes: int
    read_only: bool
    attributes: dict[str, Any] = Field(description="The file's own metadata.")
    warnings: list[DataWarning]
    normalization: dict[str, Any] = Field(description="A view's numbers, for (x + shift) * scale.")


class StorageInfo(BaseModel):
    name: str = Field(examples=["pendulum"])
    fingerprint: str
    first_fingerprint: str = Field(description="The fingerprint that it had before any append.")
    generation: str = Field(description="The folder, within `folder`, that has the columns' files.")
    total_rows: int = Field(description="The rows of each column: one per step, and one more per episode.")
    columns: dict[str, ColumnInfo] = Field(description="As they are stored, whatever a view makes of them.")
    heap_bytes: dict[str, int] = Field(description="The size of each encoded column's heap.")
    machine: str = Field(description="The same for all processes on the server's machine.")
    folder: str = Field(description="The dataset's folder on that machine.")
    folder_in_store: str | None = Field(description="The same, relative to the data folder if it is in that.")


class Unavailable(BaseModel):
    """Something that is stored in the data folder, but that this server cannot serve."""

    name: str
    state: Literal["damaged", "unreadable", "too_large", "owned_elsewhere"]
    cause: str


class DatasetList(BaseModel):
    datasets: list[DatasetInfo]
    unavailable: list[Unavailable]


class EpisodeEntry(BaseModel):
    index: int
    length: int
    return_: float | None = Field(alias="return", description="Null if it is not finite.")
    terminated: bool
    truncated: bool
    task: str | None = Field(None, description="That of its first step, if there is such a text column.")
    source_index: int | None = Field(
        None, description="Its number in the whole dataset. Only in a view that leaves episodes out."
    )


class EpisodeList(BaseModel):
    total: int
    episodes: list[EpisodeEntry]
    offset: int | None = Field(None, description="Only with `around`: where the page starts.")


class BufferInfo(BufferSettings):
    name: str
    size: int
    waiting: int = Field(description="Steps of episodes that have not ended, with complete_episodes_only.")
    total_added: int
    total_sampled: int
    columns: dict[str, ColumnInfo]
    tuples: list[str]
    discrete_action: bool | None
    action_size: int | None
    action_parts: dict[str, list[int]]
    device: str | None
    nbytes: int
    warnings: list[DataWarning]
    normalization: dict[str, Any] = Field({}, description="Only with a view: its shifts and scales.")


class BufferList(BaseModel):
    buffers: list[BufferInfo]
    unavailable: list[Unavailable]


BINARY_TYPES = frame.MEDIA_TYPE, "application/octet-stream"
_BYTES = {"schema": {"type": "string", "format": "binary"}}
FRAME: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "A frame: a msgpack map of `meta`, `arrays`, `pad` and `data`.",
        "content": {frame.MEDIA_TYPE: _BYTES},
    }
}
_PROBLEM = {problems.MEDIA_TYPE: {"schema": ProblemDocument.model_json_schema()}}
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Refused; `detail` names the cause.", "content": _PROBLEM},
    "5XX": {"description": "Overloaded, or the disk is full.", "content": _PROBLEM},
}


def body(
    model: type[BaseModel] | None = None, *binary_types: str, **examples: dict[str, Any]
) -> dict[str, Any]:
    """Describe a route's request body, as its `openapi_extra`: JSON for `model`, and any `binary_types`."""
    content: dict[str, Any] = {}
    if model:
        BODY_MODELS.append(model)
        content["application/json"] = {
            "schema": {"$ref": f"#/components/schemas/{model.__name__}"},
            "examples": {name: {"value": value} for name, value in examples.items()},
        }
    return {"requestBody": {"required": True, "content": content | dict.fromkeys(binary_types, _BYTES)}}
