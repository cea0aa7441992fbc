"""GCIQL's batch through `adapters.jaxrl`, beside a sampler that works as OGBench's own does."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from benchmarks.checks.measuring import Figure, calls_per_second, interleaved, serving
from benchmarks.workloads import EPISODE_LENGTH, Columns
from tests.harness import Server

from replayserve._gather.numpy_backend import NumpyBackend
from replayserve._storage import mapped
from replayserve.adapters.jaxrl import GCDataset

BATCH_SIZE = 1024
EPISODES = 1000
# The sizes of an observation and of an action in OGBench's mazes. The target is for the first.
SIZES = {"antmaze": (29, 8), "humanoidmaze": (69, 21), "pointmaze": (2, 2)}
GCIQL: dict[str, Any] = {
    "discount": 0.99,
    "value_p_curgoal": 0.2,
    "value_p_trajgoal": 0.5,
    "value_p_randomgoal": 0.3,
    "value_geom_sample": True,
    "actor_p_curgoal": 0.0,
    "actor_p_trajgoal": 1.0,
    "actor_p_randomgoal": 0.0,
    "actor_geom_sample": False,
    "gc_negative": True,
}
ROUNDS = 15


def maze_columns(observation_size: int, action_size: int) -> Columns:
    """An OGBench file, in which each episode ends with a row for its final observation."""
    rng, count = np.random.default_rng(0), EPISODES * (EPISODE_LENGTH + 1)
    return {
        "observations": rng.standard_normal((count, observation_size), dtype=np.float32),
        "actions": rng.random((count, action_size), dtype=np.float32) * 2 - 1,
        "terminals": np.arange(1, count + 1) % (EPISODE_LENGTH + 1) == 0,
    }


class NumpySampler:
    """The NumPy operations of OGBench's sampler on a compact dataset, without its walks through JAX's trees.

    `is_tuned` reads rows with `take` in place of `x[i]`, which is quicker.
    """

    def __init__(self, columns: Columns, *, is_tuned: bool = False):
        is_final = columns["terminals"]
        flags = {"terminals": np.float32(is_final | np.roll(is_final, -1)), "valids": np.float32(~is_final)}
        self._columns = columns | flags
        self._transitions, self._ends = np.flatnonzero(~is_final), np.flatnonzero(flags["terminals"])
        self._random = np.random.RandomState(0)
        self._read: Callable[..., np.ndarray] = (
            partial(np.take, axis=0) if is_tuned else np.ndarray.__getitem__
        )

    def sample(self, count: int) -> Columns:
        rows, states = self._any_rows(count), self._columns["observations"]
        batch = {key: self._read(column, rows) for key, column in self._columns.items()}
        value_rows, actor_rows = self._goal_rows(rows, "value"), self._goal_rows(rows, "actor")
        masks = (value_rows != rows).astype(np.float64)
        return batch | {
            "next_observations": self._read(states, rows + 1),
            "value_goals": self._read(states, value_rows),
            "actor_goals": self._read(states, actor_rows),
            "masks": masks,
            "rewards": -masks,
        }

    def _any_rows(self, count: int) -> np.ndarray:
        return self._read(self._transitions, self._random.randint(len(self._transitions), size=count))

    def _goal_rows(self, rows: np.ndarray, goal_set: str) -> np.ndarray:
        """Like OGBench, it draws every kind of goal for every row, and then chooses among them."""
        count, random = len(rows), self._random
        anywhere, last = self._any_rows(count), self._ends[self._ends.searchsorted(rows)]
        if GCIQL[f"{goal_set}_geom_sample"]:
            future = np.minimum(rows + random.geometric(1 - GCIQL["discount"], count), last)
        else:
            nearest = np.minimum(rows + 1, last)
            future = np.rint(nearest + random.rand(count) * (last - nearest)).astype(np.int64)
        current_share, future_share = GCIQL[f"{goal_set}_p_curgoal"], GCIQL[f"{goal_set}_p_trajgoal"]
        others = np.where(random.rand(count) * (1 - current_share) < future_share, future, anywhere)
        return np.where(random.rand(count) < current_share, rows, others)


def measure(folder: Path) -> Iterator[Figure]:
    for name, sizes in SIZES.items():
        columns, is_target = maze_columns(*sizes), name == "antmaze"
        np.savez(folder / f"{name}.npz", **columns)
        with serving(folder / name, folder / f"{name}.npz") as server:
            rates = _rates(server, name, columns, has_variants=is_target)
        subject = f"Observations of {sizes[0]} numbers, as in {name}"
        yield _ratio(subject, rates, "default", at_least=2 if is_target else None)
        if is_target:
            yield _ratio("The same, over NumPy with `take`", rates, "default", "tuned")
            yield _ratio("The same with the plain install", rates, "plain")
            yield _ratio('The same with `gather="server"`', rates, "server")


def _rates(server: Server, name: str, columns: Columns, *, has_variants: bool) -> dict[str, float]:
    with ExitStack() as stack:

        def served(**options: str) -> GCDataset:
            dataset = stack.enter_context(server.client(**options)).dataset(name)
            sampler = stack.enter_context(closing(GCDataset(dataset, GCIQL, seed=0)))
            _check_alike(sampler.sample(BATCH_SIZE), samplers["numpy"].sample(BATCH_SIZE))
            return sampler

        samplers: dict[str, Any] = {"numpy": NumpySampler(columns)}
        samplers["default"] = served()
        if has_variants:
            samplers |= {"tuned": NumpySampler(columns, is_tuned=True), "server": served(gather="server")}
            with mock.patch.object(mapped, "host_backend", lambda: NumpyBackend):
                samplers["plain"] = served()
        calls = {key: partial(sampler.sample, BATCH_SIZE) for key, sampler in samplers.items()}
        return interleaved({key: partial(calls_per_second, call) for key, call in calls.items()}, ROUNDS)


def _check_alike(ours: Columns, theirs: Columns) -> None:
    shapes = [{key: rows.shape for key, rows in batch.items()} for batch in (ours, theirs)]
    assert shapes[0] == shapes[1] and all(rows.flags.c_contiguous for rows in ours.values()), shapes


def _ratio(
    subject: str, rates: Mapping[str, float], ours: str, theirs: str = "numpy", at_least: float | None = None
) -> Figure:
    detail = f"{rates[ours]:,.0f} against {rates[theirs]:,.0f} batches/s"
    return Figure(subject, rates[ours] / rates[theirs], detail, at_least=at_least)
