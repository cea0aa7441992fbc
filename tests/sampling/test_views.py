import json
from urllib.parse import urlencode

import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f


@pytest.fixture
def pendulum(client):
    return client.dataset("pendulum")


def returns(dataset):
    return [episode.compute_return() for episode in dataset]


def test_a_split_divides_episodes_and_normalises_by_the_train_part(pendulum):
    train, test = (pendulum.view(split={"part": part}) for part in ("train", "test"))
    assert (len(train), len(test)) == (225, 25)
    assert sorted(returns(train) + returns(test)) == sorted(returns(pendulum))
    numbers = test.view(observation_normalize="standard").info.normalization["observation"]
    assert numbers == train.view(observation_normalize="standard").info.normalization["observation"]
    np.testing.assert_allclose(numbers["shift"], -train.observations.mean(axis=0, dtype=np.float64))
    shared = pendulum.view(observation_normalize=numbers)
    np.testing.assert_allclose(
        shared.observations, (pendulum.observations + numbers["shift"]) * numbers["scale"], atol=1e-6
    )


def test_a_subsample_keeps_true_transitions_also_in_its_copy(pendulum, name):
    view = pendulum.view(subsample={"fraction": 0.29})
    fields = ["observations", "next_observations", "actions", "rewards", "terminals", "timeouts"]
    assert view.info.total_transitions == 14_500
    places = view.take(range(14_500), fields=["episode_ids", "timesteps"])
    numbers = places.episode_ids * 200 + places.timesteps
    assert (np.diff(numbers) > 0).all()
    for handle in (view, view.copy(name)):
        oracle.assert_same(handle.take(range(14_500), fields=fields), pendulum.take(numbers, fields=fields))
    transition = view.take([100])[0]
    oracle.assert_same(transition.next_transition.observation, transition.next_observation)


def test_clip_reward_moves_the_handle_but_not_its_iterators(client, name):
    dataset = client.create(name, **file_f())
    running = dataset.batches(6, order="sequential")
    assert dataset.rewards.max() == 8
    dataset.clip_reward(2, 7)
    dataset.clip_reward(high=5)
    dataset.clip_reward(low=0)
    assert dataset.rewards.tolist() == [2, 2, 3, 4, 5, 5, 5, 5]
    assert returns(dataset) == [7, 14, 10]
    assert next(running).rewards.max() == 7
    assert client.dataset(name).rewards.max() == 8


def test_a_view_too_long_for_a_url_works(pendulum, tmp_path):
    view = pendulum.view(episodes=[3, 1] * 20_000)
    assert returns(view) == returns(pendulum)[1:4:2]
    assert view.compute_stats()["length"]["mean"] == 200
    assert view.dump(tmp_path / "view.h5").stat().st_size > 0


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"min_return": 1e9}, "empty.*returns run from"),
        ({"episodes": [250]}, "0 to 249"),
        ({"episodes": [0], "reward_normalize": "return_range"}, "range of returns, which is zero"),
        ({"episodes": [0], "split": {"part": "test"}}, "leaves none"),
        ({"split": "valid"}, "no split 'valid'"),
        ({"top_fraction": 1.5}, "top_fraction is 1.5"),
        ({"reward_clip": [1, 0]}, "lower bound first"),
        ({"observation_normalize": {"shift": [0, 0], "scale": 1}}, r"shape \[3\]"),
        ({"normalise": True}, "unknown option 'normalise'"),
    ],
)
def test_a_bad_view_is_refused_with_its_cause(pendulum, recipe, cause):
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        pendulum.view(**recipe)


def test_a_subsample_has_no_windows(pendulum):
    with pytest.raises(replayserve.InvalidRequest, match="subsample"):
        pendulum.view(subsample={"fraction": 0.5}).sample_windows(1, 2)


def test_a_thousand_views_stay_within_the_cache(serve):
    server = serve("--demo", "--set=cache_bytes=2MB")
    pendulum = server.client().dataset("pendulum")
    reward = pendulum.take([0]).rewards[0, 0]
    for shift in range(1000):
        assert pendulum.view(reward_shift=shift).take([0]).rewards[0, 0] == pytest.approx(
            reward + shift, abs=1e-3
        )
    assert 1e6 < server.metric("replayserve_cache_bytes") <= 2e6


def test_a_call_may_give_its_own_view_and_fingerprint(client, name):
    dataset = client.create(name, **file_f())
    earlier = dataset.fingerprint
    dataset.append(**file_f())
    batch = next(dataset.batches(100, view={"reward_shift": 10}, fingerprint=earlier))
    assert (batch.indices.max(), batch.rewards.min()) == (5, 11)


def test_a_page_of_a_view_has_the_numbers_of_the_whole_dataset(server, client):
    returns = [episode.compute_return() for episode in client.dataset("pendulum")]
    view = {"parent": {"exclude": [0, 7]}, "min_return": float(np.median(returns)) + 1e-3}
    kept = [
        index for index, earned in enumerate(returns) if earned >= view["min_return"] and index not in (0, 7)
    ]

    def page(**query):
        query = urlencode({"view": json.dumps(view), "limit": 10, "offset": 20} | query)
        reply = server.http("GET", f"/v1/datasets/pendulum/episodes?{query}").json
        return reply["offset"], [entry["source_index"] for entry in reply["episodes"]]

    best = sorted(kept, key=lambda index: -returns[index])
    assert page(around=kept[39]) == (30, kept[30:40])
    assert page(around=best[40], sort="-return") == (40, best[40:50])
    assert page(around=7) == page(around=999) == (20, kept[20:30])
