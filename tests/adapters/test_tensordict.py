from itertools import islice

import numpy as np
import pytest
import torch

import replayserve

pytest.importorskip("tensordict")

from replayserve.adapters.tensordict import FIELDS, ReplayBuffer, to_tensordict


def test_a_batch_has_the_documented_keys_and_shapes(file_f):
    buffer = ReplayBuffer(file_f, 6, order="sequential")
    batch = buffer.sample()
    assert (batch.batch_size, len(buffer)) == ((6,), 6)
    assert set(batch.keys()) == {"observation", "action", "index", "next"}
    assert batch["observation"][:, 0].tolist() == [10, 11, 12, 20, 21, 30]
    assert batch["action"].shape == (6, 1)
    expected = {
        "observation": torch.tensor([11.0, 12, 0, 21, 22, 31]),
        "reward": torch.tensor([1.0, 2, 3, 4, 5, 7]),
        "terminated": torch.tensor([0, 0, 1, 0, 0, 0]).bool(),
        "truncated": torch.tensor([0, 0, 0, 0, 1, 0]).bool(),
        "done": torch.tensor([0, 0, 1, 0, 1, 0]).bool(),
    }
    torch.testing.assert_close(
        batch["next"].to_dict(), {key: rows[:, None] for key, rows in expected.items()}
    )


def test_n_steps_and_epochs(file_f):
    batches = list(ReplayBuffer(file_f, 4, n_steps=3, order="sequential", epochs=1, fields=["timesteps"]))
    assert [batch["steps_to_next_obs"][:, 0].tolist() for batch in batches] == [[3, 2, 1, 2], [1, 1]]
    assert batches[0]["timesteps"].tolist() == [0, 1, 2, 0]


def test_nested_observations_and_discrete_actions(client, name):
    rows = np.float32([[1], [2], [3]])
    dataset = client.create(name, {"pair": (rows, -rows)}, [2, 0, 1], np.ones(3), terminals=[0, 0, 1])
    batch = to_tensordict(dataset.take([1], fields=FIELDS))
    assert batch["next", "observation", "pair", "1"].tolist() == [[-3]]
    assert batch["action"].tolist() == [0]
    with pytest.raises(replayserve.InvalidRequest, match="lacks timeouts"):
        to_tensordict(dataset.take([1]))


def test_priorities_go_back_to_a_buffer(client, counting, name):
    stored = client.create_buffer(name, 10, alpha=1.0)
    stored.extend(counting(4))
    buffer = ReplayBuffer(stored, 200, beta=1.0, seed=0)
    batch = buffer.sample()
    batch["td_error"] = torch.tensor([0.0, 0, 1, 4])[batch["observation"].long()]
    buffer.update_tensordict_priority(batch)
    for batch in islice(buffer, 2):
        weights = dict(
            zip(batch["observation"][:, 0].tolist(), batch["priority_weight"].tolist(), strict=True)
        )
        assert weights == {2: 1, 3: 0.25}


def test_text_is_a_stack_of_strings_that_follows_the_rows(robot):
    batch = ReplayBuffer(robot, 8, seed=0, fields=["task"]).sample()
    tasks = [f"do {pixel}" for pixel in batch["observation"][:, 0, 0, 0].tolist()]
    assert list(batch["task"]) == list(batch.clone().to("cpu")["task"]) == tasks
    assert batch[3]["task"] == tasks[3] and list(batch[2:5]["task"]) == tasks[2:5]
