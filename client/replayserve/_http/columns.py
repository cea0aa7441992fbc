"""Downloading a stored column in chunks, each of which is checked against the server's checksum."""

from typing import Any

import xxhash

from .. import frame
from ..errors import Error, TooLarge
from .compression import ZSTD
from .requests import route
from .transport import Transport

_CHUNK_BYTES = 4 << 20
_TRIES = 3


def checksum_of(content: Any) -> str:
    return xxhash.xxh3_128_hexdigest(content)


class ColumnReader:
    def __init__(
        self, transport: Transport, dataset: str, fingerprint: str, column: str, *, heap: bool = False
    ):
        self._transport, self._path = transport, f"{route('datasets', dataset)}/storage/bytes"
        self._query = {"fingerprint": fingerprint, "column": column, "heap": heap or None}
        self._subject = f"{column} of {dataset}"
        self._chunk_bytes = _CHUNK_BYTES

    def read(self, start: int, end: int) -> tuple[memoryview, str]:
        """One chunk that begins at byte `start` and stops at `end` or earlier, and its checksum."""
        link, failures = self._transport.link, 0
        while failures < _TRIES:
            stop, compress = min(end, start + self._chunk_bytes), link.should_compress()
            try:
                reply = self._transport.request(
                    "GET",
                    self._path,
                    query={**self._query, "start": start, "stop": stop},
                    headers=ZSTD if compress else None,
                    frequent=True,
                    parse=frame.decode,
                )
            except TooLarge:
                if stop - start == 1:
                    raise
                self._chunk_bytes = (stop - start) // 2
                continue
            link.observe(reply.wire_bytes, reply.seconds, compressed=compress)
            content, checksum = reply.content.arrays.get("bytes"), reply.content.meta.get("checksum")
            if content is not None and content.nbytes == stop - start and checksum_of(content) == checksum:
                return content.data.cast("B"), checksum
            failures += 1
        raise Error(
            f"bytes {start:,} to {stop:,} of {self._subject} arrived damaged {_TRIES} times; "
            "check the network and any proxy"
        )
