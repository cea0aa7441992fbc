import threading

import numpy as np
import pytest
import torch

import replayserve
from replayserve.adapters.corl import ReplayBuffer


def test_a_batch_is_corls_list(file_f):
    batch = ReplayBuffer(file_f, order="sequential", return_gamma=0.5).sample(6)
    expected = [
        [10, 11, 12, 20, 21, 30],
        [0.1, 0.2, 0.3, 0.4, 0.5, 0.7],
        [1, 2, 3, 4, 5, 7],
        [11, 12, 0, 21, 22, 31],
        [0, 0, 1, 0, 0, 0],
        [2.75, 3.5, 3, 8, 8, 11],
    ]
    assert isinstance(batch, list)
    torch.testing.assert_close(batch, [torch.tensor(rows, dtype=torch.float32)[:, None] for rows in expected])
    assert len(ReplayBuffer(file_f).sample(2)) == 5


def test_the_state_numbers_are_those_of_the_view(file_f):
    buffer = ReplayBuffer(file_f.view(observation_normalize="standard"), order="sequential")
    np.testing.assert_allclose(buffer.state_mean, file_f.observations.mean(0))
    np.testing.assert_allclose(buffer.state_std, file_f.observations.std(0) + 1e-3, 1e-6)
    assert buffer.sample(1)[0].item() == pytest.approx(((10 - buffer.state_mean) / buffer.state_std).item())
    assert (ReplayBuffer(file_f).state_mean, ReplayBuffer(file_f).state_std) == (0, 1)


def test_numpys_seed_repeats_a_run(client):
    def states(seed):
        np.random.seed(seed)
        buffer = ReplayBuffer(client.dataset("pendulum"))
        return [buffer.sample(4)[0].tolist() for _ in range(2)]

    first, second = states(0)
    assert first != second and [first, second] == states(0) != states(1)


def test_changing_batch_sizes_repeat_nothing_and_leak_no_threads(client):
    before, buffer = set(threading.enumerate()), ReplayBuffer(client.dataset("pendulum"), seed=0)
    heads = [tuple(buffer.sample(size)[1][:3, 0].tolist()) for size in [*range(3, 11)] * 2]
    assert len(set(heads)) == 16
    assert len(set(threading.enumerate()) - before) <= 12  # three for each of the last four sizes
    buffer.close()
    assert set(threading.enumerate()) <= before


def test_a_buffer_is_sampled_as_it_grows(client, name):
    stored = client.create_buffer(name, 10)
    buffer = ReplayBuffer(stored, seed=0)
    for step in range(3):
        stored.add([step], 1, 0.0, terminals=False, next_observations=[step + 1])
        states, actions, *_ = buffer.sample(100)
        assert states.unique().tolist() == list(range(step + 1))
        assert states.dtype == actions.dtype == torch.float32


def test_nested_observations_are_refused(client, name):
    dataset = client.create(name, {"arm": np.ones((1, 2))}, np.ones((1, 1)), [0], terminals=[1])
    with pytest.raises(replayserve.InvalidRequest, match="one array"):
        ReplayBuffer(dataset)


def test_encoded_images_arrive_decoded(robot):
    states, actions, rewards, next_states, _ = ReplayBuffer(robot, seed=0).sample(16)
    assert states.shape == (16, 8, 8, 3) and actions.shape == (16, 2)
    assert (states == rewards[..., None, None]).all() and (next_states == states + 1).all()
