"""Splits a long wait for a buffer into short requests, called slices.

While the server waits, a stalled connection looks just like a healthy one. Each slice ends with the server's
`Timeout`, which shows that the connection is alive.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import Timeout
from .retries import Wait

Result = TypeVar("Result")

_DEFAULT_WAIT = 60.0  # the server's, for a call that gives no timeout
_FIRST_SLICE, _LONGEST_SLICE = 0.25, 4.0


def wait_in_slices(
    call: Callable[[Any, Wait | None], Result], timeout: Any, is_limited: bool, client_timeout: float
) -> Result:
    """`call` takes the `timeout` option to send, and how long the call may then be held back, if at all.

    `is_limited` says that a setting of the buffer can hold this call back, even if it gives no `timeout`.
    """
    if timeout is None:
        if not is_limited:
            return call(None, None)
    elif not hasattr(timeout, "__float__") or not float(timeout) >= 0:
        return call(timeout, None)  # the server says what is wrong with it
    left = _DEFAULT_WAIT if timeout is None else float(timeout)
    deadline, seconds = time.monotonic() + left, _FIRST_SLICE
    while True:
        try:
            return call(min(seconds, left), Wait(min(seconds, left), left))
        except Timeout as error:
            if (left := deadline - time.monotonic()) <= 0:
                raise
            # The buffer has nothing to draw. Only a caller that gave a `timeout` wants to wait for that.
            if timeout is None and not error.setting:
                break
        seconds = max(min(2 * seconds, _LONGEST_SLICE, client_timeout / 8), _FIRST_SLICE)
    return call(None, Wait(_DEFAULT_WAIT, _DEFAULT_WAIT))
