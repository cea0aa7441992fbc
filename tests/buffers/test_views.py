"""Views of buffers. `test_sampling` compares their batches with the plain loops."""

import pickle

import numpy as np
import pytest

import oracle
import replayserve
from buffers.support import steps

NUMBERS = {"shift": 1.0, "scale": 2.0}


def with_costs(start, stop):
    return steps(stop - start, start) | {"extras": {"costs": np.arange(start, stop)[:, None] * [1, -1]}}


def test_both_halves_of_a_mix_agree(client, name):
    buffer = client.create_buffer(name, 100)
    buffer.add(**with_costs(0, 20))
    recipe = {"rewards_from": ["costs", 1], "reward_scale": 10, "reward_shift": -5}
    offline = buffer.to_dataset(name).view(observation_normalize="standard", **recipe)
    numbers = offline.info.normalization
    online = buffer.view(observation_normalize=numbers["observation"], **recipe)

    oracle.assert_same(online.take(range(20)), offline.take(range(20)))
    assert online.info.normalization == numbers and "normalization" not in buffer.info
    batch = next(replayserve.mix(offline.batches(4), online.batches(4)))
    assert (batch.rewards[:, 0] == -10 * batch.indices - 5).all()


def test_rewards_from_follow_adds_evictions_and_resets(any_client, name):
    buffer = any_client.create_buffer(name, 8)
    view = buffer.view(rewards_from=["costs", 1])  # before there are columns
    for start in (0, 5, 10):
        buffer.add(**with_costs(start, start + 5))
        assert (view.take(view.ids()).rewards[:, 0] == -view.ids()).all()
    buffer.reset()
    view.add(**with_costs(15, 18))
    assert view.take(view.ids()).rewards[:, 0].tolist() == [-15, -16, -17]
    assert buffer.take([15]).rewards == 15


def test_more_views_than_the_server_keeps_stay_right_and_give_their_memory_back(client, name):
    buffer = client.create_buffer(name, 1000)
    buffer.add(**with_costs(0, 3))
    plain_bytes = buffer.info.nbytes
    costs = buffer.view(rewards_from=["costs", 0])
    assert costs.take([2]).rewards == 2 and buffer.info.nbytes == plain_bytes + 8 * 1000
    for shift in range(10):
        buffer.take([2], view={"reward_shift": shift})
    assert buffer.info.nbytes == plain_bytes
    buffer.add(**with_costs(3, 5))
    assert costs.take([4], view={"reward_scale": 2}).rewards == 8


def test_each_view_has_returns_of_its_own(client, name):
    buffer = client.create_buffer(name, 100, complete_episodes_only=True)
    buffer.add(**with_costs(1, 4) | {"rewards": [1, 1, 1], "terminals": [0, 0, 1]})
    recipes = {}, {"reward_scale": 2}, {"rewards_from": ["costs", 0]}, {"rewards_from": ["costs", 1]}
    returns = [buffer.take([0], fields=["returns_to_go"], view=each).returns_to_go for each in recipes]
    assert np.ravel(returns).tolist() == [3, 6, 6, -6]


def test_a_view_draws_with_the_updates_that_wait_in_its_parent(client, name):
    buffer = client.create_buffer(name, 100, alpha=1)
    buffer.add(**steps(10))
    view = buffer.view(reward_scale=2)
    buffer.update_priorities(range(9), 0, wait=False)
    assert set(view.sample(50).indices) == {9}


def test_a_view_survives_pickling_and_is_part_of_an_iterators_state(client, name):
    buffer = client.create_buffer(name, 100)
    buffer.add(**steps(10))
    view = buffer.view(observation_normalize=NUMBERS)
    oracle.assert_same(pickle.loads(pickle.dumps(view)).take([3]), view.take([3]))
    oracle.assert_same(view.take([3])[0].next_transition.observation, view.take([4]).observations[0])
    with pytest.raises(replayserve.InvalidRequest, match="view was"):
        buffer.batches(2).load_state_dict(view.batches(2).state_dict())


def test_a_buffers_info_ignores_other_options_in_its_query(server, client, name):
    client.create_buffer(name, 100, durable=False)
    assert server.http("GET", f"/v1/buffers/{name}?_=1").json["capacity"] == 100


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"top_fraction": 0.5}, "cannot have top_fraction"),
        ({"unfinished": False}, "cannot have unfinished"),
        ({"parent": {"episodes": [0]}, "episodes": [0]}, "cannot have episodes"),
        ({"observation_normalize": "standard"}, r"observation_normalize is 'standard'.*\['observation'\]"),
        ({"reward_normalize": "return_range"}, "reward_normalize is 'return_range'"),
        ({"normalize": {"actions": "quantile"}}, "normalize is {'actions': 'quantile'}"),
        ({"rewards_from": "cost"}, "unknown column 'cost'"),
        ({"rewards_from": "costs"}, r"give \['costs', i\]"),
        ({"observation_normalize": {"shift": [0] * 7, "scale": 1}}, "observation_normalize needs"),
        ({"reward_sale": 2}, "unknown option"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused_by_name(client, name, recipe, cause):
    buffer = client.create_buffer(name, 100, durable=False)
    buffer.add(**with_costs(0, 3))
    for use in (lambda: buffer.view(**recipe), lambda: buffer.sample(1, view=recipe)):
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            use()
