"""Windows whose steps are given as offsets from an anchor, and the fields that windows gained with them."""

import json
import pickle

import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f
from gathering.support import as_bytes, first
from replayserve._arrays.nesting import map_leaves

STEPS = np.arange(8, dtype=np.float32)  # in episodes of 3, 3 and 2


def shapes(batch):
    return map_leaves(lambda array: array.shape, batch.as_dict())


def test_only_the_named_fields_have_a_time_axis(client, name):
    dataset = client.create(name, **file_f(), extras={"force": STEPS, "unasked": STEPS})
    batch = dataset.take_windows([1, 7], offsets={"force": np.array([1, -2, 1]), "rewards": [np.int8(0)]})
    assert shapes(batch) == {
        **dict.fromkeys(["observations", "actions", "terminals", "returns_to_go"], (2, 1)),
        **dict.fromkeys(["timesteps", "indices"], (2,)),
        "force": (2, 3),
        "rewards": (2, 1, 1),
        "masks": {"force": (2, 3), "rewards": (2, 1)},
    }
    assert batch.force.tolist() == [[2, 0, 2], [7, 6, 7]]
    oracle.assert_same(batch.masks["force"], np.float32([[1, 0, 1], [0, 0, 0]]))
    assert "masks" not in dataset.take_windows([1], offsets={}).as_dict()


def test_a_key_with_another_below_it_leaves_its_mask_to_its_members(client, name):
    steps = STEPS[:, None]
    observations = {"arm": (steps, steps), "images": {"top": steps, "wrist": steps}, "rest": {"a": steps}}
    offsets = {"observations": [0, 1], "observations/images/top": [0], "observations/arm/1": [0, 1, 2]}
    dataset = client.create(name, **file_f(observations=observations))
    assert shapes(dataset.sample_windows(5, offsets=offsets))["masks"]["observations"] == {
        "arm": ((5, 2), (5, 3)),
        "images": {"top": (5, 1), "wrist": (5, 2)},
        "rest": (5, 2),
    }
    only_one = dataset.sample_windows(5, offsets={"observations/arm/1": [0]}, fields=["masks"])
    assert shapes(only_one) == {"masks": {"observations": {"arm": {"1": (5, 1)}}}}


def test_fields_with_the_same_offsets_share_their_rows(server):
    offsets = {"observations": [-1, 0], "actions": [-1, 0], "next_observations": [0, 1]}
    body = {"batch_size": 4, "offsets": offsets, "plan": True}
    gathers = server.http("POST", "/v1/datasets/pendulum/windows", body).frame[0]["gathers"]
    assert (
        gathers["observations"]["rows"] == gathers["actions"]["rows"] != gathers["next_observations"]["rows"]
    )


def test_a_saved_state_and_a_pickle_go_on_with_a_range(client):
    dataset = client.dataset("pendulum")
    expected = first(dataset.window_batches(4, offsets={"actions": range(5)}, seed=1), 3)
    with dataset.window_batches(4, offsets={"actions": range(5)}, seed=1) as batches:
        next(batches)
        state, copy = json.loads(json.dumps(batches.state_dict())), pickle.loads(pickle.dumps(batches))
    resumed = dataset.window_batches(4, offsets={"actions": np.arange(5)})
    resumed.load_state_dict(state)
    assert first(resumed, 2) == first(copy, 2) == expected[1:]
    with pytest.raises(replayserve.InvalidRequest, match="offsets was"):
        dataset.window_batches(4, offsets={"actions": range(6)}).load_state_dict(state)


def test_a_buffer_clamps_to_the_steps_that_it_holds(client, name):
    buffer = client.create_buffer(name, 7, durable=False)
    buffer.add(**file_f(actions=STEPS[:, None], next_observations=file_f()["observations"] + 1))
    options = {"offsets": {"actions": [-1, 0, 1]}}
    drawn = buffer.sample_windows(200, seed=0, step=0, **options)
    assert set(drawn.indices) == set(range(1, 8))
    assert as_bytes(drawn) == as_bytes(buffer.take_windows(drawn.indices, **options))
    batch = buffer.take_windows([1, 4, 7], **options)
    assert batch.actions[..., 0].tolist() == [[1, 1, 2], [3, 4, 5], [6, 7, 7]]
    assert batch.masks["actions"].tolist() == [[0, 1, 1], [1, 1, 1], [1, 1, 0]]
    with pytest.raises(replayserve.InvalidRequest, match="complete_episodes_only"):
        buffer.sample_windows(1, offsets={"returns_to_go": [0]})
    buffer.delete()


def test_a_column_keeps_its_name_beside_a_field_that_windows_gained(client, name):
    dataset = client.create(name, **file_f(), extras={"next_actions": STEPS})
    assert dataset.take_windows([0], 2, fields=["next_actions"]).next_actions.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"offsets": None}, 422, "give length, or offsets"),
        ({"length": 2}, 422, "leave out length"),
        ({"lengths": {"actions": 1}}, 422, "leave out lengths"),
        ({"pad_after": 1}, 422, "leave out pad_after"),
        ({"padding": "zero"}, 422, "leave out padding"),
        ({"offsets": {"action": [0]}}, 422, "offsets has the unknown field 'action'"),
        ({"offsets": {"indices": [0]}}, 422, "offsets has the unknown field 'indices'"),
        ({"offsets": {"masks": [0]}}, 422, "offsets has the unknown field 'masks'"),
        ({"offsets": {"actions": []}}, 422, "offsets.actions"),
        ({"offsets": {"actions": [0.1]}}, 422, "offsets.actions.0 is 0.1"),
        ({"offsets": {"actions": [2**63]}}, 422, "offsets.actions.0"),
        ({"batch_size": 10**12}, 413, "max_reply_bytes"),
        ({"batch_size": 10**5, "offsets": {"actions": [0] * 200}, "plan": True}, 413, "max_planned_rows"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_offsets_are_refused_by_name(server, options, status, cause):
    body = {"batch_size": 1, "offsets": {"actions": [0, 1]}} | options
    answer = server.http("POST", "/v1/datasets/pendulum/windows", body)
    assert (answer.status, cause in answer.json["detail"]) == (status, True), answer.json
