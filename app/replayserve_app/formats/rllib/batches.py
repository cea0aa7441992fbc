"""Turns what RLlib wrote into columns with a row per step. Import this late, as pyarrow is slow to load."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replayserve.errors import BadFile

from ...model import Array
from .._containers.cells import is_list, is_string
from .._containers.input import Input
from .._containers.lines import open_text
from .._containers.names import is_under
from .packed import NotPlainData, Unpacker, described_value, is_packed

# Arrow arrays of one length, by name.
Columns = dict[str, Any]

NEEDED = ("obs", "new_obs", "actions", "rewards")
_EPISODE = "item"  # Ray Data gives this name to a column of bare values.
_BATCH_BYTES = 1 << 20
_BATCH_ROWS = 1024


def is_rllib_parquet(path: Path) -> bool:
    with pq.ParquetFile(path) as file:
        names = set(file.schema_arrow.names)
        if names != {_EPISODE}:
            return names >= {"eps_id", "obs", "new_obs"} or names >= {"type", "policy_batches"}
    state = first_row(path)[1].get(_EPISODE)
    return isinstance(state, bytes) and b"\xa3id_" in state[:8] and b"\xadis_terminated" in state


def first_row(path: Path) -> tuple[int, dict[str, Any]]:
    """The number of rows in a Parquet file, and the first of them."""
    with pq.ParquetFile(path, buffer_size=_BATCH_BYTES, pre_buffer=False) as file:
        first = next(file.iter_batches(1, use_threads=False), None)
        return file.metadata.num_rows, _records(first)[0] if first else {}


def _records(batch: Any) -> list[dict[str, Any]]:
    columns = [getattr(cells, "storage", cells) for cells in batch.columns]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names).to_pylist()


class BatchReader:
    """Reads output files of every kind."""

    def __init__(self, file: Input) -> None:
        self._unpack = Unpacker(file)
        self.skipped: dict[str, str] = {}  # This says why each column was left out of some batch.
        self.action_size: int | None = None  # Only recorded episodes state it.

    def json_batches(self, path: Path) -> Iterator[Columns]:
        with open_text(path) as text:
            for number, line in enumerate(text, 1):
                try:
                    yield from self._sample_batches(json.loads(line)) if line.strip() else ()
                except json.JSONDecodeError as error:
                    raise BadFile(
                        f"is cut off or damaged in line {number}, which is not JSON: {error.msg}"
                    ) from None
                except BadFile as problem:
                    raise BadFile(f"{problem} (line {number})") from problem

    def parquet_batches(self, path: Path) -> Iterator[Columns]:
        with pq.ParquetFile(path, buffer_size=_BATCH_BYTES, pre_buffer=False) as file:
            names, metadata = file.schema_arrow.names, file.metadata
            stored = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
            size = min(max(1, _BATCH_BYTES * metadata.num_rows // max(1, stored)), _BATCH_ROWS)
            for batch in file.iter_batches(size, use_threads=False):
                if names == [_EPISODE]:
                    yield from (self._episode(record[_EPISODE]) for record in _records(batch))
                elif "type" in names and ("policy_batches" in names or is_list(batch["rewards"].type)):
                    yield from (each for record in _records(batch) for each in self._sample_batches(record))
                else:
                    yield self._steps(batch)

    def _sample_batches(self, record: Any) -> Iterator[Columns]:
        kind = record.pop("type", None) if isinstance(record, dict) else "none"
        if kind == "MultiAgentBatch":
            for policy, batch in record["policy_batches"].items():
                if batch:
                    columns = self._columns(batch)
                    yield columns | {"policy_id": pa.repeat(policy, length_of(columns))}
        elif kind == "SampleBatch":
            yield self._columns(record)
        elif kind is None and "eps_id" in record:  # The new stack's `write_json` has a step in each line.
            yield self._columns({name: [value] for name, value in record.items()})
        else:
            raise BadFile("has a record that is neither a SampleBatch nor a MultiAgentBatch")

    def _steps(self, batch: Any) -> Columns:
        columns = {}
        for field, cells in zip(batch.schema, batch.columns, strict=True):
            if is_string(field.type) and is_packed(cells[0].as_py()):
                columns[field.name] = cells.to_pylist()
            else:
                columns[field.name] = _with_tensors_shaped(field, cells)
        return self._columns(columns)

    def _episode(self, packed: bytes) -> Columns:
        """A row of the new stack's default output, which is a SingleAgentEpisode's state in MessagePack."""
        try:
            state = msgpack.unpackb(packed, object_hook=_array_of_message, strict_map_key=False)
        except (ValueError, TypeError) as error:
            raise BadFile(f"has an episode that is cut off or damaged ({error!r:.200})") from error
        if "agent_episodes" in state:
            raise BadFile("has episodes of several agents, which RLlib itself does not record")
        if (space := state.get("_action_space") or {}).get("space") == "discrete" and not space.get("start"):
            self.action_size = int(space["n"])
        observations, rewards = _own_steps(state["observations"]), _own_steps(state["rewards"])
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        outputs = {name: _own_steps(each) for name, each in (state.get("extra_model_outputs") or {}).items()}
        return self._columns(
            outputs
            | {name: [state.get(name)] * len(rewards) for name in ("agent_id", "module_id")}
            | {
                "eps_id": [state["id_"]] * len(rewards),
                "obs": observations[:-1],
                "new_obs": observations[1:],
                "actions": _own_steps(state["actions"]),
                "rewards": rewards,
                "terminateds": is_last & state["is_terminated"],
                "truncateds": is_last & state["is_truncated"],
                "infos": _own_steps(state["infos"])[1:],
            }
        )

    def _columns(self, batch: dict[str, Any]) -> Columns:
        columns: Columns = {}
        for name, values in batch.items():
            try:
                columns |= self._leaves(name, values)
            except BadFile as problem:
                if not is_under(name, *NEEDED):
                    self.skipped[name] = str(problem)
                    continue
                remedy = "; record with output_compress_columns=[]" * isinstance(problem, NotPlainData)
                raise BadFile(f"cannot be used: {name!r} {problem}{remedy}") from problem
        if not any(is_under(name, "obs") for name in batch):
            raise BadFile("has a batch without 'obs'")
        steps = length_of(columns)
        for name in [name for name, cells in columns.items() if len(cells) != steps]:
            if is_under(name, *NEEDED, "eps_id", "dones", "terminateds", "truncateds"):
                raise BadFile(f"has a batch with {steps} rows of 'obs' but {len(columns[name])} of {name!r}")
            self.skipped[name] = "does not have a row per step"  # A recurrent state has one per sequence.
            del columns[name]
        return columns

    def _leaves(self, name: str, values: Any) -> Columns:
        """A dict or tuple may hold a column for each member, or each step may have a dict or tuple."""
        if is_packed(values):
            values = self._unpack(values)
        if isinstance(values, pa.NullArray):
            return {}
        if isinstance(values, pa.Array | np.ndarray):
            return {name: _as_arrow(values)}
        if isinstance(values, list):
            if values and all(map(is_packed, values)):
                values = list(map(self._unpack, values))
            if all(value is None for value in values):
                return {}
            if not any(map(_is_nested, values)):
                return {name: _as_arrow(values)}
            steps = [_members(value) if _is_nested(value) else {} for value in values]
            keys = dict.fromkeys(key for step in steps for key in step)
            values = {key: [step.get(key) for step in steps] for key in keys}
        if values is not None and not isinstance(values, dict | tuple):
            raise BadFile("does not have a row per step")
        members = _members(values or {}).items()
        return {
            leaf: cells
            for key, each in members
            for leaf, cells in self._leaves(f"{name}/{key}", each).items()
        }


def length_of(columns: Columns) -> int:
    return next((len(cells) for name, cells in columns.items() if is_under(name, "obs")), 0)


def _is_nested(value: Any) -> bool:
    """MessagePack has only lists, but one that holds arrays or dicts was a tuple."""
    if isinstance(value, list):
        return any(isinstance(member, np.ndarray | dict) for member in value[:1] + value[-1:])
    return isinstance(value, dict | tuple)


def _members(nested: Any) -> dict[Any, Any]:
    return nested if isinstance(nested, dict) else dict(enumerate(nested))


def _as_arrow(values: Any) -> Any:
    if isinstance(values, pa.Array):
        return values
    try:
        if isinstance(values, list) and not isinstance(values[0], np.ndarray):
            return pa.array(values)
        array = np.asarray(values)
        flat = array.astype(array.dtype.newbyteorder("="), copy=False).ravel()
        return _in_rows(pa.array(flat), array.shape[1:])
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise BadFile("has values of different shapes or types") from error


def _in_rows(items: Any, shape: tuple[int, ...]) -> Any:
    if 0 in shape:
        raise BadFile("has no values")
    for size in reversed(shape):
        items = pa.FixedSizeListArray.from_arrays(items, size)
    return items


def _with_tensors_shaped(field: Any, cells: Any) -> Any:
    """Ray stores a tensor as a flat list, with its shape in the field's metadata as JSON or as a pickle."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor"):
        stated = metadata[b"ARROW:extension:metadata"]
        shape = json.loads(stated) if stated.startswith(b"[") else described_value(stated)
    elif getattr(field.type, "extension_name", "").startswith("ray.data.arrow_tensor"):
        shape, cells = field.type.shape, cells.storage  # This process has imported Ray Data.
    elif pa.types.is_struct(field.type):
        members = zip(field.type, cells.flatten(), strict=True)
        return {member.name: _with_tensors_shaped(member, each) for member, each in members}
    else:
        return cells
    return _in_rows(cells.flatten(), tuple(shape))


def _array_of_message(message: dict[Any, Any]) -> Any:
    """msgpack-numpy's arrays and scalars. It pickles an array of objects, which becomes None here."""
    if b"nd" not in message:
        return message
    if not isinstance(message[b"type"], str) or not re.fullmatch("[<>|][biuf][0-9]+", message[b"type"]):
        return None
    values = np.frombuffer(message[b"data"], message[b"type"])
    return values.reshape(message[b"shape"]) if message[b"nd"] else values[0]


def _own_steps(buffer: dict[str, Any]) -> list[Any] | Array:
    """A buffer begins with `lookback` steps that belong to the episode's previous part."""
    if isinstance(buffer["data"], dict):
        raise BadFile("has episodes whose nested values were stacked by `to_numpy`; record them without that")
    return [] if buffer["data"] is None else buffer["data"][buffer["lookback"] :]
