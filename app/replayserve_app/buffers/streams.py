"""Tracks each stream's current episode, in order to turn the rows of an add into labelled steps."""

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array, Header
from ..schema import differing_rows
from . import ring_kernels
from .steps import LABEL, Add, Steps, record_dtypes, text_columns

_RUN_OVERHEAD_BYTES = 400  # the Python objects around the waiting steps of one add


def previous_rows(streams: Array) -> Array:
    """For each row of an add, the row before it in its stream, or -1."""
    previous = np.empty(len(streams), np.int64)
    ring_kernels.link_streams(streams, streams.argsort(kind="stable"), previous)
    return previous


class StreamTails:
    def __init__(self, header: Header, n_streams: int):
        self._record, self._final = record_dtypes(header)
        self._texts = text_columns(header)
        # Each stream's newest step, and its next observation. A new stream looks like one that just ended.
        self._newest = np.zeros(n_streams, LABEL)
        self._newest["terminated"] = True
        self._expected = np.zeros(n_streams, self._final)

    def label(self, add: Add, first_id: int, priorities: Array | float) -> tuple[Steps, Array]:
        """Label the add's rows as steps, and give the ids of those that start an episode by a jump.

        This changes no state, so the add can still be refused.
        """
        count = len(add.streams)
        records = np.empty(count, self._record)
        texts = {}
        for name, rows in add.columns.items():
            if name in self._texts:
                texts[name], records["/" + name] = rows, 0
            elif name != "terminals":
                records["/" + name] = rows
        previous = previous_rows(add.streams)
        jumps = self._jumps(add, previous)
        cuts = jumps if add.starts is None else jumps | add.starts
        labels = np.zeros(count, LABEL)
        labels["priority"] = priorities
        rewards = records["/rewards"].astype(np.float64)
        ring_kernels.label_steps(
            add.streams, previous, cuts, rewards, add.columns["terminals"],
            add.timeouts, self._newest, first_id, labels,
        )  # fmt: skip
        records["label"] = labels
        tails = labels["has_next"].nonzero()[0]
        finals = np.empty(len(tails), self._final)
        for name, rows in add.next_observations.items():
            finals["/" + name] = rows[tails]
        if add.starts is not None:  # a jump that was announced is no sign of a mistake
            jumps = jumps & ~add.starts
        return Steps(records, finals, texts), jumps.nonzero()[0] + first_id

    def advance(self, steps: Steps) -> None:
        labels = steps.labels()
        tails = labels.take(labels["has_next"].nonzero()[0])
        # If a stream is repeated, `put` keeps its last value.
        self._newest.put(tails["stream"], tails)
        self._expected.put(tails["stream"], steps.finals)

    def _jumps(self, add: Add, previous: Array) -> Array:
        """Mark the jumps: rows whose observation differs from the one that their stream last arrived at."""
        jumps = np.zeros(len(previous), bool)
        firsts = (previous < 0).nonzero()[0]
        streams = add.streams[firsts]
        newest = self._newest.take(streams)
        after_an_end = (add.columns["terminals"] | add.timeouts).take(previous)
        after_an_end[firsts] = newest["terminated"] | newest["truncated"]
        for name, following in add.next_observations.items():
            expected = following.take(previous, axis=0)
            expected[firsts] = self._expected["/" + name][streams]
            jumps[differing_rows(expected, add.columns[name], after_an_end)] = True
        return jumps


class UnfinishedEpisodes:
    """Holds the steps of episodes that have not ended, for a buffer with `complete_episodes_only`.

    They are kept in runs. A run is the part of one episode that came in one add.
    """

    def __init__(self, capacity: int):
        self._capacity = capacity
        self._runs: dict[int, list[Steps]] = {}
        self._stream_bytes: dict[int, int] = {}  # has only the streams with waiting steps
        self.size = self.nbytes = 0

    @property
    def episodes(self) -> int:
        return len(self._stream_bytes)

    def nbytes_after(self, steps: Steps) -> int:
        """Predict `nbytes` after `steps`. Ending an episode lowers it, so a full server accepts that."""
        nbytes = self.nbytes
        for stream in steps.by_stream():
            labels = stream.records["label"]
            last, staying = labels[-1], _staying(labels)
            if staying in (0, last["timestep"] + 1):
                nbytes -= self._stream_bytes.get(int(last["stream"]), 0)
            nbytes += _run_bytes(stream.records[:staying]) if staying else 0
        return nbytes

    @staticmethod
    def only_ended_by(steps: Steps) -> bool:
        """Whether `steps` do nothing but complete episodes that are waiting."""
        starts_none = bool(steps.records["label"]["timestep"].all())
        return starts_none and not any(_staying(stream.records["label"]) for stream in steps.by_stream())

    def check(self, steps: Steps) -> None:
        if steps.records["label"]["timestep"].max() >= self._capacity:
            raise InvalidRequest(
                f"an episode is longer than the buffer's capacity of {self._capacity}, so it can never enter"
            )

    def holds(self, ids: Array) -> Array:
        """Return a mask of the ids that are waiting. Each must be the last of its stream in some add."""
        return np.isin(ids, [run.records["label"]["id"][-1] for runs in self._runs.values() for run in runs])

    def release(self, steps: Steps) -> list[Steps]:
        """Take in `steps`, and give the runs of the episodes that they end, in the order of the ends."""
        events = []
        for stream in steps.by_stream():
            for run in stream.split(list(stream.records["label"]["has_next"].nonzero()[0] + 1)):
                ids = run.records["label"]["id"]
                events += [(ids[0], False, run), (ids[-1], True, run)]
        ended: list[Steps] = []
        for _, is_last, run in sorted(events, key=lambda event: event[:2]):
            label = run.records["label"][-1]
            stream_number = int(label["stream"])
            runs = self._runs.setdefault(stream_number, [])
            if is_last:
                over = label["terminated"] or label["truncated"]
            else:
                over = runs and runs[-1].records["label"]["episode_id"][-1] != label["episode_id"]
                if over:  # the episode was ended by a jump
                    runs[-1].records["label"]["truncated"][-1] = True
            if over:
                ended += runs
                runs.clear()
                self.nbytes -= self._stream_bytes.pop(stream_number)
            if not is_last:
                self._keep(stream_number, run)
        self.size += len(steps.records) - sum(len(run.records) for run in ended)
        return ended

    def _keep(self, stream: int, run: Steps) -> None:
        runs = self._runs[stream]
        if runs:  # its next observation is this run's first, and need not be held twice
            runs[-1].records["label"]["has_next"][-1], runs[-1].finals = False, run.finals[:0].copy()
        runs.append(Steps(run.records.copy(), run.finals.copy()))
        self._stream_bytes[stream] = self._stream_bytes.get(stream, 0) + _run_bytes(run.records)
        self.nbytes += _run_bytes(run.records)


def _staying(labels: Array) -> int:
    """How many of one stream's new steps have to wait."""
    last = labels[-1]
    return 0 if last["terminated"] or last["truncated"] else min(last["timestep"] + 1, len(labels))


def _run_bytes(records: Array) -> int:
    return records.nbytes + _RUN_OVERHEAD_BYTES
