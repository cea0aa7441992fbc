import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f


def described(batch):
    return {name: (array.dtype.name, *array.shape) for name, array in batch.as_dict().items()}


def test_default_fields_have_the_documented_dtypes_and_shapes(client, name):
    dataset = client.create(
        name, **file_f(observations=np.zeros((8, 3)), actions=np.arange(8, dtype=np.uint8))
    )
    scalar, observation, action = ("float32", 5, 1), ("float32", 5, 3), ("int64", 5, 1)
    assert described(dataset.sample(5)) == {
        "observations": observation,
        "next_observations": observation,
        "actions": action,
        "next_actions": action,
        "rewards": scalar,
        "next_rewards": scalar,
        "terminals": scalar,
        "indices": ("int64", 5),
    }
    assert described(dataset.sample(5, n_steps=2))["intervals"] == scalar
    assert dataset.sample(5, float32=False).observations.dtype == np.float64
    assert described(dataset.sample_windows(5, 2)) == {
        "observations": ("float32", 5, 2, 3),
        "actions": ("int64", 5, 2, 1),
        **dict.fromkeys(["rewards", "terminals", "returns_to_go"], ("float32", 5, 2, 1)),
        "timesteps": ("int64", 5, 2),
        "masks": ("float32", 5, 2),
        "indices": ("int64", 5),
    }
    assert (dataset.is_action_discrete(), dataset.get_action_size(), dataset.get_observation_shape()) == (
        True,
        8,
        (3,),
    )
    assert dataset.compute_stats()["action"]["histogram"] == [[1] * 8, list(range(8))]


def test_nested_observations_come_back_as_dicts_and_tuples(any_client, name):
    steps = file_f()["observations"]
    observations = {"arm": (steps, {"grip": steps.astype(np.float16)}), "on": steps > 20}
    following = {"arm": (steps + 1, {"grip": (steps + 1).astype(np.float16)})}
    following["on"] = np.roll(observations["on"], -1, axis=0)
    dataset = any_client.create(name, **file_f(observations=observations, next_observations=following))
    batch = dataset.take(range(8))
    oracle.assert_same(batch.observations, observations)
    oracle.assert_same(batch.next_observations, following)
    oracle.assert_same(dataset.observations, observations)
    assert dataset[0].final_observation["arm"][1]["grip"] == 13
    assert dataset[0][1].next_observation["arm"][0] == 12
    assert dataset.get_observation_shape() == {"arm": ((1,), {"grip": (1,)}), "on": (1,)}
    assert dataset.compute_stats()["observation"]["arm"][1]["grip"]["max"] == [31]
    oracle.assert_same(
        dataset.take(range(8), fields=["observations/arm"]).observations, {"arm": observations["arm"]}
    )


def test_a_column_named_like_a_field_is_served_under_extras(client, name):
    extras = {"indices": np.arange(8) * 2, "infos": {"qpos": np.ones((8, 2))}}
    batch = client.create(name, **file_f(), extras=extras).take(
        [1], fields=["indices", "extras/indices", "infos"]
    )
    assert (batch.indices[0], batch.extras["indices"][0], batch.infos["qpos"].shape) == (1, 2, (1, 2))
    with pytest.raises(AttributeError, match="fields="):
        batch.rewards  # noqa: B018


def test_late_rewards_are_served_back_exactly(client, name):
    dataset = client.create(
        name,
        [[1.0], [2.0], [3.0]],
        [[0.1], [0.2], [0.3]],
        [9.0, 5.0, 6.0],
        terminals=[0, 0, 1],
        stored_reward_timing="arrival",
    )
    batch = dataset.take([0, 1], reward_timing="arrival")
    assert (batch.rewards.ravel().tolist(), batch.next_rewards.ravel().tolist()) == ([9, 5], [5, 6])
    assert batch.next_actions[1] == pytest.approx(0.3) == dataset[0][1].next_action


@pytest.mark.parametrize("client", ["server", "trainer"], indirect=True)
def test_float32_leaves_timestamps_alone(client, name):
    unix, small = 1.7e9 + np.arange(8) / 30, np.arange(8) / 30

    def steps(clock, elapsed):
        observations = {"robot_time": clock[:, None], "volume": unix}
        return file_f(observations=observations) | {"extras": {"timestamp": clock, "time": elapsed}}

    dataset = client.create(name, **steps(unix, small))
    dataset.append(**steps(small, unix))
    fields = ["observations", "next_observations", "timestamp", "time"]
    for view in (dataset, dataset.view(episodes=[3])):
        batch = view.take([0, 1], fields=fields)
        kept = [batch.timestamp, batch.observations["robot_time"], batch.next_observations["robot_time"]]
        assert [each.dtype for each in kept] == [np.float64] * 3
        assert batch.time.dtype == batch.observations["volume"].dtype == np.float32
    oracle.assert_same(dataset.take_windows([0], offsets={"timestamp": range(3)}).timestamp[0], unix[:3])
    scaled = dataset.view(episodes=[0], normalize={"timestamp": "min_max"}).take([0, 1], fields=["timestamp"])
    assert (scaled.timestamp.dtype, scaled.timestamp.tolist()) == (
        np.float32,
        pytest.approx([-1, 0], abs=1e-4),
    )


def test_statistics_leave_out_what_is_not_finite_and_summarise_images_by_channel(client, name):
    images = np.random.default_rng(0).integers(0, 256, (8, 6, 6, 3), np.uint8)
    dataset = client.create(
        name, **file_f(observations=images, rewards=np.float32([1, np.nan, 3, 4, 5, 6, 7, np.inf]))
    )
    statistics = dataset.compute_stats()
    assert statistics["reward"]["mean"] == pytest.approx(26 / 6)
    assert statistics["warnings"][0]["count"] == 2
    assert statistics["observation"]["std"] == pytest.approx(images.std(axis=(0, 1, 2)))
    assert np.isnan(dataset[0].compute_return())


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({}, 422, "give batch_size"),
        ({"batch_size": 0}, 422, "batch_size is 0"),
        ({"batch_size": "8"}, 422, "batch_size is '8'"),
        ({"batch_size": 10**12}, 413, "max_reply_bytes"),
        ({"batch_size": 1, "n_batches": 10**12}, 413, "max_reply_bytes"),
        ({"batch_size": 10**6, "n_steps": 100, "fields": ["rewards"]}, 413, "max_planned_rows"),
        ({"batch_size": 1, "fields": ["reward"]}, 422, "unknown field 'reward'"),
        ({"batch_size": 1, "shuffle": True}, 422, "unknown option 'shuffle'"),
        ({"batch_size": 1, "seed": -1}, 422, "seed is -1"),
        ({"batch_size": 1, "world_size": 2}, 422, "needs a seed"),
        ({"batch_size": 1, "n_steps": 2, "reward_timing": "arrival"}, 422, "n_steps=1"),
        ({"batch_size": 1, "fingerprint": "old"}, 409, "no longer holds"),
        ({"indices": [50_000]}, 422, "0 to 49999"),
        ({"indices": [0.5] * 100_000}, 422, "indices.0 is 0.5"),
        (b"{batch_size", 422, "Invalid JSON"),
        (b"[" * 100_000, 422, "Invalid JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_a_problem_that_names_the_cause(server, body, status, cause):
    answer = server.http("POST", "/v1/datasets/pendulum/sample", body)
    assert (answer.status, answer.json["status"], answer.headers["content-type"]) == (
        status,
        status,
        "application/problem+json",
    )
    assert cause in answer.json["detail"]


def test_an_unknown_dataset_is_named_with_those_there_are(client):
    with pytest.raises(replayserve.NotFound, match=r"'pendulm'; there are: ") as refusal:
        client.dataset("pendulm")
    assert (refusal.value.status, refusal.value.code) == (404, "not_found")


def test_episodes_are_sorted_and_have_their_first_task(server, client, name):
    rewards = np.float32([5, 0, 0, np.nan, 0, 0, 1, 1])
    dataset = client.create(name, **file_f(rewards=rewards), extras={"task": list("abcdefgh")})

    def listed(query):
        entries = server.http("GET", f"/v1/datasets/{name}/episodes?{query}").json["episodes"]
        return "".join(f"{entry['index']}{entry['task']}" for entry in entries)

    sorts = ["return", "-return", "length", "-length", "length&offset=1&limit=1", "length&offset=9"]
    assert [listed(f"sort={sort}") for sort in sorts] == ["2g0a1d", "0a2g1d", "2g0a1d", "0a1d2g", "0a", ""]
    assert server.http("GET", f"/v1/datasets/{name}/episodes?sort=task").status == 422
    assert (dataset[1].task, client.dataset("pendulum")[1].task) == ("d", None)


def test_episodes_by_http(server, client, name):
    client.create(name, **file_f(next_observations=file_f()["observations"] + 1))
    route = f"/v1/datasets/{name}/episodes"
    entry = {"index": 1, "length": 3, "return": 15, "terminated": False, "truncated": True}
    assert server.http("GET", f"{route}?offset=1&limit=1").json == {"total": 3, "episodes": [entry]}
    assert server.http("GET", f"{route}?offset=9").json["episodes"] == []
    meta, arrays = server.http("GET", f"{route}/1").frame
    assert meta.items() >= entry.items()
    assert set(arrays) == {"observations", "actions", "rewards", "terminals", "final_observation"}
    assert arrays["final_observation"].tolist() == [23]
    _, arrays = server.http("GET", f"{route}/1?start=1&stop=99&fields=rewards").frame
    assert {key: rows.tolist() for key, rows in arrays.items()} == {"rewards": [5, 6]}
    refused = ["/3", "/-1", "/0?start=4", "/0?fields=x", "?limits=1", "?view=%7B"]
    assert [server.http("GET", route + path).status for path in refused] == [404, 404, 422, 422, 422, 422]


def test_a_batch_answers_like_a_mapping_of_its_fields(client):
    dataset = client.dataset("pendulum")
    transitions = dataset.take([4, 2], goals={"goal": {"final": 1}})
    for batch in (transitions, transitions.to("cpu"), dataset.take_windows([4, 2], 3)):
        assert batch["rewards"] is batch.rewards
        assert "rewards" in batch and "weights" not in batch and "size" not in batch
        assert list(batch.keys()) == list(dict(batch)) == list({**batch}) == list(batch.as_dict())
        assert len(batch) == 2
        with pytest.raises(KeyError, match="weights"):
            batch["weights"]
    assert [transition.index for transition in transitions] == [4, 2]
    assert (transitions[-1].index, transitions[np.int64(0)].index, len(transitions[:1])) == (2, 4, 1)
    assert transitions[0] in transitions
