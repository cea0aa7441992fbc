"""Keeps each turn of the event loop short, however many replies are ready."""

import asyncio
import time

_TURN_SECONDS = 0.005


class Pacer:
    """Makes replies wait for the loop's next turn once this turn has run for a few milliseconds.

    Sockets are polled only between turns, and a health probe on a new connection needs several turns. Without
    the pacer, a burst of trainers makes each turn long, and the probe takes most of a second.
    """

    def __init__(self) -> None:
        self._turn_ends: float | None = None

    async def wait(self) -> None:
        """Return at once, unless replies have used up this turn. Those who wait keep their order."""
        while self._turn_ends is not None and time.perf_counter() > self._turn_ends:
            await asyncio.sleep(0)
        if self._turn_ends is None:
            self._turn_ends = time.perf_counter() + _TURN_SECONDS
            asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._turn_ends = None
