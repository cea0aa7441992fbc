"""Random datasets, views and options against a plain loop, on every back end."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oracle
import replayserve
from gathering.support import as_bytes
from harness import needs_cuda
from sampling.strategies import fitted_to, offsets, recipes, seen_through, stackings, stored


@settings(max_examples=120)
@given(
    oracle.datasets(), recipes, stackings, st.integers(1, 5), st.sampled_from([0.0, 0.5, 1.0]), st.booleans()
)
def test_transitions(any_client, name, parts, recipe, options, n_steps, gamma, arrival):
    view, episodes = seen_through(*stored(any_client, name, parts), recipe)
    options |= (
        {"reward_timing": "arrival"} if arrival and n_steps == 1 else {"n_steps": n_steps, "gamma": gamma}
    )
    rows = [
        oracle.transition(e, t, **options) | {"episode_ids": number}
        for number, e in enumerate(episodes)
        for t in range(e.n_transitions)
    ]
    assert view.info.total_transitions == len(rows)
    assume(rows)
    every = view.take(range(len(rows)), fields=list(rows[0]), **options)
    oracle.assert_close(every.as_dict(), oracle.stack(rows))
    drawn = view.sample(9, seed=1, step=2, fields=[*rows[0], "indices"], **options)
    oracle.assert_close(drawn.as_dict(), oracle.stack([rows[index] for index in drawn.indices]))


@settings(max_examples=120)
@given(oracle.datasets(), recipes, stackings, st.integers(1, 6), st.sampled_from(["zero", "edge"]), st.data())
def test_windows(any_client, name, parts, recipe, options, length, padding, data):
    view, episodes = seen_through(*stored(any_client, name, parts), recipe)
    pads = {side: data.draw(st.integers(0, length - 1)) for side in ("pad_before", "pad_after")}
    options |= {"length": length, "padding": padding}
    rows = [
        oracle.window(e, start, **options)
        for e in episodes
        for start in oracle.window_starts(e, length, **pads)
    ]
    if not rows:
        with pytest.raises(replayserve.InvalidRequest, match="longer than every episode"):
            view.sample_windows(1, **options, **pads)
        return
    expected, shorter = oracle.stack(rows), data.draw(st.integers(1, length))
    expected["observations"]["pixels"] = expected["observations"]["pixels"][:, :shorter]
    expected["rewards"] = expected["rewards"][:, :shorter]
    lengths = {"observations/pixels": shorter, "rewards": shorter}
    (batch,) = view.window_batches(
        len(rows) + 3, order="sequential", epochs=1, fields=list(rows[0]), lengths=lengths, **options, **pads
    )
    oracle.assert_close(batch.as_dict(), expected)


@settings(max_examples=50)
@given(oracle.datasets(), recipes, stackings, offsets)
def test_offsets_in_every_place(client, name, parts, recipe, options, offsets):
    view, episodes = seen_through(*stored(client, name, parts), recipe)
    options |= {"offsets": offsets}
    rows = [oracle.anchored(e, t, **options) for e in episodes for t in range(len(e))]
    options |= {"fields": list(rows[0])}
    (batch,) = view.window_batches(len(rows) + 3, order="sequential", epochs=1, gather="server", **options)
    oracle.assert_close(batch.as_dict(), oracle.stack(rows))
    for gather, device in [("server", "cpu"), ("trainer", None), ("device", "cpu")]:
        taken = view.take_windows(range(len(rows)), gather=gather, device=device, **options)
        assert as_bytes(taken) == as_bytes(batch), gather


@settings(max_examples=40)
@given(oracle.datasets(), recipes)
def test_episodes_statistics_and_copies(any_client, name, parts, recipe):
    view, episodes = seen_through(*stored(any_client, name, parts), recipe)
    for handle in (view, view.copy(f"{name}-copy", overwrite=True)):
        for found, episode in zip(handle, episodes, strict=True):
            columns = {
                key: oracle.stack(getattr(episode, key))
                for key in ("observations", "actions", "rewards", "terminals", "costs")
            }
            oracle.assert_close(
                found.columns, columns | ({"final_observation": episode.final} if episode.final else {})
            )
            assert (found.final_observation is None) == (episode.final is None)
            assert (len(found), found.terminated, found.truncated) == (
                episode.n_transitions,
                episode.terminals[-1],
                episode.truncated,
            )
    statistics, arrays = (
        view.compute_stats(),
        oracle.as_arrays([oracle.Episode(**vars(e) | {"final": None}) for e in episodes]),
    )
    oracle.assert_close(view.observations, arrays["observations"])
    for found, values in [
        (statistics["return"], [sum(e.rewards) for e in episodes]),
        (statistics["length"], [len(e) for e in episodes]),
        (statistics["reward"], arrays["rewards"]),
        (statistics["action"], arrays["actions"]),
        (statistics["observation"]["state"], arrays["observations"]["state"]),
        (statistics["observation"]["count"], arrays["observations"]["count"]),
        *((statistics["columns"][key], arrays["extras"][key]) for key in ("costs", "success", "stage")),
    ]:
        for summary, expected in oracle.summary(values).items():
            np.testing.assert_allclose(found[summary], expected, rtol=1e-4, atol=1e-5, err_msg=summary)
    tasks = statistics["columns"]["task"]
    assert dict(zip(tasks["values"], tasks["counts"], strict=True)) == Counter(arrays["extras"]["task"])
    assert [episode.task for episode in view] == [episode.labels["task"][0] for episode in episodes]


@pytest.fixture(params=["torch_cpu_server", pytest.param("cuda_server", marks=needs_cuda)])
def torch_server(request):
    return request.getfixturevalue(request.param)


@settings(max_examples=40)
@given(oracle.datasets(), recipes, stackings, st.booleans())
def test_every_back_end_sends_the_same_bytes(server, torch_server, name, parts, recipe, options, float32):
    assume(recipe.get("episodes", ...) is not None)
    recipe = fitted_to(parts[0][0], recipe)
    viewed = oracle.viewed([episode for episodes, _ in parts for episode in episodes], recipe)
    assume(any(episode.n_transitions for episode in viewed))
    for episodes, _ in parts:
        episodes[0].observations[0]["state"][:2] = -np.nan, np.inf
    for each in (server, torch_server):
        with each.client() as client:
            stored(client, name, parts)
    body = {"batch_size": 5, "n_batches": 3, "seed": 3, "view": recipe, "float32": float32, **options}
    for action, more in [
        ("sample", {"n_steps": 2}),
        ("sample", {"share_frames": True}),
        ("windows", {"length": 3, "pad_after": 2}),
    ]:
        expected, given_by_torch = (
            each.http("POST", f"/v1/datasets/{name}/{action}", body | more) for each in (server, torch_server)
        )
        assert expected.status == 200, expected.body
        assert (given_by_torch.status, given_by_torch.body) == (200, expected.body)
