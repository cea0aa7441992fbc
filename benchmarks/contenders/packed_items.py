"""The layout on which the remote peers are fastest: each item is one tensor, cut into fields on arrival.

They pay for every tensor and every byte, so an item holds each observation only once.
"""

import struct
from collections.abc import Iterable

import numpy as np
from benchmarks.contenders import Batch
from benchmarks.workloads import FIELDS, Workload
from numpy.lib.stride_tricks import as_strided

_float32 = struct.Struct("f").pack


class PackedItems:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        n_observations = workload.window_length or workload.n_frames
        # A run of steps takes its successors from one further step; a lone step carries its own.
        self._steps_per_item = n_observations + 1 if n_observations > 1 else 1
        shared_axes = 2 if workload.window_length else 1
        fields = {
            name: (dtype, shape[shared_axes:]) for name, (shape, dtype) in workload.batch_layout().items()
        }
        if workload.images:
            fields["observations"] = (np.uint8, fields["observations"][1][1:])
        if self._steps_per_item > 1:
            del fields["next_observations"]
        self._step = np.dtype([(name, *field) for name, field in fields.items()], align=True)
        # torch gathers element by element, so wide elements are faster than bytes.
        self._word = np.dtype(np.int32 if self._step.itemsize % 8 else np.int64)

    def pack(self) -> np.ndarray:
        """Every item as a row of a view. The peers are spared keeping items within an episode."""
        columns = self._workload.columns()
        steps = np.zeros(len(columns["rewards"]), self._step)
        for name in self._step.names:
            steps[name] = columns[name].reshape(steps[name].shape)
        word = self._word
        shape = len(steps) - self._steps_per_item + 1, self._steps_per_item * steps.itemsize // word.itemsize
        return as_strided(steps.view(word), shape, (steps.itemsize, word.itemsize))

    def pack_steps(self, steps: Iterable[tuple]) -> np.ndarray:
        """An actor's single steps as items. Joining bytes is several times quicker than filling an array."""
        parts = []
        for observation, action, reward, after, terminated, _ in steps:
            parts += (
                observation.tobytes(),
                action.tobytes(),
                _float32(reward),
                after.tobytes(),
                _float32(terminated),
            )
        return np.frombuffer(bytearray().join(parts), self._word).reshape(len(parts) // len(FIELDS), -1)

    def unpack(self, items: np.ndarray) -> Batch:
        steps = items.view(self._step)
        if self._steps_per_item == 1:
            return tuple([steps[name][:, 0].copy() for name in FIELDS])
        observations = steps["observations"]
        acted = steps[:, :-1] if self._workload.window_length else steps[:, -2]
        fields = (
            observations[:, :-1],
            acted["actions"],
            acted["rewards"],
            observations[:, 1:],
            acted["terminals"],
        )
        return tuple([field.copy() for field in fields])
