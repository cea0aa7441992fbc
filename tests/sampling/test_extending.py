"""A new field is one entry of a table, and a new selector one function, for datasets and buffers alike."""

import numpy as np
import pytest

from replayserve import frame
from replayserve_app.buffers.buffer import Buffer
from replayserve_app.buffers.options import AddOptions, BufferSettings, BufferTransitionRequest
from replayserve_app.buffers.population import BufferPopulation
from replayserve_app.datasets.placement import LocalPlacement
from replayserve_app.datasets.transfers import whole_view
from replayserve_app.formats import ReaderOptions, from_arrays
from replayserve_app.sampling import batches, fields, selectors
from replayserve_app.sampling.numbering import ViewPopulation
from replayserve_app.sampling.options import TransitionRequest
from replayserve_app.sampling.spans import LENGTH
from replayserve_app.store import writing
from replayserve_app.store.generation import Generation

STEPS = np.arange(5, dtype=np.float32)
# Episodes of two and three steps.
ARRAYS = {
    "observations": STEPS[:, None],
    "next_observations": STEPS[:, None] + 1,
    "actions": STEPS[:, None],
    "rewards": STEPS,
    "terminals": np.isin(STEPS, [1, 4]),
    "extras/cost": 10 * STEPS,
}


@pytest.fixture(params=["dataset", "buffer"])
def sample(request, tmp_path):
    """sample(**options) gives a batch's arrays, with no server."""
    writing.create(tmp_path / "stored", from_arrays(ARRAYS, [], ReaderOptions()))
    view = whole_view(Generation.open(tmp_path / "stored"))
    buffer = Buffer(BufferSettings(capacity=8), LocalPlacement("cpu"), lambda *_: None)
    buffer.add(buffer.check(ARRAYS, []), AddOptions())
    buffer.catch_up()

    def sample(**options):
        if request.param == "dataset":
            asked = TransitionRequest(**options)
            population = ViewPopulation(view.table, view.transitions, asked.count, None)
        else:
            asked = BufferTransitionRequest(**options)
            population = BufferPopulation(buffer, asked)
        arrays = frame.decode(batches.sample(population, asked, {})).arrays
        return {name: array.tolist() for name, array in arrays.items()}

    return sample


@pytest.fixture
def add_field():
    def episode_lengths(items, array):
        return items.table.spans[items.picks.episodes, LENGTH]

    count = len(fields.FIELDS)
    yield lambda name: fields.FIELDS.append(fields.Field(name, episode_lengths, shape=()))
    del fields.FIELDS[count:]


def test_a_field_is_one_entry(sample, add_field):
    add_field("episode_lengths")
    assert sample(indices=[0, 4], fields=("episode_lengths",)) == {"episode_lengths": [2.0, 3.0]}
    assert "episode_lengths" not in sample(indices=[0, 4])


def test_a_new_field_renames_no_column(sample, add_field):
    add_field("cost")
    assert sample(indices=[0, 4], fields=("cost",)) == {"cost": [0, 40]}


def test_a_selector_is_one_function(sample, monkeypatch):
    def newest_two(population, numbers):
        return population.nth(population.total - 1 - numbers.below(2))

    monkeypatch.setitem(selectors.ORDERS, "uniform", newest_two)
    assert set(sample(batch_size=64, seed=0)["indices"]) == {3, 4}
