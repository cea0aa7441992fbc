"""How long each try of a request may be silent, how long to pause after it, and when to give up."""

import random
import time
from typing import NamedTuple

from .. import errors
from .messages import ConnectTimeout

FIRST_CONTACT_SECONDS = 5.0  # a server that has never answered is more likely a wrong URL than a restart

_LEAST_SILENCE, _MOST_FIRST_SILENCE = 0.2, 2.0
_FIRST_SHARE_OF_TIMEOUT = 1 / 30
_GROWTH = 3
_TRANSFER_FACTOR = 5  # starting a whole dataset's transfer again costs far more than waiting a little
_jitter = random.SystemRandom()  # not the global generator, which belongs to the trainer


class Wait(NamedTuple):
    """Seconds for which a buffer may hold a call back."""

    asked: float  # how long this one request asks the server to wait
    left: float  # what remains of the caller's whole wait; a busy server may be silent for that long


class Retries:
    """The schedule of one request.

    Silence may be a stalled connection or a slow server, and a retry starts the server's work anew. So the
    first try is given up early, each later one may be silent for longer, and the last gets all the time that
    the first of them could have had. Whatever the server can answer within `timeout` therefore succeeds.
    """

    __slots__ = (
        "_deadline",
        "_has_extra_seconds",
        "_longest",
        "_owed",
        "_stalled",
        "_started",
        "_timeout",
        "failures",
        "silence",
    )

    def __init__(self, timeout: float, extra_seconds: float, wait: Wait | None, recent_delay: float):
        """`recent_delay` is how long the server has lately taken to begin a reply."""
        self._timeout, self._started = timeout, time.monotonic()
        self._longest, self._has_extra_seconds = timeout + (wait.left if wait else 0), extra_seconds > 0
        self._deadline = self._started + self._longest + extra_seconds
        self._owed: float | None = None  # the time that was left when the first silent try began
        self._stalled = False
        self.failures = 0
        first = max(min(timeout * _FIRST_SHARE_OF_TIMEOUT, _MOST_FIRST_SILENCE), _LEAST_SILENCE)
        silence = max(first * _TRANSFER_FACTOR if extra_seconds else first, _GROWTH * recent_delay)
        self.silence = silence if 2 * silence <= timeout else timeout

    def pause_after(self, error: Exception, asked: float | None, *, reached: bool) -> float | None:
        """Gives the seconds until the next try, or None if there is to be none.

        `asked` is the reply's Retry-After, and `reached` whether the server has ever answered this client.
        """
        now = time.monotonic()
        stalled = is_silence(error) and not isinstance(error, ConnectTimeout)
        self._stalled |= stalled
        if self._has_extra_seconds or not stalled:  # the extra time is for a busy server, not a dead one
            self._deadline = min(self._deadline, now + self._timeout)
        deadline = self._deadline
        if is_silence(error):
            self._owed = self._owed or min(deadline - now + self.silence, self._longest)
            self.silence *= _GROWTH
        if not reached and not self._stalled:
            deadline = min(deadline, self._started + FIRST_CONTACT_SECONDS)
        if now + (asked or 0) >= deadline:
            return None
        # A kept connection may simply have been closed, so the first retry comes at once.
        pause = 0.0
        if self.failures or isinstance(error, errors.Error):
            pause = min(1.0, 0.025 * 2 ** min(self.failures, 6)) * _jitter.uniform(0.5, 1)
        if asked:
            pause = max(pause, asked + min(asked, 4) * _jitter.uniform(0, 0.25))
        pause = min(pause, deadline - now)
        left = self._deadline - now - pause
        if 2 * self.silence > left:
            self.silence = max(self._owed or left, min(self._timeout, _LEAST_SILENCE))
        self.failures += 1
        return pause

    def given_up(self, url: str, error: Exception, asked: float | None) -> errors.Error:
        seconds, status = time.monotonic() - self._started, getattr(error, "status", None)
        if isinstance(error, errors.Timeout):
            return errors.Timeout(f"gave up after {seconds:.1f} s: {error.detail}", status)
        later = (
            f"; it asks for a retry in {asked:.0f} s, which is past the Client's timeout=" if asked else ""
        )
        if isinstance(error, errors.Overloaded) or status == 429:
            return errors.Overloaded(f"gave up after {seconds:.1f} s: {error}{later}", status)
        cause = "it went silent" if is_silence(error) else f"{error}{later}"
        return errors.Unreachable(
            f"no answer from {url} in {seconds:.1f} s ({cause}); check that the server is running, "
            "or give the Client a longer timeout=",
            status,
        )


def is_silence(error: Exception) -> bool:
    return isinstance(error, TimeoutError) and not isinstance(error, errors.Error)


def is_transient(error: Exception, *, may_wait: bool) -> bool:
    """Whether another try could end differently.

    A 408 says that the request stalled on its way, unless the server was asked to wait and that wait ran out.
    """
    if not isinstance(error, errors.Error):
        return True
    if error.status == 408:
        return not (may_wait and isinstance(error, errors.Timeout))
    return error.status in (429, 502, 503, 504)
