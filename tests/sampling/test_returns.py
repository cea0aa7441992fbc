"""`return_until`, `failure_reward` and the views that decide what returns are made of."""

import re

import numpy as np
import pytest

import replayserve
from formats.support import file_f
from harness import ROOT


def returns_to_go(sampler, count, **options):
    return sampler.take(range(count), fields=["returns_to_go"], **options).returns_to_go.ravel().tolist()


def test_a_failed_sparse_episode_is_worth_failing_for_ever_only_on_request(client, name):
    steps = np.float32([[0], [1], [2]])
    dataset = client.create(
        name,
        steps,
        0 * steps,
        [-1, -1, -1],
        terminals=[0, 0, 0],
        timeouts=[0, 0, 1],
        next_observations=steps + 1,
    )
    assert returns_to_go(dataset, 3, return_gamma=0.99, failure_reward=-1) == pytest.approx([-100] * 3)
    assert returns_to_go(dataset, 3, return_gamma=0.99) == pytest.approx([-2.9701, -1.99, -1])


def test_cal_qls_returns_on_an_antmaze_that_stays_at_its_goal(client, name):
    """One episode reaches the goal and leaves it again, and the other never gets there."""
    rewards, steps = np.float32([0, 0, 1, 1, 0, 0, 0, 0]), np.zeros((8, 1))
    arrays = {"terminals": rewards, "timeouts": np.isin(range(8), [4, 7]), "next_observations": steps}
    dataset = client.create(name, steps, steps, rewards, **arrays, episode_ends="timeouts")
    view = dataset.view(reward_scale=10, reward_shift=-5)
    found = returns_to_go(view, 8, return_gamma=0.99, return_until="terminal", failure_reward=-5)
    assert found == pytest.approx([-5.0495, -0.05, 5, 5, -500, -500, -500, -500], abs=1e-4)


def test_a_failure_reward_need_not_be_exact_in_float32(client, name):
    dataset = client.create(name, **file_f(rewards=np.float32([0, 0, 1, 0, 0, 0.1, 0, 0])))
    assert returns_to_go(dataset, 5, return_gamma=0.5, failure_reward=0.1) == pytest.approx(
        [0.25, 0.5, 1, 0.2, 0.2]
    )
    scaled = dataset.view(reward_scale=0.3, reward_shift=-0.2)
    assert returns_to_go(scaled, 1, return_gamma=0.5, failure_reward=0.1) == pytest.approx([0.2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"failure_reward": -1}, "failure_reward.*return_gamma"),
        ({"failure_reward": 0, "return_gamma": 1}, "failure_reward.*return_gamma"),
        ({"return_until": "timeout"}, "return_until is 'timeout'"),
    ],
)
def test_bad_options_for_returns_are_refused_by_name(client, options, cause):
    dataset = client.dataset("pendulum")
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        dataset.sample(1, fields=["returns_to_go"], **options)
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        dataset.sample_windows(1, 2, **options)


def test_a_short_unfinished_episode_does_not_set_iqls_reward_scale(client, name):
    """The returns are 90 and 100, and 10 in the episode that the end of the file cut short."""
    rewards, steps = np.float32([30, 30, 30, 30, 30, 40, 5, 5]), np.zeros((8, 1))
    dataset = client.create(name, **file_f(rewards=rewards, observations=steps))
    page, recipe = (ROOT / "docs" / "recipes.md").read_text(), {}
    exec(re.search(r"def for_locomotion.*\n(    .*\n)+", page)[0], recipe)
    assert recipe["for_locomotion"](dataset).rewards == pytest.approx(rewards * 1000 / 10)
    assert dataset.view(reward_normalize="return_range").rewards == pytest.approx(rewards / 90)


def test_rewards_from_one_of_several_objectives(client, name):
    parts = np.float32([[1, 0], [1, 0], [1, 0], [0, 2], [0, 2], [0, 2], [0, 1], [0, 0]])
    dataset = client.create(name, **file_f(rewards=parts))
    best = dataset.view(reward_scale=9).view(rewards_from=["reward_parts", 0], top_fraction=0.4)
    assert best.rewards.tolist() == best.copy(f"{name}-copy").rewards.tolist() == [1, 1, 1]
    assert dataset.view(rewards_from=("reward_parts", 1)).compute_stats()["return"]["max"] == 6


def test_a_first_reward_in_the_file_is_not_one_of_another_column(client, name):
    arrays = {"terminals": [0, 0, 1], "extras": {"costs": [1.0, 2.0, 3.0]}, "stored_reward_timing": "arrival"}
    dataset = client.create(name, np.zeros((3, 1)), np.zeros((3, 1)), [9.0, 5.0, 6.0], **arrays)
    view = dataset.view(rewards_from="costs")
    assert view.take([0, 1], reward_timing="arrival").rewards.ravel().tolist() == [0, view.rewards[0]]


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"rewards_from": "cost"}, "rewards_from.*'cost'"),
        ({"rewards_from": "task"}, "rewards_from.*task"),
        ({"rewards_from": "parts"}, "rewards_from.*parts"),
        ({"rewards_from": ["parts", 2]}, "rewards_from.*parts"),
        ({"rewards_from": ["parts", 0.5]}, "rewards_from"),
        ({"rewards_from": []}, "rewards_from"),
        ({"unfinished": "no"}, "unfinished is 'no'"),
        ({"parent": {"episodes": [2]}, "unfinished": False}, "empty.*unfinished"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_key_is_refused_with_its_cause(client, name, recipe, cause):
    dataset = client.create(name, **file_f(), extras={"task": list("abcdefgh"), "parts": np.ones((8, 2))})
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        dataset.view(**recipe)
