"""A dataset's two hashes. Both are stored, so the way that they are computed must never change.

The *fingerprint* covers the steps. It chains one hash per episode, so it is the same however the episodes
were divided among appends. It covers the strings of text and the bytes of encoded rows, and not where a heap
has them. It covers an episode's first timestep only if that is not 0.
Users keep fingerprints in their checkpoints.

A *checksum* covers the manifest, the log and the episode records, which are quick enough to check at every
opening. Each line of the checksums' file has the length of the log at one commit, and the checksum at that
commit. Release 0.1.0 neither writes nor reads the file, so a commit may have no line. An interrupted append
may leave a torn line, or a line for a commit that was never completed.
"""

import functools
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ..model import EPISODE, Array, Column, Header
from ..stopping import check_wanted
from .disk import append_to_file
from .manifest import CHECKSUMS, Commit
from .mapping import StoredColumns


def digest(value: Any) -> str:
    """Hash any value that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def empty_commit(header: Header) -> Commit:
    """The state before a dataset's first write, from which its chain of fingerprints starts."""
    return Commit(digest([header.describe_columns(), sorted(header.tuples), header.discrete_action]))


def extend_fingerprint(
    before: Commit, records: Array, columns: StoredColumns, first_timesteps: Mapping[int, int] | None = None
) -> str:
    """The fingerprint after appending `records` to `before`. `columns` must hold the old and new rows.

    The keys of `first_timesteps` number the episodes of the whole dataset.
    """
    stops = before.rows + np.cumsum(records["length"] + 1)
    contents = [_content(columns, name) for name in sorted([*columns.arrays, *columns.encoded])]
    described = records.tobytes()
    link, start = bytes.fromhex(before.fingerprint), before.rows
    for number, stop in enumerate(map(int, stops)):
        check_wanted()
        chain = xxhash.xxh3_128(link + described[number * EPISODE.itemsize : (number + 1) * EPISODE.itemsize])
        for content in contents:
            chain.update(content(start, stop))
        if first_timesteps and (timestep := first_timesteps.get(before.episodes + number)):
            chain.update(timestep.to_bytes(8, "little"))
        link, start = chain.digest(), stop
    return link.hex()


def _content(columns: StoredColumns, name: str) -> Callable[[int, int], Any]:
    """A function that gives the bytes to hash for a range of rows."""
    if name in columns.encoded:
        encoded = columns.encoded[name]
        return lambda a, b: b"".join(map(xxhash.xxh3_128_digest, encoded.bytes_at(np.arange(a, b))))
    rows = columns.arrays[name]
    if name in columns.texts:
        strings = columns.texts[name]
        digest_of = functools.cache(lambda number: xxhash.xxh3_128_digest(strings[number].encode()))
        return lambda a, b: b"".join(map(digest_of, rows[a:b].tolist()))
    content, row_bytes = rows.reshape(-1).view(np.uint8).data, Column.of(rows).row_bytes
    return lambda a, b: content[a * row_bytes : b * row_bytes]


def checksum_of(manifest: bytes, log: bytes, records: Array) -> bytes:
    checksum = xxhash.xxh3_128(manifest + log)
    checksum.update(records.view("u1").data)
    return checksum.hexdigest().encode()


def stored_checksums(files: Path, log_bytes: int) -> list[bytes]:
    with suppress(FileNotFoundError):
        return re.findall(rb"\n%d ([0-9a-f]{32})" % log_bytes, (files / CHECKSUMS).read_bytes())
    return []


def store_checksum(files: Path, log_bytes: int, checksum: bytes) -> None:
    append_to_file(files / CHECKSUMS, b"\n%d %b" % (log_bytes, checksum))
