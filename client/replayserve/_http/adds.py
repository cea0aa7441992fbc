"""Adds to a buffer, which are numbered so that the server stores a retry only once."""

import uuid
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import frame
from .._arrays.steps import MOST_TEXT_BYTES, text_bytes
from .._arrays.texts import numbered
from ..errors import TooLarge
from .pool import Interrupter
from .retries import Wait
from .transport import Transport
from .waiting import wait_in_slices


@dataclass
class _Identity:
    """Numbers one series of adds. Used by one thread at a time."""

    writer: str = field(default_factory=lambda: uuid.uuid4().hex)
    sequence: int = 0


class Adds:
    """One handle's adds in one process."""

    def __init__(self, transport: Transport, route: str):
        self._transport, self._path = transport, f"{route}/steps"
        self._idle_identities: deque[_Identity] = deque()

    def send(
        self,
        arrays: dict[str, frame.Array],
        options: Mapping[str, Any],
        timeout: float | None,
        is_limited: bool,
        interrupter: Interrupter | None,
    ) -> frame.Frame:
        """`options` go into the frame's `meta`. `is_limited` says that a setting may hold the add back."""
        has_objects = any(rows.dtype.hasobject for rows in arrays.values())
        sent, texts = numbered(arrays) if has_objects else (arrays, {})
        if texts and (nbytes := text_bytes(arrays.values())) > MOST_TEXT_BYTES:
            raise TooLarge(
                f"the add's distinct strings have {nbytes:,} bytes, of at most {MOST_TEXT_BYTES:,}; "
                "add fewer steps at once"
            )
        try:
            identity = self._idle_identities.pop()
        except IndexError:
            identity = _Identity()
        identity.sequence += 1
        meta = {"writer": identity.writer, "sequence": identity.sequence, **options, **texts}

        def send(seconds: "float | None", wait: "Wait | None") -> frame.Frame:
            content = frame.Encoder({**meta, "timeout": seconds}, sent)
            return self._transport.request_frame(
                "POST", self._path, content, frequent=True, wait=wait, interrupter=interrupter
            )

        try:
            return wait_in_slices(send, timeout and float(timeout), is_limited, self._transport.timeout)
        finally:
            self._idle_identities.append(identity)
