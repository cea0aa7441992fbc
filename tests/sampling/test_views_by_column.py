"""The keys of a recipe that name columns: `where` and `normalize`."""

import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f

STEPS = np.arange(8, dtype=np.float32)  # in episodes of 3, 3 and 2, whose returns are 6, 15 and 15


@pytest.fixture(scope="module")
def robot(server):
    observations = {"state": np.stack([STEPS, 0 * STEPS + 4], 1), "pixels": np.ones((8, 5, 5, 3), np.uint8)}
    extras = {
        "task": ["push"] * 4 + ["lift"] * 4,
        "success": np.isin(STEPS, [2, 7]),
        "speed": (STEPS / 10)[:, None],
        "operator": np.uint8([1, 1, 1, 2, 2, 2, 3, 3]),
    }
    with server.client() as client:
        yield client.create("test-views-by-column", **file_f(observations=observations), extras=extras)


@pytest.mark.parametrize(
    ("where", "first_rewards"),
    [
        ({"task": "lift"}, [4, 7]),
        ({"task": "push", "success": np.True_}, [1]),
        ({"success": 1}, [1, 7]),
        ({"speed": 0.3}, [4]),
        ({"operator": np.array([3, 257, -1])}, [7]),
        ({"operator": range(3), "terminals": True}, [1]),
        ({}, [1, 4, 7]),
    ],
)
def test_where_keeps_episodes_that_have_the_values_at_some_step(robot, where, first_rewards):
    assert [episode.rewards[0] for episode in robot.view(where=where)] == first_rewards


def test_where_applies_before_the_other_keys_but_after_a_parent(robot):
    assert robot.view(episodes=[0], where={"task": "lift"}).rewards.tolist() == [4, 5, 6]
    assert robot.view(episodes=[0, 1]).view(where={"task": "lift"}).rewards.tolist() == [4, 5, 6]
    assert len(robot.view(where={"task": "lift"}).view(where={"task": "push"})) == 1


def test_reported_numbers_start_from_stored_values_and_can_be_given_back(robot):
    parent = robot.view(normalize={"observations": "min_max", "speed": "quantile"})
    assert parent.observations["state"][[0, -1]].tolist() == [[-1, 0], [1, 0]]
    assert parent.info.normalization["observation"]["pixels"] is None
    child = parent.view(episodes=[1], observation_normalize="standard", action_normalize="min_max")
    numbers = child.info.normalization
    assert numbers["columns"].keys() == {"observations/state", "actions", "speed"}
    assert numbers["columns"]["observations/state"] == numbers["observation"]["state"]
    again = robot.view(episodes=[1], normalize=numbers["columns"])
    fields = ["observations", "actions", "speed"]
    oracle.assert_same(again.take([0, 1], fields=fields), child.take([0, 1], fields=fields))
    assert "columns" not in robot.view(observation_normalize="standard").info.normalization


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"where": {"tasks": "push"}}, "unknown column 'tasks'; choose from.*task, success"),
        ({"where": {"observations/state": 1}}, r"state, which is float32\[2\]"),
        ({"where": {"task": 3}}, "has 3, but the column is text"),
        ({"where": {"success": "true"}}, "the column is bool"),
        ({"where": {"task": "pour"}}, "empty.*such as 'push', 'lift'"),
        ({"where": {"operator": 1.5}}, "empty.*such as 1, 2, 3"),
        ({"where": {"task": []}}, "lists no value"),
        ({"where": {"task": None}}, "where.task is None: give text"),
        ({"where": {"speed": 10**400}}, "where.speed is 1000.*finite number"),
        ({"where": {"task": "lift", "operator": 1}}, "no episode meets them all"),
        ({"normalize": {"action": "standard"}}, "normalize has the unknown field 'action'"),
        ({"normalize": {"actions": "mean_std"}}, "normalize.actions is 'mean_std'.*'quantile'"),
        ({"normalize": {"observations/pixels": "standard"}}, "pixels is uint8"),
        ({"normalize": {"task": "standard"}}, "task is text"),
        ({"normalize": {"rewards": "standard"}}, "use reward_normalize"),
        ({"normalize": {"speed": {"shift": [0, 0], "scale": 1}}}, r"shape \[1\] for speed"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_key_is_refused_with_its_cause(robot, recipe, cause):
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        robot.view(**recipe)
