"""The statistics that LeRobot keeps of each feature, for the whole dataset and for each episode."""

import numpy as np

from replayserve._arrays.lerobot import Feature, picture_stats, quantiles, spaced

from ...model import Array, StoredEpisodes, locate_steps, rows_per_piece
from ...moments import summarise
from ...stopping import check_wanted

_QUANTILE_PIECES = 4
_FRAMES_OF_EPISODE = 4


class Statistics:
    """Pictures, and the quantiles of a large column, are judged from a sample."""

    def __init__(self, source: StoredEpisodes, feature: Feature):
        self._source, self._feature = source, feature
        self._lengths = source.episodes["length"]
        self._stops = self._lengths.cumsum()

    def of_dataset(self) -> dict[str, Array]:
        return self._of(0, int(self._stops[-1]), None)

    def of_episodes(self) -> dict[str, Array]:
        """Each statistic with a first axis of episodes. LeRobot merges these when it edits a dataset."""
        stacked: dict[str, Array] = {}
        for episode, (stop, length) in enumerate(
            zip(self._stops.tolist(), self._lengths.tolist(), strict=True)
        ):
            for name, values in self._of(stop - length, stop, _FRAMES_OF_EPISODE).items():
                if name not in stacked:
                    stacked[name] = np.empty((len(self._stops), *values.shape), values.dtype)
                stacked[name][episode] = values
        return stacked

    def _of(self, start: int, stop: int, frames: int | None) -> dict[str, Array]:
        feature, steps = self._feature, stop - start
        if feature.is_camera or (feature.column.is_picture and feature.shape[2:] in ((1,), (2,), (3,), (4,))):
            stats = picture_stats(lambda numbers: self._read(start + numbers), steps, frames)
            # Only a camera reaches a policy with its channels first.
            return stats if feature.is_camera else {name: values.ravel() for name, values in stats.items()}
        size = rows_per_piece([feature.column])
        blocks = (self._read(np.arange(first, min(first + size, stop))) for first in range(start, stop, size))
        summary = summarise(blocks, feature.shape)
        moments = {name: getattr(summary, name) for name in ("min", "max", "mean", "std")}
        sample = self._read(start + spaced(steps, _QUANTILE_PIECES * size))
        return moments | quantiles(sample) | {"count": np.array([steps])}

    def _read(self, numbers: Array) -> Array:
        """The rows of these steps, which are numbered through all episodes."""
        check_wanted()
        rows = self._source.read(self._feature.name, *locate_steps(self._lengths, self._stops, numbers))
        return self._feature.rows_of(rows, 1).reshape(-1, *self._feature.shape)
