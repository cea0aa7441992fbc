"""Priorities count only where a draw can give the step."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from buffers.support import steps
from replayserve_app.buffers.drawable import Priorities
from replayserve_app.buffers.rings import ItemShape, Rings
from replayserve_app.buffers.steps import LABEL


@pytest.mark.parametrize("priority", [0.001, 1000])
@pytest.mark.parametrize(
    ("method", "options"),
    [("sample_windows", {"length": 20}), ("sample", {"n_frames": 4, "full_stacks_only": True})],
)
def test_steps_that_are_never_drawn_set_neither_new_priorities_nor_weights(
    client, name, priority, method, options
):
    buffer = client.create_buffer(name, 1000, alpha=1.0)
    buffer.add(**steps(100))
    buffer.update_priorities(getattr(buffer, method)(4000, seed=0, step=0, **options).indices, priority)
    buffer.sample(1)  # as a monitor might
    buffer.add(**steps(100, 100))
    batch = getattr(buffer, method)(4000, seed=0, step=1, beta=1.0, **options)
    assert (batch.indices >= 100).mean() == pytest.approx(0.5, abs=0.03)
    assert (batch.weights == 1).all()


def test_plain_draws_in_the_end_let_every_step_count_again(client, name):
    buffer = client.create_buffer(name, 1000, alpha=1.0)
    buffer.add(**steps(100))
    buffer.update_priorities(buffer.sample_windows(4000, 20, seed=0, step=0).indices, 0.001)
    for _ in range(100):
        buffer.sample(1)
    buffer.add(**steps(1, 100))
    assert buffer.take([99, 100], beta=1.0).weights == pytest.approx(0.001)


def test_windows_follow_priorities_while_other_steps_have_nearly_all_of_the_mass(client, name):
    buffer = client.create_buffer(name, 64, alpha=1.0)
    buffer.add(**steps(40, episode=20), priorities=np.tile([1e-9, 0, 3e-9, *[1] * 17], 2))
    batch = buffer.sample_windows(20_000, 19, pad_before=1, pad_after=1, seed=0, step=0, beta=1.0)
    shares = np.bincount(batch.indices, minlength=23) / 20_000
    assert shares[[0, 2, 20, 22]] == pytest.approx(
        [0.2, 0.3, 0.2, 0.3], abs=0.015
    ) and shares.sum() == pytest.approx(1)
    assert batch.weights[batch.indices == 2] == pytest.approx(1 / 3)


def test_a_restart_keeps_what_is_drawn_and_forgets_stale_updates(serve):
    server = serve()
    client = server.client()
    waiting = client.create_buffer("waiting", 100, alpha=1.0, complete_episodes_only=True)
    assert waiting.update_priorities([*waiting.add(**steps(5, episode=10)).ids, 7], 0.0) == (0, 6)
    waiting.add(**steps(5, 5, episode=10))
    windows = client.create_buffer("windows", 1000, alpha=1.0)
    windows.add(**steps(100))
    windows.update_priorities(windows.sample_windows(4000, 20, seed=0, step=0).indices, 0.001)
    server.restart()
    assert set(waiting.sample(2000, seed=0, step=0).indices) == set(range(10))
    windows.add(**steps(100, 100))
    assert windows.take_windows([0, 100], 20, beta=1.0).weights.tolist() == [[1], [1]]


@settings(max_examples=150)
@given(
    st.integers(1, 3),
    st.integers(1, 90),
    st.builds(
        ItemShape,
        st.sampled_from([0, 0, 3, 20]),
        st.integers(0, 3),
        st.integers(1, 40),
        st.sampled_from([1, 1, 2, 5]),
        st.just(False),
    ),
    st.integers(0, 2**32),
)
def test_summaries_agree_with_a_plain_loop_through_writes_and_updates(n_rings, size, shape, seed):
    rng, rings = np.random.default_rng(seed), Rings(n_rings, size)
    priorities, held, next_id = Priorities(rings, 1.0), [[] for _ in range(n_rings)], 0
    drawable, newest, priority_of, timestep_of = priorities.drawable(shape), [None] * n_rings, {}, {}
    for _ in range(25):
        labels = np.zeros(rng.integers(1, 30), LABEL)
        for label in labels:
            stream = rng.integers(n_rings)
            episode, timestep = newest[stream] or (next_id, 0)
            label["id"], label["stream"], label["episode_id"], label["timestep"] = (
                next_id,
                stream,
                episode,
                timestep,
            )
            label["terminated"], priority_of[next_id] = rng.random() < 0.03, float(rng.integers(100))
            newest[stream] = None if label["terminated"] else (episode, timestep + 1)
            held[stream] = [*held[stream], (next_id, episode)][-size:]
            timestep_of[next_id] = timestep
            next_id += 1
        rows = rings.write(labels)[0]
        priorities.write(rows[rows >= 0], np.array([priority_of[i] for i in labels["id"][rows >= 0]]))
        updated = rings.used_rows()[rng.integers(rings.size, size=1)]
        priority_of[rings.ids_at(updated)[0]] = value = float(rng.integers(200))
        priorities.update(updated, np.array([value]))

        items = []
        for ring in held:
            for episode in {episode for _, episode in ring}:
                ids = [step_id for step_id, its_episode in ring if its_episode == episode]
                for window in range(len(ids) - shape.shortest_episode + 1):
                    is_on_stride = (timestep_of[ids[0]] + window) % shape.stride == 0
                    if (step := max(window - shape.pad_before, 0)) >= shape.first_step and is_on_stride:
                        items.append(priority_of[ids[step]])
        found = drawable.blocks.total, drawable.blocks.highest, drawable.blocks.least_mass
        assert found == (sum(items), max(items, default=0), min(filter(None, items), default=0))
