"""Reads TFRecord files of `tf.train.Example`s, without TensorFlow. protobuf is imported only on use."""

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from replayserve.errors import BadFile

_HEAD = struct.Struct("<QI")  # This is the payload's length, and the checksum of those eight bytes.
_TAIL = struct.Struct("<I")  # This is the payload's checksum.


def examples(path: Path, name: str, offset: int = 0) -> Iterator[tuple[int, Any]]:
    """Yield each record from `offset` on, as the offset at which it ends and its features by key.

    Messages call the file `name`.
    """
    size = path.stat().st_size
    with path.open("rb") as handle:
        handle.seek(offset)
        while offset < size:
            record = f"the record at byte {offset:,} of {name!r}"
            if len(head := handle.read(_HEAD.size)) < _HEAD.size:
                raise BadFile(f"is cut off in {record}; copy or download that file again")
            length, checksum = _HEAD.unpack(head)
            if _masked_crc(head[:8]) != checksum:
                raise BadFile(f"has a bad checksum in the length of {record}")
            offset += _HEAD.size + length + _TAIL.size
            if offset > size:
                raise BadFile(f"is cut off in {record}; copy or download that file again")
            yield offset, _features(handle.read(length), handle.read(_TAIL.size), record)


def values(features: Any, key: str) -> Any:
    """The flat list of bytes, floats or integers under `key`. It is empty if there is none."""
    kind = features[key].WhichOneof("kind") if key in features else None
    return getattr(features[key], kind).value if kind else []


def _features(payload: bytes, tail: bytes, record: str) -> Any:
    from google.protobuf.message import DecodeError

    if (_masked_crc(payload),) != _TAIL.unpack(tail):
        raise BadFile(f"has a bad checksum in {record}; copy or download that file again")
    try:
        return example_class().FromString(payload).features.feature
    except DecodeError as error:
        raise BadFile(f"has something other than a tf.train.Example in {record}") from error


def _masked_crc(data: bytes) -> int:
    import google_crc32c

    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def example_class() -> Any:
    """`tf.train.Example`, in a descriptor pool of its own, so that it cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = schema.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    lists = {"bytes_list": field.TYPE_BYTES, "float_list": field.TYPE_FLOAT, "int64_list": field.TYPE_INT64}
    for number, (name, kind) in enumerate(lists.items(), 1):
        holder = schema.message_type.add(name=name.title())
        holder.field.add(name="value", number=1, type=kind, label=field.LABEL_REPEATED)
        feature.field.add(name=name, number=number, type_name=f".{holder.name}", oneof_index=0)
    features = schema.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=".Feature")
    features.field.add(
        name="feature", number=1, type_name=".Features.FeatureEntry", label=field.LABEL_REPEATED
    )
    schema.message_type.add(name="Example").field.add(name="features", number=1, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
