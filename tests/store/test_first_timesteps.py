"""An episode whose start a buffer has evicted keeps its timesteps in a dataset."""

import json

import numpy as np
import pytest

from replayserve_app.store.generation import Generation


def timesteps(dataset):
    return dataset.take(range(dataset.info.total_transitions), fields=["timesteps"]).timesteps.tolist()


def stored(client, name, added):
    """The last 3 of so many steps, which are the same however many there were."""
    buffer = client.create_buffer(name, 3)
    for t in np.float32(range(5 - added, 5)):
        buffer.add(np.float32([t]), [0.5], t, terminals=False, next_observations=np.float32([t + 1]))
    return buffer.to_dataset(name)


@pytest.fixture
def evicted(client, name):
    return stored(client, name, 5)


@pytest.fixture
def whole(client, name):
    return stored(client, f"{name}-whole", 3)


def test_views_and_copies_keep_them(evicted, whole, name):
    assert timesteps(evicted) == timesteps(evicted.view(reward_scale=2.0)) == [2, 3, 4]
    assert evicted.take_windows([0], 3, fields=["timesteps"]).timesteps.tolist() == [[2, 3, 4]]
    assert evicted.copy(f"{name}-copy").fingerprint == evicted.fingerprint != whole.fingerprint
    part = evicted.view(subsample={"fraction": 0.7, "shuffle": False})
    assert part.neighbour(0, 1).observation.tolist() == [3]


def test_extend_keeps_them_in_a_format_that_earlier_releases_refuse(server, client, evicted, whole):
    folder, before = server.store / "datasets" / whole.name, whole.fingerprint

    def version():
        return json.loads((folder / "manifest.json").read_text())["format_version"]

    assert version() == 1
    whole.extend(evicted)
    whole.extend(whole.view(episodes=[0]))
    assert timesteps(whole) == [0, 1, 2, 2, 3, 4, 0, 1, 2] and version() == 3
    assert timesteps(whole.view(episodes=[1, 2])) == [2, 3, 4, 0, 1, 2]
    assert timesteps(client.dataset(whole.name, fingerprint=before)) == [0, 1, 2]
    reopened = Generation.open(folder)  # as a restart does
    reopened.verify()
    assert reopened.first_timesteps.tolist() == [[1, 2]]


def test_a_d4rl_export_keeps_them(client, evicted, name, tmp_path):
    path = evicted.dump(tmp_path / "a.hdf5")
    assert client.upload(f"{name}-again", path).fingerprint == evicted.fingerprint
    evicted.dump(tmp_path / "b.hdf5")
    assert timesteps(client.upload(f"{name}-merged", tmp_path)) == [2, 3, 4] * 2


def test_the_d3rlpy_adapter_finds_the_rewards_that_follow(evicted):
    pytest.importorskip("d3rlpy")
    from replayserve.adapters.d3rlpy import ReplayBuffer

    assert ReplayBuffer(evicted).take([1]).transitions[0].rewards_to_go.ravel().tolist() == [3, 4]


def test_the_lerobot_adapter_counts_frames_from_0(evicted):
    pytest.importorskip("torch")
    from replayserve.adapters.lerobot import LeRobotDataset

    evicted.extend(evicted)
    batch = LeRobotDataset(evicted, episodes=[1]).take([0, 2])
    assert (batch["frame_index"].tolist(), batch["index"].tolist()) == ([0, 2], [3, 5])
