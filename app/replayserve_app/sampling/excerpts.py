"""Reads the steps of a view's episodes in order."""

from math import prod
from typing import Any

import numpy as np

from replayserve._arrays.blocks import take_block
from replayserve.errors import InvalidRequest, NotFound
from replayserve.frame import Layout

from ..model import Array, is_observation, locate_steps
from ..schema import MAIN_NAMES
from .listing import entries
from .plans import check_text_size
from .spans import FIRST_TIMESTEP, FLAGS, HAS_FINAL, HAS_LAST_ACTION, LENGTH
from .specs import choose, whole_tuples
from .views import View

_ONLY_IF_NAMED = ("last_action", "final_extras")


class Excerpt:
    """Steps `start` to `stop` of one episode or, if `episode` is None, of all episodes in a row."""

    def __init__(self, view: View, episode: int | None, start: int, stop: int | None, fields: list[str]):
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
        # Maps each name that is served to the column that it is read from.
        offered = {f"extras/{name}" if _is_final(name) else name: name for name in columns}
        absent: list[str] = []
        if episode is not None:
            finals = {_final_name(name): name for name in columns if is_observation(name)}
            offered |= finals | {"last_action": "actions"}
            extras = (name for name in columns if not is_observation(name) and name not in MAIN_NAMES)
            offered |= {_final_name(name): name for name in extras}
            flags = table.spans[episode, FLAGS]
            if not flags & HAS_FINAL:
                absent += finals
            if not flags & HAS_LAST_ACTION:
                absent.append("last_action")
        usual = [name for name in offered if name.partition("/")[0] not in _ONLY_IF_NAMED]
        chosen = set(choose(fields or usual, offered)).difference(absent)
        self._sent = {name: column for name, column in offered.items() if name in chosen}
        branches = [*table.header.tuples, *map(_final_name, table.header.tuples)]
        self._tuples = whole_tuples(dict.fromkeys(branches), self._sent, offered)
        self._arrays = []  # the name, dtype and shape of each array that is sent
        for name, source in self._sent.items():
            step_axis = () if _is_final(name) else (len(self.steps),)
            self._arrays.append((name, columns[source].dtype, step_axis + columns[source].shape))
        self.nbytes = sum(dtype.itemsize * prod(shape) for _, dtype, shape in self._arrays)

    def render(self) -> Array:
        view, table, episode = self._view, self._view.table, self._episode
        meta: dict[str, Any] = {"fingerprint": view.commit.fingerprint, "start": self.steps.start}
        steps = np.arange(self.steps.start, self.steps.stop)
        if episode is None:
            lengths = table.spans[:, LENGTH]
            episodes, steps = locate_steps(lengths, lengths.cumsum(), steps)
            meta["total_steps"] = self._length
        else:
            episodes = np.full(len(steps), episode)
            meta |= entries(table, np.array([episode]))[0]
            first, after = view.transitions.starts[episode : episode + 2].tolist()  # as if not subsampled
            meta |= {"first_transition": first, "transitions": after - first}
            meta["first_timestep"] = int(table.spans[episode, FIRST_TIMESTEP])
        if self._tuples:
            meta["tuples"] = self._tuples

        def where(name: str) -> tuple[Array, Array]:
            return (np.array([episode]), np.array([self._length])) if _is_final(name) else (episodes, steps)

        numbers = {}
        for name, column in self._sent.items():
            if column in table.texts:
                numbers[name], strings = table.text_at(column, table.rows_of(column, *where(name)))
                meta.setdefault("texts", {})[name] = strings
                check_text_size(meta["texts"])

        layout = Layout(meta, self._arrays)
        block = take_block(layout.nbytes)
        data = layout.start(block)
        for (name, dtype, shape), offset in zip(self._arrays, layout.offsets, strict=True):
            out = np.ndarray(shape, dtype, data, offset)
            if name in numbers:
                out[...] = numbers[name].reshape(shape)
            elif out.size:
                table.read_into(self._sent[name], *where(name), out)
        return block


def _is_final(name: str) -> bool:
    return name.partition("/")[0] in ("final_observation", *_ONLY_IF_NAMED)


def _final_name(name: str) -> str:
    if is_observation(name):
        return name.replace("observations", "final_observation", 1)
    return f"final_extras/{name}"
