"""Random datasets, views and options against a plain loop, on every back end."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oracle
import replayserve
from gathering.support import as_bytes
from harness import needs_cuda
from replayserve._gather.numpy_backend import NumpyBackend
from replayserve._storage import mapped
from sampling.strategies import (
    fitted_to,
    goal_sets,
    offsets,
    recipes,
    seen_through,
    stackings,
    stored,
    strides,
    timings,
    with_a_failure,
)


def assert_same_in_every_place(server, view, expected, draw):
    """`draw(view, **place)` has the bytes of `expected`, which the server gathered."""
    for gather, device in [("server", "cpu"), ("trainer", None), ("device", "cpu")]:
        assert as_bytes(draw(view, gather=gather, device=device)) == as_bytes(expected), gather
    with server.client() as client, mock.patch.object(mapped, "host_backend", lambda: NumpyBackend):
        without_numba = draw(client.dataset(view.name).view(**view.recipe), gather="trainer")
    assert as_bytes(without_numba) == as_bytes(expected)


@settings(max_examples=120)
@given(
    oracle.datasets(), recipes, stackings, st.integers(1, 5), st.sampled_from([0.0, 0.5, 1.0]), st.booleans()
)
def test_transitions(any_client, name, parts, recipe, options, n_steps, gamma, arrival):
    view, episodes = seen_through(*stored(any_client, name, parts), recipe)
    options = with_a_failure(view, options) | (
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
    options = with_a_failure(view, options)
    options |= {"length": length, "padding": padding, "reward_timing": data.draw(timings)}
    stride = data.draw(strides)
    rows = [
        oracle.window(e, start, **options)
        for e in episodes
        for start in oracle.window_starts(e, length, **pads)[::stride]
    ]
    options |= {"stride": stride}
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
@given(oracle.datasets(), recipes, stackings, offsets, strides, timings)
def test_offsets_in_every_place(server, client, name, parts, recipe, options, offsets, stride, timing):
    view, episodes = seen_through(*stored(client, name, parts), recipe)
    options = with_a_failure(view, options) | {"offsets": offsets, "reward_timing": timing}
    rows = [oracle.anchored(e, t, **options) for e in episodes for t in range(0, len(e), stride)]
    options |= {"fields": list(rows[0]), "stride": stride}
    (batch,) = view.window_batches(len(rows) + 3, order="sequential", epochs=1, gather="server", **options)
    oracle.assert_close(batch.as_dict(), oracle.stack(rows))
    assert_same_in_every_place(
        server, view, batch, lambda view, **place: view.take_windows(range(len(rows)), **options, **place)
    )


@settings(max_examples=60)
@given(oracle.datasets(), recipes, stackings, st.integers(1, 9), strides, timings)
def test_windows_across_episodes_in_every_place(
    server, client, name, parts, recipe, options, length, stride, timing
):
    view, episodes = seen_through(*stored(client, name, parts), recipe)
    options = with_a_failure(view, options) | {"length": length, "stride": stride, "reward_timing": timing}
    rows = oracle.windows_across(episodes, **options)
    options |= {"cross_episodes": True}
    if not rows:
        with pytest.raises(replayserve.InvalidRequest, match="longer than"):
            view.sample_windows(1, **options)
        return
    options |= {"fields": [field for field in rows[0] if not field.startswith("is_")]}
    (batch,) = view.window_batches(len(rows) + 3, order="sequential", epochs=1, gather="server", **options)
    oracle.assert_close(batch.as_dict(), oracle.stack(rows))
    assert batch.is_first.dtype == batch.is_last.dtype == batch.is_terminal.dtype == bool
    assert_same_in_every_place(
        server, view, batch, lambda view, **place: view.take_windows(range(len(rows)), **options, **place)
    )


@settings(max_examples=60)
@given(oracle.datasets(), recipes, stackings, st.integers(1, 3), goal_sets, st.sampled_from([5, 24]))
def test_goals_in_every_place(server, client, name, parts, recipe, options, n_steps, goals, batch_size):
    view, episodes = seen_through(*stored(client, name, parts), recipe)
    steps = oracle.all_transitions(episodes)
    assume(steps)
    options |= {"n_steps": n_steps, "seed": 4, "step": 1, "n_batches": 2}

    def draw(view, **place):
        return view.sample(batch_size, goals=goals, **options, **place)

    batch, without_goals = draw(view, gather="server"), view.sample(batch_size, **options).as_dict()
    assert set(batch.keys()) == {*without_goals, *goals, *(f"{goal}_offsets" for goal in goals)}
    oracle.assert_same({field: batch[field] for field in without_goals}, without_goals)
    stacking = {key: options[key] for key in ("n_frames", "frame_padding")}
    oracle.assert_goals(batch, episodes, [steps[index] for index in batch.indices], goals, **stacking)
    assert_same_in_every_place(server, view, batch, draw)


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
@given(oracle.datasets(), recipes, stackings, st.booleans(), goal_sets)
def test_every_back_end_sends_the_same_bytes(
    server, torch_server, name, parts, recipe, options, float32, goals
):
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
        ("sample", {"share_frames": True, "goals": goals}),
        ("windows", {"length": 2, "cross_episodes": True, "stride": 2, "reward_timing": "arrival"}),
        ("windows", {"length": 3, "pad_after": 2}),
    ]:
        expected, given_by_torch = (
            each.http("POST", f"/v1/datasets/{name}/{action}", body | more) for each in (server, torch_server)
        )
        assert expected.status == 200, expected.body
        assert (given_by_torch.status, given_by_torch.body) == (200, expected.body)
