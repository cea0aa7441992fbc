"""A view of a view applies to what its parent shows."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oracle
import replayserve
from formats.support import file_f
from sampling.strategies import by_column, conditions, fitted_to, reward_sources

bounds = st.sampled_from([[-0.5, 0.5], [None, 0.2], [0.0, None]])
KEYS = {
    "rewards_from": reward_sources,
    "unfinished": st.just(False),
    "where": conditions,
    "episodes": st.sampled_from([[0], [1], [0, 2]]),
    "exclude": st.sampled_from([[], [0], [1, 1]]),
    "ending": st.sampled_from(["terminated", "truncated", "unfinished"]),
    "min_return": st.sampled_from([-3.01, 0.01]),
    "max_return": st.sampled_from([1.01, 4.01]),
    "top_fraction": st.just(0.5),
    "reward_clip": bounds,
    "reward_normalize": st.just("standard"),
    "reward_scale": st.just(-2.5),
    "reward_shift": st.just(0.7),
    "observation_normalize": st.sampled_from(["standard", "min_max"]),
    "action_normalize": st.just("min_max"),
    "normalize": by_column,
    "action_clip": bounds,
}
recipes = st.lists(st.sampled_from(sorted(KEYS)), min_size=1, max_size=3, unique=True).flatmap(
    lambda keys: st.fixed_dictionaries({key: KEYS[key] for key in keys})
)


@pytest.fixture
def pendulum(client):
    return client.dataset("pendulum")


def returns(dataset):
    return [episode.compute_return() for episode in dataset]


@settings(max_examples=150)
@given(oracle.datasets(), st.lists(recipes, min_size=2, max_size=4))
def test_any_order_of_calls_agrees_with_a_plain_loop(any_client, name, parts, chain):
    episodes, options = parts[0]
    view = any_client.create(name, **oracle.as_arrays(episodes), overwrite=True, **options)
    for recipe in chain:
        recipe = fitted_to(episodes, recipe)
        if not oracle.viewed(episodes, recipe):
            with pytest.raises(replayserve.InvalidRequest, match=r"empty|use 0 to"):
                view.view(**recipe)
            continue
        view, episodes = view.view(**recipe), oracle.viewed(episodes, recipe)
    rows = [
        oracle.transition(e, t, n_steps=2) | {"episode_ids": number}
        for number, e in enumerate(episodes)
        for t in range(e.n_transitions)
    ]
    assume(rows)
    oracle.assert_close(
        view.take(range(len(rows)), fields=list(rows[0]), n_steps=2).as_dict(), oracle.stack(rows)
    )
    oracle.assert_close(view.rewards, np.concatenate([e.rewards for e in episodes]))


def test_the_best_of_the_train_part_has_no_test_episode(pendulum):
    train = pendulum.view(split={"part": "train", "train_fraction": 0.8})
    best = train.view(top_fraction=0.5)
    assert sorted(returns(best)) == sorted(returns(train))[100:]
    assert returns(best.view(episodes=[0])) == returns(best)[:1]
    assert len(best.view(top_fraction=0.5)) == 50


def test_clip_reward_clips_what_the_handle_shows(client, name):
    view = client.create(name, **file_f()).view(reward_scale=10)
    for high in range(100, 44, -1):
        view.clip_reward(15, high)
    assert view.rewards.tolist() == [15, 20, 30, 40, 45, 45, 45, 45]


def test_calls_in_the_order_of_the_keys_give_one_recipe(pendulum):
    recipe = {
        "top_fraction": 0.5,
        "split": {"part": "test"},
        "action_clip": [0, 1],
        "reward_scale": 2,
        "eps": 1,
    }
    view = pendulum
    for key, value in recipe.items():
        view = view.view(**{key: value})
    assert view.recipe == recipe


def test_normalisation_keeps_to_the_train_part_and_starts_from_stored_values(pendulum):
    train, test = (pendulum.view(split={"part": part}, reward_scale=3) for part in ("train", "test"))
    numbers = [part.view(reward_normalize="standard").info.normalization for part in (train, test)]
    assert numbers[0] == numbers[1]
    assert numbers[0]["reward"]["shift"] == pytest.approx(-train.rewards.mean(dtype=np.float64))
    twice = pendulum.view(observation_normalize="min_max").view(
        top_fraction=0.1, observation_normalize="standard"
    )
    shared = pendulum.view(top_fraction=0.1, observation_normalize=twice.info.normalization["observation"])
    np.testing.assert_allclose(shared.observations, twice.observations, atol=1e-6)


def test_a_childs_eps_leaves_its_parents_normalisation_alone(pendulum):
    parent = pendulum.view(observation_normalize="standard")
    child = parent.view(reward_normalize="standard", eps=1.0)
    assert child.info.normalization["observation"] == parent.info.normalization["observation"]
    assert child.info.normalization["reward"]["scale"] == pytest.approx(1 / (pendulum.rewards.std() + 1))


def test_the_eps_of_a_childs_normalize_is_its_own(pendulum):
    parent = pendulum.view(observation_normalize="standard")
    child = parent.view(normalize={"actions": "standard"}, eps=1.0)
    assert child.info.normalization["observation"] == parent.info.normalization["observation"]
    assert child.info.normalization["action"]["scale"] == pytest.approx([1 / (pendulum.actions.std() + 1)])


def test_a_scale_of_zero_gives_a_constant_for_later_views(client, name):
    constant = client.create(name, **file_f()).view(
        action_normalize={"shift": 1, "scale": 0}, action_clip=[2, 3]
    )
    assert constant.view(action_normalize={"shift": 1, "scale": -2}).actions.ravel().tolist() == [-6] * 8


def test_a_child_keeps_only_transitions_of_its_parents_subsample(pendulum):
    def places(view, episode_of):
        batch = view.take(range(view.info.total_transitions), fields=["episode_ids", "timesteps"])
        return set(zip(map(episode_of, batch.episode_ids.tolist()), batch.timesteps.tolist(), strict=True))

    parent = pendulum.view(subsample={"fraction": 0.2})
    child = parent.view(episodes=[3, 7])
    kept = places(child, [3, 7].__getitem__)
    assert kept == {place for place in places(parent, int) if place[0] in (3, 7)}
    half = places(child.view(subsample={"fraction": 0.5}), [3, 7].__getitem__)
    assert half < kept and len(half) == len(kept) // 2
    transition = child.take([5])[0]
    oracle.assert_same(transition.next_transition.observation, transition.next_observation)


def test_a_chain_of_views_has_a_limit(pendulum):
    with pytest.raises(replayserve.InvalidRequest, match="32 parents at most"):
        for _ in range(40):
            pendulum = pendulum.view(reward_scale=2)
