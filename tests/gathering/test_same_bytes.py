"""Every place of gathering gives the server's bytes, which the plain loop agrees with."""

import json
import pickle
import time
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oracle
import replayserve
from gathering.support import as_bytes, first, steps
from harness import needs_cuda
from replayserve._gather.numba_backend import NumbaBackend
from replayserve._gather.numpy_backend import NumpyBackend
from replayserve._sources import dividing
from replayserve._storage import mapped
from sampling.strategies import recipes, seen_through, stackings, stored

DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def places(server, distant_server, name, device):
    """Yields a handle and the options for each way of gathering outside the server."""
    for each, backend, options in [
        (server, NumbaBackend, {"gather": "auto"}),
        (server, NumbaBackend, {"gather": "trainer"}),
        (server, NumpyBackend, {"gather": "trainer", "device": device}),
        (distant_server, NumpyBackend, {"gather": "trainer"}),
        (server, NumpyBackend, {"gather": "device", "device": device}),
    ]:
        with each.client() as client, mock.patch.object(mapped, "host_backend", lambda b=backend: b):
            yield client.dataset(name), options


def transition_options(draw):
    n_steps = draw(st.integers(1, 4))
    if n_steps == 1 and draw(st.booleans()):
        return {"reward_timing": "arrival"}
    return {"n_steps": n_steps, "gamma": 0.5}


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=40)
@given(oracle.datasets(), recipes, stackings, st.booleans(), st.integers(1, 3000), st.data())
def test_transitions_and_windows(
    server, distant_server, name, device, parts, recipe, options, float32, size, data
):
    with server.client(gather="server") as client, distant_server.client() as distant:
        view, episodes = seen_through(*stored(client, name, parts), recipe)
        stored(distant, name, parts)
        assume(view.info.total_transitions)
        length = data.draw(st.integers(1, 4))
        stepping = options | transition_options(data.draw)
        windowing = options | {"length": length, "padding": data.draw(st.sampled_from(["zero", "edge"]))}
        pads = {"pad_before": data.draw(st.integers(0, length - 1)), "pad_after": length - 1}
        transitions = [oracle.transition(e, t, **stepping) for e in episodes for t in range(e.n_transitions)]
        windows = [
            oracle.window(e, s, **windowing)
            for e in episodes
            for s in oracle.window_starts(e, length, **pads)
        ]
        series = {"seed": 5, "step": 2, "float32": float32}
        series |= {"order": data.draw(st.sampled_from(["uniform", "shuffled", "sequential"]))}
        series |= data.draw(st.sampled_from([{}, {"rank": 1, "world_size": 3}]))
        lengths = {"lengths": {"observations/pixels": data.draw(st.integers(1, length))}}
        batch_size = data.draw(st.sampled_from([3, 16]))  # with 16, successors become lanes of one gather

        def draw(handle, **place):
            return [
                handle.take(range(len(transitions)), fields=list(transitions[0]), **stepping, **place),
                handle.take_windows(
                    range(len(windows)), fields=list(windows[0]), **windowing, **pads, **place
                ),
            ], [
                as_bytes(handle.sample(3, n_batches=2, **stepping, **series, **place)),
                first(handle.batches(batch_size, **stepping, **series, **place), 8),
                first(
                    handle.window_batches(batch_size, **windowing, **pads, **lengths, **series, **place), 8
                ),
            ]

        taken, drawn = draw(view)
    oracle.assert_close(taken[0].as_dict(), oracle.stack(transitions))
    oracle.assert_close(taken[1].as_dict(), oracle.stack(windows))
    small = dividing.Sizes(1 << 20, dividing._SLACK + size * batch_size, lead=2)  # a plan has several groups
    with mock.patch.multiple(dividing, FOR_WAITING=small, FOR_BUSY=small, FOR_TORCH_CPU=small, FOR_GPU=small):
        for handle, place in places(server, distant_server, name, device):
            found_taken, found_drawn = draw(handle.view(**view.recipe), **place)
            assert list(map(as_bytes, found_taken)) == list(map(as_bytes, taken)), place
            assert found_drawn == drawn, place


@pytest.mark.parametrize("device", DEVICES)
def test_every_dtype_and_odd_float(server, distant_server, name, device):
    odd = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e300, 1e-300, 0.2, -0.5, 6e4, 3.0])
    with np.errstate(all="ignore"):
        observations = {dtype: np.stack([odd, odd[::-1]], 1).astype(dtype) for dtype in ("f2", "f4", "f8")}
    for dtype in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"):
        observations[dtype] = np.arange(36).reshape(12, 3).astype(dtype)
    observations["pair"] = (observations["u1"], np.arange(12 * 60, dtype=np.uint8).reshape(12, 5, 3, 4))
    observations["grey"] = np.random.default_rng(0).integers(1, 256, (12, 9, 11, 1), np.uint8)
    numbers = {"shift": 0.0, "scale": -3.0}
    views = [
        {},
        {"observation_normalize": "standard"},
        {"action_normalize": numbers, "action_clip": [0.0, 1.0]},
    ]

    def draw(handle, **place):
        return [
            as_bytes(handle.view(**view).take(range(12), float32=float32, n_frames=4, **place))
            for view in views
            for float32 in (True, False)
        ]

    for each in (distant_server, server):
        with each.client() as client:
            dataset = client.create(name, observations, odd, np.arange(12), terminals=np.arange(12) % 6 == 5)
            expected = draw(dataset, gather="server")
    for handle, place in places(server, distant_server, name, device):
        assert draw(handle, **place) == expected, place


@pytest.mark.parametrize("fields", [["rewards"], ["indices", "actions"]])
def test_fields_that_need_few_columns_or_none(server, distant_server, client, fields):
    expected = first(client.dataset("pendulum").batches(7, seed=1, fields=fields, gather="server"), 30)
    for handle, place in places(server, distant_server, "pendulum", "cpu"):
        assert first(handle.batches(7, seed=1, fields=fields, **place), 30) == expected


@pytest.mark.parametrize("prefetch", [None, 0, 5])
@pytest.mark.parametrize("is_busy", [False, True])
def test_long_runs_of_images_that_are_all_kept(client, prefetch, is_busy):
    """Many groups, from helpers and from the trainer's thread, in memory that must not be reused early."""
    dataset, options = client.dataset("pendulum-pixels"), {"n_frames": 4, "order": "shuffled", "epochs": 1.01}
    kept = []
    for batch in dataset.batches(64, seed=3, prefetch=prefetch, gather="trainer", **options):
        kept.append(batch)
        time.sleep(0.002 * is_busy)
    expected = dataset.batches(64, seed=3, gather="server", **options)
    assert len(kept) > 40 and len(kept[-1]) < 64
    for batch, wanted in zip(kept, expected, strict=True):
        assert as_bytes(batch) == as_bytes(wanted)


def test_a_saved_state_resumes_in_every_other_place(server, distant_server, name):
    with ExitStack() as stack:
        near, distant = (stack.enter_context(each.client()) for each in (server, distant_server))
        handles = [each.create(name, **steps(1000)).view(reward_scale=2) for each in (near, distant)]
        options = {"order": "shuffled", "n_steps": 2, "device": "cpu"}
        expected = first(handles[0].batches(50, seed=9, gather="server", **options), 42)
        state, found = {**handles[0].batches(50, seed=9, **options).state_dict()}, []
        for handle, gather in [
            (0, "trainer"),
            (0, "server"),
            (0, "device"),
            (1, "trainer"),
            (1, "auto"),
            (1, "device"),
        ]:
            batches = handles[handle].batches(50, gather=gather, **options)
            batches.load_state_dict(json.loads(json.dumps(state)))
            found += [as_bytes(next(batches)) for _ in range(4)]
            batches = pickle.loads(pickle.dumps(batches))
            found += [as_bytes(next(batches)) for _ in range(3)]
            assert batches.gather == gather.replace("auto", "trainer")
            state = batches.state_dict()
            assert "gather" not in json.dumps(state)
            batches.close()
    assert found == expected


def test_a_mix_joins_places_and_a_buffer(server, name):
    with server.client(gather="trainer") as client:
        dataset, buffer = client.create(name, **steps(300)), client.create_buffer(name, 300, durable=False)
        buffer.add(**steps(300), next_observations=steps(300)["observations"])

        def mixed(*gathers):
            parts = [dataset.batches(5, seed=1, gather=gather, device="cpu") for gather in gathers]
            return first(replayserve.mix(*parts, buffer.batches(4, seed=2, device="cpu")), 10)

        assert mixed(None, "device") == mixed("server", "server")
        buffer.delete()
