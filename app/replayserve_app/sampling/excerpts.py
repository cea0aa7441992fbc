"""Episodes as they are stored, after a view: their list, and frames of their steps."""

from typing import Any

import numpy as np

from replayserve._arrays.blocks import take_block
from replayserve._arrays.nesting import in_branch
from replayserve.errors import InvalidRequest, NotFound
from replayserve.frame import Layout

from ..model import Array, is_observation
from .spans import FLAGS, HAS_FINAL, HAS_LAST_ACTION, LENGTH
from .specs import choose, whole_tuples
from .table import EpisodeTable
from .views import View

_FINAL_NAMES = ("final_observation", "last_action")


def entries(table: EpisodeTable, page: range) -> list[dict[str, Any]]:
    which = slice(page.start, page.stop)
    records = table.records(which)[["length", "terminated", "truncated"]].tolist()
    return [
        {"index": index, "length": length, "return": earned, "terminated": terminated, "truncated": truncated}
        for index, earned, (length, terminated, truncated) in zip(
            page, table.returns(which).tolist(), records, strict=True
        )
    ]


class Excerpt:
    """Steps `start` to `stop` of one episode or, if `episode` is None, of all episodes in a row."""

    def __init__(self, view: View, episode: int | None, start: int, stop: int | None, fields: str | None):
        self._view, self._episode = view, episode
        table = view.table
        if episode is not None and not 0 <= episode < len(table.spans):
            raise NotFound(f"there is no episode {episode}; use 0 to {len(table.spans) - 1}")
        self._length = int(table.spans[:, LENGTH].sum() if episode is None else table.spans[episode, LENGTH])
        if start > min(self._length, start if stop is None else stop):
            raise InvalidRequest(
                f"start is {start}, and must be at most stop and the {self._length} steps there are"
            )
        self.steps = range(self._length)[start:stop]

        columns = table.header.columns
        # Served name to column.
        offered = {
            f"extras/{name}" if name.partition("/")[0] in _FINAL_NAMES else name: name for name in columns
        }
        absent = []
        if episode is not None:
            finals = {
                name.replace("observations", "final_observation", 1): name
                for name in columns
                if is_observation(name)
            }
            offered |= finals | {"last_action": "actions"}
            flags = table.spans[episode, FLAGS]
            absent = [
                *(() if flags & HAS_FINAL else finals),
                *(() if flags & HAS_LAST_ACTION else ["last_action"]),
            ]
        asked = [name.strip() for name in fields.split(",")] if fields else offered.keys() - {"last_action"}
        chosen = set(choose(asked, offered)).difference(absent)
        self._sent = {name: column for name, column in offered.items() if name in chosen}
        branches = [
            *table.header.tuples,
            *(name.replace("observations", "final_observation", 1) for name in table.header.tuples),
        ]
        self._tuples = whole_tuples(dict.fromkeys(branches), self._sent, offered)
        self.nbytes = sum(
            columns[column].row_bytes * self._rows_of(name) for name, column in self._sent.items()
        )

    def render(self) -> Array:
        view, table, episode = self._view, self._view.table, self._episode
        meta: dict[str, Any] = {"fingerprint": view.commit.fingerprint, "start": self.steps.start}
        steps = np.arange(self.steps.start, self.steps.stop)
        if episode is None:
            stops = table.spans[:, LENGTH].cumsum()
            episodes = stops.searchsorted(steps, side="right")
            steps -= stops[episodes] - table.spans[episodes, LENGTH]
            meta["total_steps"] = self._length
        else:
            episodes = np.full(len(steps), episode)
            meta |= entries(table, range(episode, episode + 1))[0]
            first, after = view.transitions.starts[episode : episode + 2].tolist()  # as if not subsampled
            meta |= {"first_transition": first, "transitions": after - first}
        if self._tuples:
            meta["tuples"] = self._tuples

        described = []
        for name, source in self._sent.items():
            column = table.header.columns[source]
            described.append(
                (name, column.dtype, column.shape if _is_final(name) else (len(steps), *column.shape))
            )
        layout = Layout(meta, described)
        block = take_block(layout.nbytes)
        data = layout.start(block)
        for (name, dtype, shape), offset in zip(described, layout.offsets, strict=True):
            where = (np.array([episode]), np.array([self._length])) if _is_final(name) else (episodes, steps)
            if len(where[1]):
                table.read_into(self._sent[name], where[0], where[1], np.ndarray(shape, dtype, data, offset))
        return block

    def _rows_of(self, name: str) -> int:
        return 1 if _is_final(name) else len(self.steps)


def _is_final(name: str) -> bool:
    return any(in_branch(name, branch) for branch in _FINAL_NAMES)
