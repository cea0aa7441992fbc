"""A number of bytes that all requests share, limited by one setting. Use it only on the event loop."""

import math
import time

from starlette.types import Scope

from replayserve.errors import Overloaded, TooLarge

# A request that holds over this share is large. Large ones may use at most three quarters of the budget, so
# that small ones still get through.
_LARGE_SHARE, _ROOM_FOR_LARGE = 1 / 64, 3 / 4
_SHORTAGE_SECONDS = 5  # for how long after a refusal the budget counts as short


class Budget:
    def __init__(self, setting: str, max_bytes: int, *, is_soft: bool = False):
        """If `is_soft`, a request may exceed `max_bytes` as long as other requests hold very little."""
        self.setting, self.max_bytes, self.is_soft = setting, max_bytes, is_soft
        self.nbytes = 0
        self._refused_at = -math.inf

    @property
    def is_short(self) -> bool:
        return time.monotonic() - self._refused_at < _SHORTAGE_SECONDS

    def held(self, scope: Scope) -> int:
        return scope.get(self.setting, 0)

    def check(self, scope: Scope, nbytes: int) -> None:
        """Raise unless the request could hold `nbytes` more just now."""
        held = scope.get(self.setting, 0)
        if held + nbytes > self.max_bytes and not self.is_soft:
            raise TooLarge(
                f"this request needs {held + nbytes:,} bytes, and the server's {self.setting} is "
                f"{self.max_bytes:,}; ask for less, or raise that setting"
            )
        large = self.max_bytes * _LARGE_SHARE
        room = self.max_bytes * (_ROOM_FOR_LARGE if held + nbytes > large else 1)
        if self.nbytes + nbytes > room and self.nbytes - held > (large if self.is_soft else 0):
            self._refused_at = time.monotonic()
            raise Overloaded(
                f"other requests hold {self.nbytes - held:,} bytes of the server's {self.setting}, "
                f"{self.max_bytes:,}; retry"
            )

    def reserve(self, scope: Scope, nbytes: int) -> None:
        """Count `nbytes` more, until they are released or the request's reply has been sent."""
        self.check(scope, nbytes)
        self.nbytes += nbytes
        scope[self.setting] = scope.get(self.setting, 0) + nbytes

    def resize(self, scope: Scope, nbytes: int) -> None:
        growth = nbytes - self.held(scope)
        if growth > 0:
            self.check(scope, growth)
        self.nbytes += growth
        scope[self.setting] = nbytes

    def take_over(self, scope: Scope, nbytes: int) -> None:
        """Count bytes that another request was granted and is about to release. They cannot be refused."""
        self.nbytes += nbytes
        scope[self.setting] = self.held(scope) + nbytes

    def release(self, scope: Scope) -> None:
        self.nbytes -= scope.pop(self.setting, 0)
