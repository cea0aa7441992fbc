"""Dict and tuple actions, and several rewards for each step, in replay buffers."""

import numpy as np
import pytest

import replayserve
from buffers.support import steps

PARTS = {"arm/angles": [0, 4], "grip": [4, 5]}


def acting(count, start=0, **members):
    arm = np.arange(start, start + count, dtype=np.float32)[:, None, None] + np.zeros((2, 2), np.float32)
    return steps(count, start) | {
        "actions": members or {"arm": {"angles": arm}, "grip": np.ones(count, bool)}
    }


def actions(buffer):
    return buffer.take(buffer.ids()).actions.tolist()


def test_dict_actions_are_joined_as_in_a_dataset_whatever_the_order_of_later_keys(client, name):
    buffer, dataset = client.create_buffer(name, 16), client.create(name, **acting(2))
    assert buffer.info.action_parts == {}
    buffer.add(**acting(2))
    assert buffer.info.action_parts == dataset.info.action_parts == PARTS
    assert buffer.info.columns == dataset.info.columns
    buffer.add(**acting(1, 2, grip=[0], arm={"angles": np.full((1, 2, 2), 2, np.float32)}))
    buffer.add(**steps(1, 3) | {"actions": np.full((1, 5), 3, np.float32)})
    assert actions(buffer) == [[0, 0, 0, 0, 1], [1, 1, 1, 1, 1], [2, 2, 2, 2, 0], [3] * 5]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"grip": [0]}, r"parts \{'grip': \[0, 1\]\}, and those of the buffer are \{'arm/angles'"),
        ({"arm": {"angles": np.zeros((1, 4))}, "hand": [0]}, "'hand'"),
        ({"arm": {"angles": np.zeros((1, 3))}, "grip": [[0, 0]]}, r"'arm/angles': \[0, 3\]"),
        ({"arm": {"angles": np.full((1, 4), 0.1)}, "grip": [0]}, "float64"),
        ({"arm": {"angles": np.zeros((1, 4))}, "grip": "shut"}, "'actions/grip' is text"),
    ],
)
def test_other_parts_are_refused_by_name(client, name, members, cause):
    buffer = client.create_buffer(name, 8)
    buffer.add(**acting(1))
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        buffer.add(**acting(1, 1, **members))
    assert len(buffer) == 1


def test_a_tuple_that_could_be_an_array_is_one_unless_the_buffer_has_parts(client, name):
    square = steps(2) | {"actions": (np.array([1, 2]), np.array([3, 4]))}
    tall = steps(3) | {"actions": (np.zeros(3, int), np.ones(3, int))}
    plain, joined, written = (client.create_buffer(f"{name}-{number}", 8) for number in range(3))
    plain.add(**square)
    assert actions(plain) == [[1, 2], [3, 4]] and plain.info.action_parts == {}
    with pytest.raises(replayserve.InvalidRequest, match="are one array; join them"):
        plain.add(**tall)
    with written.writer(flush_seconds=60) as writer:
        for rows in (tall, square):
            joined.add(**rows)
            writer.add(**rows)
    assert actions(joined) == actions(written) == [[0, 1]] * 3 + [[1, 3], [2, 4]]
    assert joined.info.action_parts == {"0": [0, 1], "1": [1, 2]} and joined.info.discrete_action


def test_to_dataset_and_extend_keep_the_parts(client, name):
    source, empty, turned, plain = (client.create_buffer(f"{name}-{number}", 8) for number in range(4))
    source.add(**acting(1, 7))
    dataset = source.to_dataset(name)
    turned.add(**acting(1, grip=np.float32([0]), arm={"angles": np.zeros((1, 4), np.float32)}))
    plain.add(**steps(1) | {"actions": np.zeros((1, 5), np.float32)})
    for buffer in (empty, turned, plain):
        buffer.extend(dataset)
    assert dataset.info.action_parts == empty.info.action_parts == PARTS
    assert actions(empty)[-1] == actions(plain)[-1] == [7, 7, 7, 7, 1]
    assert actions(turned)[-1] == [1, 7, 7, 7, 7]


def test_several_rewards_are_kept_and_summed_as_in_a_dataset(client, name):
    rows = steps(2, episode=2) | {"rewards": np.float32([[1, 2], [3, 4]])}
    buffer, dataset = client.create_buffer(name, 8), client.create(name, **rows)
    assert buffer.add(**rows).episode_returns.tolist() == [0, 10]
    assert buffer.info.columns == dataset.info.columns
    buffer.extend(dataset)
    buffer.add(**steps(1) | {"rewards": [[0.5, 8]]})
    batch = buffer.take(buffer.ids(), fields=["rewards", "reward_parts"])
    assert batch.rewards.ravel().tolist() == [3, 7, 3, 7, 8.5]
    assert batch.reward_parts.tolist() == [[1, 2], [3, 4]] * 2 + [[0.5, 8]]
    for rewards, cause in [([[np.inf, -np.inf]], "finite"), ([1.0], "reward_parts"), ([[1, 2, 3]], r"\[3\]")]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            buffer.add(**steps(1) | {"rewards": rewards})


def test_a_buffer_of_single_rewards_refuses_several_and_any_buffer_needs_actions(client, name):
    buffer = client.create_buffer(name, 8)
    with pytest.raises(replayserve.InvalidRequest, match="needs actions"):
        buffer.add(**steps(1) | {"actions": None})
    buffer.add(**steps(1))
    with pytest.raises(replayserve.InvalidRequest, match="one number per step"):
        buffer.add(**steps(1) | {"rewards": [[1, 2]]})
