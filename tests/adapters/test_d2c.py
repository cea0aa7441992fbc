import numpy as np
import pytest

import replayserve
from replayserve.adapters import d2c
from replayserve.adapters.d2c import DataLoader


def test_terminal_rows_are_kept_and_no_episode_is_joined(file_f, monkeypatch):
    monkeypatch.setattr(d2c, "_PAGE_BYTES", 4 * 28)  # a full page and a short one
    loader = DataLoader(file_f)
    transitions = loader.get_transitions()
    expected = {
        "s1": [[10], [11], [12], [20], [21], [30]],
        "a1": [[0.1], [0.2], [0.3], [0.4], [0.5], [0.7]],
        "s2": [[11], [12], [0], [21], [22], [31]],
        "a2": [[0.2], [0.3], [0], [0.5], [0.6], [0.8]],
        "reward": [1, 2, 3, 4, 5, 7],
        "cost": [0, 0, 0, 0, 0, 0],
        "done": [0, 0, 1, 0, 0, 0],
    }
    assert list(transitions) == list(expected)
    for key, rows in expected.items():
        np.testing.assert_array_equal(transitions[key], np.float32(rows), key, strict=True)
    assert loader.state_shift_scale == (None, None)


def test_normalisation_uses_the_transitions_that_a_split_keeps(file_f):
    loader = DataLoader(file_f, state_normalize=True, reward_normalize=True)
    transitions = loader.get_transitions(0.5, split_shuffle=False)
    shift, scale = loader.state_shift_scale
    assert (shift.tolist(), scale.tolist()) == ([-11], [pytest.approx(1 / (np.std([10, 11, 12]) + 1e-3))])
    np.testing.assert_allclose(transitions["s1"][:, 0], [-1, 0, 1] * scale, 1e-6)
    np.testing.assert_allclose(transitions["s2"][:2, 0], [0, 1] * scale, 1e-6)
    assert transitions["reward"].tolist() == [0, 0.5, 1]


def test_a_shuffled_split_follows_its_seed(counting):
    dataset = counting(100)

    def kept(seed):
        transitions = DataLoader(dataset, seed=seed).get_transitions(split_ratio=0.255)
        np.testing.assert_array_equal(transitions["s1"][:, 0], transitions["reward"])
        return transitions["reward"].tolist()

    assert len(set(kept(0))) == 25
    assert list(range(25)) != kept(0) == kept(0) != kept(1)
    with pytest.raises(replayserve.InvalidRequest, match="split_ratio is 2"):
        DataLoader(dataset).get_transitions(2)


def test_costs_come_from_the_file_and_constant_rewards_become_zero(client, name):
    rows = np.float32([[1], [2]])
    dataset = client.create(
        name, rows, rows, [3, 3], terminals=[0, 1], extras={"costs": np.float64([0.5, 2])}
    )
    transitions = DataLoader(dataset, reward_normalize=True).get_transitions()
    assert (transitions["cost"].tolist(), transitions["reward"].tolist()) == ([0.5, 2], [0, 0])


def test_encoded_images_arrive_decoded(robot):
    transitions = d2c.DataLoader(robot).get_transitions()
    assert transitions["s1"][:, 7, 7, 2].tolist() == transitions["reward"].tolist() == list(range(6))
    assert (transitions["s2"] == transitions["s1"] + 1).all()
