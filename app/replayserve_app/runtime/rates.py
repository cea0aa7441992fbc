"""How fast each dataset and buffer is being used right now.

The SDK's iterators fetch far ahead, so they report their own pace. That of every other client is measured
from its requests. Only the event loop may use `Rates`, and all times are from `time.monotonic`.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from replayserve._meter import GRACE_SECONDS, WINDOW_SECONDS, Meter, Run

_LEAST_SECONDS = 2.0  # anything shorter is a burst, which has no rate
_REPORT_SECONDS = 3.0  # a trainer that has not reported again by then was killed, or cut off
_IDLE_SECONDS = 600.0  # requests that are further apart give no rate
_MIXED_EVENTS = 12  # one more or less of these is within a tenth
_MOST_SERIES, _MOST_REPORTS = 1024, 4096


class Flow(NamedTuple):
    kind: str  # "dataset" or "buffer"
    name: str
    unit: str  # "batches" or "added"
    sender: str = ""  # empty for all the clients that cannot be told apart


class Heard(NamedTuple):
    flow: Flow
    at: float
    run: Run


class Rates:
    def __init__(self, shared_folder: str | None = None):
        """Workers tell each other what they have heard through files in `shared_folder`."""
        self._meters: dict[Flow, Meter] = {}
        self._measured: dict[Flow, Heard | None] = {}  # what a meter gave, until its next request
        self._reports: dict[Flow, Heard] = {}
        self._file = Path(shared_folder, f"{os.getpid()}.rates") if shared_folder else None
        self._published: list[Heard] = []

    def count(self, flow: Flow, now: float, amount: int, nbytes: int) -> None:
        """Note one request."""
        if flow not in self._meters:
            if len(self._meters) >= _MOST_SERIES:
                flow = flow._replace(sender="")
            self._meters.setdefault(flow, Meter() if flow.sender else Meter(_MIXED_EVENTS))
        self._meters[flow].note(now, amount, nbytes)
        self._measured.pop(flow, None)

    def report(self, flow: Flow, now: float, run: Run) -> None:
        """Note what a trainer says of itself. The times of `run` are counted from `now`."""
        if flow in self._reports or len(self._reports) < _MOST_REPORTS:
            run = run._replace(until=min(run.until, _REPORT_SECONDS))
            self._reports[flow] = Heard(flow, now, run.shifted(now))

    def forget(self, kind: str, name: str) -> None:
        self._drop([flow for flow in (*self._meters, *self._reports) if flow[:2] == (kind, name)])

    def upkeep(self, now: float) -> None:
        """Drop what is long over, and tell the other workers the rest."""
        self._drop([flow for flow, meter in self._meters.items() if now - meter.last_at > _IDLE_SECONDS])
        self._drop([flow for flow, heard in self._reports.items() if not _matters(heard.run, now)])
        if self._file and (own := self._own(now)) != self._published:
            draft = self._file.with_suffix(".draft")
            with suppress(OSError):  # a full disk costs only the rates
                draft.write_text(json.dumps(own))
                draft.replace(self._file)
                self._published = own

    def listing(self, now: float) -> list[dict[str, Any]]:
        """An entry for each dataset and buffer that has a rate."""
        # A trainer's reports may reach one worker after another, and only its latest counts.
        heard = sorted([*self._own(now), *self._others()], key=lambda each: each.at)
        latest = {each.flow: each.run for each in heard if _matters(each.run, now)}
        runs: dict[tuple[str, str, str], list[Run]] = defaultdict(list)
        for flow, run in latest.items():
            runs[flow.kind, flow.name, flow.unit].append(run)
        entries: dict[tuple[str, str], dict[str, Any]] = {}
        for kind, name, unit in sorted(runs):
            amount, nbytes = _combined(runs[kind, name, unit], now)
            if amount or nbytes:
                blank = {"kind": kind, "name": name, "batches": 0.0, "bytes": 0.0, "added": 0.0}
                entry = entries.setdefault((kind, name), blank)
                entry[unit] += amount
                entry["bytes"] += nbytes
        return list(entries.values())

    def _own(self, now: float) -> list[Heard]:
        for flow in self._meters.keys() - self._measured.keys():
            # Each worker measures another part of the requests, so theirs add up.
            part, run = flow._replace(sender=f"{flow.sender} at {self._file}"), self._meters[flow].run()
            self._measured[flow] = run and Heard(part, run.end, run)
        found = (*self._measured.values(), *self._reports.values())
        return [heard for heard in found if heard and _matters(heard.run, now)]

    def _others(self) -> Iterator[Heard]:
        for path in self._file.parent.glob("*.rates") if self._file else ():
            for flow, at, run in json.loads(path.read_text()) if path != self._file else ():
                yield Heard(Flow(*flow), at, Run(*run))

    def _drop(self, flows: list[Flow]) -> None:
        for flow in flows:
            for known in (self._meters, self._measured, self._reports):
                known.pop(flow, None)


def _combined(runs: list[Run], now: float) -> tuple[float, float]:
    """The amount and the bytes per second of all `runs`, over the last seconds in which any went on.

    Each counts for the share of that time which it covers, so runs that follow each other do not add up.
    """
    ends = [(run, now if now < run.until else run.end) for run in runs]
    last = max(end for _, end in ends)
    first = min(run.start for run in runs)
    if last < now - GRACE_SECONDS or max(run.end for run in runs) - first < _LEAST_SECONDS:
        return 0.0, 0.0
    first = max(first, last - WINDOW_SECONDS)
    shares = [(run, max(0, end - max(run.start, first)) / (last - first)) for run, end in ends]
    return sum(run.amount * share for run, share in shares), sum(run.nbytes * share for run, share in shares)


def _matters(run: Run, now: float) -> bool:
    return now < max(run.until, run.end + GRACE_SECONDS + WINDOW_SECONDS)
