"""Steps on their way into a buffer, and the checks that an add must pass first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from replayserve.errors import InvalidRequest

from .. import schema
from ..model import TEXT, Array, Column, Header, is_observation
from .columns import action_members, joined_actions, sum_rewards, with_text_as_extras

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

# All that a ring needs to know of a step. With it, any suffix of a stream can be replayed by itself.
LABEL = np.dtype(
    [
        ("id", "<i8"),
        ("episode_id", "<i8"),  # the id of the episode's first step
        ("timestep", "<i8"),
        ("earned", "<f8"),  # the episode's return, up to and including this step
        ("priority", "<f8"),
        ("stream", "<i4"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("has_next", "?"),  # its next observation is in `Steps.finals`, and not the next step's observation
        ("unused", "?"),
    ]
)
_LABEL_BYTES = np.dtype((np.void, LABEL.itemsize))


@dataclass
class Steps:
    """Steps in order of id. Each record has a `label`, and every column except `terminals`."""

    records: Array
    finals: Array  # a record of the observation columns for each step with `has_next`
    # Each text column as an object array. The records have zeros there, until `Contents.apply` numbers them.
    texts: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def join(cls, parts: Sequence["Steps"]) -> "Steps":
        """Join steps whose text has been numbered."""
        records = np.frombuffer(b"".join(part.records.tobytes() for part in parts), parts[0].records.dtype)
        finals = np.frombuffer(b"".join(part.finals.tobytes() for part in parts), parts[0].finals.dtype)
        return cls(records, finals)

    def labels(self) -> Array:
        """Copy the labels into a contiguous array for kernels. Bytes copy faster than named fields."""
        return self.records["label"].view(_LABEL_BYTES).copy().view(LABEL)

    def take(self, positions: Array) -> "Steps":
        has_next = self.records["label"]["has_next"]
        final_of = has_next.cumsum() - 1
        finals = self.finals.take(final_of[positions[has_next[positions]]])
        return Steps(self.records.take(positions), finals, self._texts_at(positions))

    def split(self, stops: Sequence[int]) -> list["Steps"]:
        """Split into consecutive views that end at `stops`. The last stop must be the length."""
        if len(stops) == 1:
            return [self]
        finals = [0, *self.records["label"]["has_next"].cumsum()[np.subtract(stops, 1)]]
        bounds = zip([0, *stops], stops, finals, finals[1:], strict=False)
        return [
            Steps(self.records[start:stop], self.finals[first:end], self._texts_at(slice(start, stop)))
            for start, stop, first, end in bounds
        ]

    def by_stream(self) -> list["Steps"]:
        if len(self.records) == 1:
            return [self]
        streams = self.records["label"]["stream"]
        if not np.count_nonzero(streams != streams[0]):
            return [self]
        order = streams.argsort(kind="stable")
        return self.take(order).split([*(np.flatnonzero(np.diff(streams[order])) + 1), len(order)])

    def _texts_at(self, positions: Array | slice) -> dict[str, Array]:
        return {name: rows[positions] for name, rows in self.texts.items()} if self.texts else self.texts


def check_stored(steps: Steps, n_streams: int, first_id: int) -> int:
    """Check steps from a journal, and return the id that follows them.

    Raises ValueError unless their ids start at `first_id` or later and they are safe for the rings' kernels.
    """
    labels = steps.labels()
    ids, streams, timesteps = labels["id"], labels["stream"], labels["timestep"]
    flags = labels.view(np.uint8).reshape(len(labels), -1)[:, -4:]
    if (
        flags.max() > 1
        or np.count_nonzero(labels["has_next"]) != len(steps.finals)
        or ids[0] < first_id
        or (ids[1:] <= ids[:-1]).any()
        or not 0 <= streams.min() <= streams.max() < n_streams
        or not ((timesteps >= 0) & (timesteps <= ids - labels["episode_id"])).all()
        or ((timesteps == 0) != (ids == labels["episode_id"])).any()
        or not (np.isfinite(labels["priority"]) & (labels["priority"] >= 0)).all()
    ):
        raise ValueError(f"its steps from {first_id} on have an id, a stream or a flag that cannot be right")
    return int(ids[-1]) + 1


def text_columns(header: Header) -> list[str]:
    return [name for name, column in header.columns.items() if column.is_text]


def record_dtypes(header: Header) -> tuple[np.dtype, np.dtype]:
    """Return the dtypes of `Steps.records` and `Steps.finals`.

    A column's field is named "/" + column, so that it cannot clash with `label`.
    """
    fields = {
        name: ("/" + name, column.dtype, column.shape)
        for name, column in header.columns.items()
        if name != "terminals"
    }
    observations = [fields[name] for name in fields if is_observation(name)]
    return np.dtype([("label", LABEL), *fields.values()]), np.dtype(observations)


@dataclass
class Add:
    """The arrays of one request, checked, each with a row per step."""

    header: Header
    columns: dict[str, Array]  # text is an object array of `str`
    next_observations: dict[str, Array]  # by observation column
    timeouts: Array
    streams: Array  # int64
    priorities: Array | None
    starts: Array | None = None  # marks rows that start an episode, whatever their observation

    def take(self, rows: Array) -> "Add":
        columns, following = (
            {name: values[rows] for name, values in side.items()}
            for side in (self.columns, self.next_observations)
        )
        optional = (None if values is None else values[rows] for values in (self.priorities, self.starts))
        return Add(self.header, columns, following, self.timeouts[rows], self.streams[rows], *optional)


def check_add(arrays: Mapping[str, Array], tuples: list[str], n_streams: int, header: Header | None) -> Add:
    """Validate an add's arrays against `header`, which is None for the buffer's first add."""
    arrays = dict(arrays)
    members = {} if "actions" in arrays else action_members(arrays)
    for name in ("rewards", "terminals") if members else ("actions", "rewards", "terminals"):
        if name not in arrays:
            raise InvalidRequest(f"an add needs {name}")
    count = len(arrays["rewards"]) if arrays["rewards"].ndim else 0
    has_text = False
    for name, rows in arrays.items():
        if not count or not rows.ndim or len(rows) != count or not rows.size:
            raise InvalidRequest(
                f"{name:.100} has shape {list(rows.shape)} and rewards {list(arrays['rewards'].shape)}; "
                "every array needs one row per step, also for a single step"
            )
        has_text |= (is_text := rows.dtype.hasobject)
        if (header is None or is_text) and (flaw := schema.given_flaw(name, rows, count)):
            raise InvalidRequest(f"{name!r:.300} {flaw}")
    timeouts = _flags(arrays, "timeouts") if "timeouts" in arrays else np.zeros(count, bool)
    streams = _streams(arrays, count, n_streams)
    priorities = _scalars(arrays, "priorities") if "priorities" in arrays else None
    starts = _flags(arrays, "starts") if "starts" in arrays else None
    if has_text:
        arrays = with_text_as_extras(arrays)
    columns, following = _observations(arrays)
    columns["actions"], parts = joined_actions(arrays, header) if members else (arrays.pop("actions"), {})
    columns["rewards"] = _rewards(arrays, header)
    columns["terminals"] = _flags(arrays, "terminals")
    for name, rows in arrays.items():
        extra = name.removeprefix("extras/")
        if extra == name or schema.is_main(extra):
            raise InvalidRequest(
                f"an add cannot have the array {name!r:.100}; other columns go under extras/<name>"
            )
        columns[extra] = rows
    header = header or _first_header(columns, tuples, parts)
    columns = _fitted(columns, header)
    for name, rows in following.items():
        dtype = header.columns[name].dtype
        if flaw := schema.successor_flaw(rows, dtype):
            raise InvalidRequest(f"next_{name} {flaw}")
        following[name] = rows.astype(dtype, copy=False)
    return Add(header, columns, following, timeouts, streams, priorities, starts)


def check_ids(arrays: Mapping[str, Array]) -> Array:
    ids = arrays.get("ids")
    if ids is None or (ids.size and ids.dtype.kind not in "iu"):
        raise InvalidRequest(f"the frame needs integer ids; it has {'none' if ids is None else ids.dtype}")
    return ids.astype(np.int64).reshape(-1)


def check_update(arrays: Mapping[str, Array]) -> tuple[Array, Array]:
    ids = check_ids(arrays)
    if arrays.keys() != {"ids", "priorities"} or arrays["priorities"].size != len(ids):
        shapes = {name: list(rows.shape) for name, rows in arrays.items()}
        raise InvalidRequest(f"an update needs ids and as many priorities; it has {shapes!r:.200}")
    return ids, arrays["priorities"].reshape(-1)


def _scalars(arrays: dict[str, Array], name: str) -> Array:
    rows = arrays.pop(name)
    if rows.size != len(rows):
        raise InvalidRequest(f"{name} has shape {list(rows.shape)}; it needs one number per step")
    return rows.reshape(-1)


def _flags(arrays: dict[str, Array], name: str) -> Array:
    rows = _scalars(arrays, name)
    if rows.dtype != bool and not ((rows == 0) | (rows == 1)).all():
        raise InvalidRequest(f"{name} must be 0 or 1; it has {rows[(rows != 0) & (rows != 1)][0]}")
    return rows != 0


def _streams(arrays: dict[str, Array], count: int, n_streams: int) -> Array:
    if "streams" not in arrays:
        if n_streams > 1 and count != n_streams:
            raise InvalidRequest(
                f"without streams, an add needs one row for each of {n_streams} streams; it has {count}"
            )
        return np.arange(count) if n_streams > 1 else np.zeros(count, np.int64)
    streams = _scalars(arrays, "streams")
    if streams.dtype.kind not in "iu" or streams.min() < 0 or streams.max() >= n_streams:
        raise InvalidRequest(
            f"streams must be integers from 0 to {n_streams - 1}; "
            f"it has {streams.dtype} from {streams.min()} to {streams.max()}"
        )
    return streams.astype(np.int64)


def _rewards(arrays: dict[str, Array], header: Header | None) -> Array:
    if arrays["rewards"].size > len(arrays["rewards"]):
        sum_rewards(arrays, header)
    rewards = _scalars(arrays, "rewards")
    finite = np.abs(rewards, dtype=np.float64) <= _LARGEST_FLOAT32
    if np.count_nonzero(finite) < len(finite):
        row = int(finite.argmin())
        raise InvalidRequest(f"rewards must be finite, also as float32; row {row} has {rewards[row]}")
    return rewards


def _observations(arrays: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Take the observations and the next observations out of `arrays`, both under the columns' names."""
    columns = {name: arrays.pop(name) for name in list(arrays) if is_observation(name)}
    following = {name: arrays.pop(f"next_{name}") for name in columns if f"next_{name}" in arrays}
    matches = (name in following and following[name].shape == columns[name].shape for name in columns)
    if columns and all(matches):
        return columns, following
    now, then = ({name: str(Column.of(rows)) for name, rows in side.items()} for side in (columns, following))
    raise InvalidRequest(
        f"observations and next_observations need the same shapes; they have {now!r:.1000} and {then!r:.1000}"
    )


def _stored_column(name: str, rows: Array, discrete_action: bool) -> Column:
    if rows.dtype.hasobject:
        return TEXT
    dtype = schema.stored_dtype(name, rows.dtype, discrete_action)
    return Column(dtype, schema.stored_shape(name, rows.shape[1:]))


def _first_header(columns: dict[str, Array], tuples: list[str], parts: dict[str, list[int]]) -> Header:
    if flaw := schema.nesting_flaw(columns):
        raise InvalidRequest(f"the add {flaw}")
    discrete = schema.implies_discrete(columns["actions"].dtype)
    described = {name: _stored_column(name, rows, discrete) for name, rows in columns.items()}
    tuples = schema.numbered_branches(tuples, columns)
    return Header("buffer", described, discrete, tuples=tuples, action_parts=parts)


def _fitted(columns: dict[str, Array], header: Header) -> dict[str, Array]:
    kept = header.columns
    # Most adds come just as the buffer keeps them, which leaves nothing to check.
    differing = {
        name: rows
        for name, rows in columns.items()
        if not (column := kept.get(name))
        or column.is_text
        or rows.dtype != column.dtype
        or rows.shape[1:] != column.shape
    }
    if not differing and len(columns) == len(kept):
        return columns
    given = {
        name: _stored_column(name, rows, header.discrete_action) if name in differing else kept[name]
        for name, rows in columns.items()
    }
    for name in differing.keys() & kept.keys():
        if differing[name].dtype == kept[name].dtype:  # release 0.1.0 kept bool actions as they came
            given[name] = Column(kept[name].dtype, given[name].shape)
    schema.check_fit(given, kept, "the buffer, whose first add fixed them")
    return columns | {
        name: schema.fitted(name, rows, kept[name])
        for name, rows in differing.items()
        if not kept[name].is_text
    }
