"""When to poll for a peer's next message instead of sleeping. The server uses this too.

Waking an idle core can take a sixth of a small request's time, on each side. Polling saves that, but only
while the peer is quick and nothing else needs the core.
"""

import os
import time

# A prompt message earns one credit and a failure costs many, so polling wastes little where it cannot help.
_FAILURE_COST, _MOST_CREDIT = 32, 128
_LONGEST_POLL_SECONDS = 50e-6  # if one takes longer, other work has had the core


class Polling:
    def __init__(self, prompt_seconds: float):
        self._prompt_seconds, self._credit = prompt_seconds, 0
        self._deadline = self._due = 0.0  # for the message, and for the end of the current poll

    def start_waiting(self) -> bool:
        """Note that a message is expected from now on, and return whether to poll for it."""
        self._deadline = self._due = time.perf_counter() + self._prompt_seconds
        return self._credit > 0

    def may_go_on(self) -> bool:
        """Let other processes run first, and return whether to poll once more."""
        now = time.perf_counter()
        if now >= self._due:
            return False
        self._due = min(now + _LONGEST_POLL_SECONDS, self._deadline)
        os.sched_yield()
        return True

    def note_arrival(self) -> None:
        change = 1 if time.perf_counter() < self._due else -_FAILURE_COST
        self._credit = min(max(self._credit + change, -_FAILURE_COST), _MOST_CREDIT)
