"""Small cases of `cross_episodes` and `stride`, written out in full."""

import numpy as np
import pytest

import replayserve
from formats.support import file_f


def rows(batch, *fields):
    return [batch[field].ravel().astype(int).tolist() for field in fields]


def test_the_rows_are_those_that_dreamer_stores(client, name):
    following = np.float32([11, 12, 13, 21, 22, 23, 31, 32])[:, None]
    dataset = client.create(name, **file_f(actions=np.ones((8, 1)), next_observations=following))
    batch = dataset.take_windows([0], 11, cross_episodes=True, reward_timing="arrival")
    assert rows(batch, "observations", "actions", "rewards", "is_first", "is_last", "is_terminal") == [
        [10, 11, 12, 13, 20, 21, 22, 23, 30, 31, 32],
        [1, 1, 1, 0, 1, 1, 1, 0, 1, 1, 0],
        [0, 1, 2, 3, 0, 4, 5, 6, 0, 7, 8],
        [1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0],
        [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1],
        [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0],
    ]
    with pytest.raises(replayserve.InvalidRequest, match="0 to 2"):
        dataset.take_windows([3], 4, cross_episodes=True, stride=3)


@pytest.mark.parametrize("options", [{"length": 2}, {"length": 3, "cross_episodes": True}])
def test_a_first_reward_in_the_file_arrives_with_the_first_row(client, name, options):
    steps = np.zeros((3, 1))
    dataset = client.create(
        name, steps, steps, [9, 5, 6], terminals=[0, 0, 1], stored_reward_timing="arrival"
    )
    batch = dataset.take_windows([0], reward_timing="arrival", **options)
    assert rows(batch, "rewards") == [[9, 5, 6][: options["length"]]]


def test_a_column_named_like_a_flag_keeps_its_name_in_other_requests(client, name):
    dataset = client.create(
        name, **file_f(), extras={"is_first": np.arange(8) + 5, "goal_offsets": np.ones(8)}
    )
    assert rows(dataset.take([1], fields=["is_first", "goal_offsets"]), "is_first", "goal_offsets") == [
        [6],
        [1],
    ]
    assert rows(dataset.take_windows([0], 2, fields=["is_first"]), "is_first") == [[5, 6]]
    across = dataset.take_windows([0], 2, cross_episodes=True, fields=["extras/is_first"])
    assert (across.is_first.tolist(), across.extras["is_first"].tolist()) == ([[True, False]], [[5, 6]])
    with pytest.raises(replayserve.InvalidRequest, match="goal_offsets"):
        dataset.take([1], goals={"goal": {"final": 1}})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cross_episodes": True, "pad_before": 1}, "cross_episodes.*pad_before"),
        ({"cross_episodes": True, "pad_after": 1}, "cross_episodes.*pad_after"),
        ({"cross_episodes": True, "length": None, "offsets": {}}, "cross_episodes.*offsets|offsets.*cross_"),
        ({"fields": ["is_first"]}, "is_first"),
        ({"stride": 0}, "stride is 0"),
        ({"stride": 2**63}, "stride"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_options_are_refused_by_name(client, options, cause):
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        client.dataset("pendulum").sample_windows(1, **{"length": 4} | options)
