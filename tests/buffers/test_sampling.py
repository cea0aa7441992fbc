"""Goals, returns, strides, windows across episodes and views, on random buffers, against the plain loops."""

import uuid
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oracle
import replayserve
from sampling.strategies import bounds, goal_sets, offsets, reward_sources, stackings, strides, timings

NUMBERS = {"shift": 0.5, "scale": -2.0}
recipes = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
        "rewards_from": reward_sources,
        "reward_clip": bounds,
        "reward_normalize": st.just(NUMBERS),
        "reward_scale": st.just(-2.5),
        "reward_shift": st.just(1.0),
        "observation_normalize": st.just({"state": NUMBERS, "pixels": None, "count": None}),
        "normalize": st.sampled_from(
            [{"costs": NUMBERS}, {"observations/state": {"shift": [1, 2, 3], "scale": 0.5}}]
        ),
        "action_clip": bounds,
    },
)
chains = st.lists(recipes, max_size=2)


@dataclass
class Held:
    """What a ring holds of one episode."""

    episode: oracle.Episode
    ids: list
    episode_id: int
    ring: int

    @property
    def is_open(self):
        return not (self.episode.terminals[-1] or self.episode.truncated)


def tail(episode, count):
    cut = {
        key: getattr(episode, key)[-count:]
        for key in ("observations", "actions", "rewards", "terminals", "costs")
    }
    labels = {name: values[-count:] for name, values in episode.labels.items()}
    return replace(episode, **cut, labels=labels, first_timestep=len(episode) - count)


@st.composite
def histories(draw):
    """A buffer's settings, the arguments of its adds, and what it then holds, oldest first in each ring."""
    episodes = [e for part, _ in draw(oracle.datasets(for_buffers=True)) for e in part]
    rng, n_streams = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(1, 3))
    complete, alpha = draw(st.booleans()), draw(st.sampled_from([None, 0.5]))
    ring_size = draw(st.integers(8, 20) if complete else st.integers(2, 12))
    streams = [number % n_streams for number in range(len(episodes))]
    for number in range(len(episodes)):  # only a stream's last episode can be open
        if number + n_streams < len(episodes):
            episodes[number].truncated |= not episodes[number].terminals[-1]
        elif draw(st.booleans()):
            episodes[number].terminals[-1] = episodes[number].truncated = False

    numbers = [number for number, episode in enumerate(episodes) for _ in range(len(episode))]
    row_streams = np.array([streams[number] for number in numbers])
    order = np.empty(len(numbers), int)  # the streams take turns at random, each in its own order
    order[np.argsort(rng.permutation(row_streams), kind="stable")] = np.argsort(row_streams, kind="stable")
    arrays = oracle.as_arrays(episodes) | {"streams": row_streams}
    if alpha:
        arrays["priorities"] = rng.choice([1.0, 4.0], len(order))
    adds = [
        oracle.map_dict(lambda column, rows=rows: np.asarray(column)[rows], arrays)
        for rows in np.array_split(order, min(3, len(order)))
    ]

    ids = [[i for i, row in enumerate(order) if numbers[row] == number] for number in range(len(episodes))]
    whole = [Held(e, i, i[0], 0 if complete else s) for e, i, s in zip(episodes, ids, streams, strict=True)]
    room, held = [ring_size] * n_streams, []
    for each in sorted(whole, key=lambda each: (each.ring, each.ids[-1]), reverse=True):
        if not (complete and each.is_open) and (count := min(room[each.ring], len(each.ids))):
            room[each.ring] -= count
            held.insert(0, replace(each, episode=tail(each.episode, count), ids=each.ids[-count:]))
    assume(held)
    capacity = ring_size if complete else ring_size * n_streams
    return (
        {"capacity": capacity, "n_streams": n_streams, "complete_episodes_only": complete, "alpha": alpha},
        adds,
        held,
    )


@contextmanager
def filled(client, history, chain):
    """Gives the view that the recipes make, and what it shows. Later adds go through that view."""
    buffer_settings, (add, *later), held = history
    view = buffer = client.create_buffer(uuid.uuid4().hex, durable=False, **buffer_settings)
    try:
        buffer.add(**add)
        episodes = [each.episode for each in held]
        for recipe in chain:
            view, episodes = view.view(**recipe), oracle.viewed(episodes, recipe)
        for add in later:
            view.add(**add)
        yield view, [replace(each, episode=e) for each, e in zip(held, episodes, strict=True)]
    finally:
        buffer.delete()


def with_a_failure(view, held, options):
    if "failure_reward" not in options:
        return options
    return options | {"failure_reward": view.take(held[0].ids[-1:]).rewards.item()}


def fields_of(row, history):
    return [field for field in row if history[0]["complete_episodes_only"] or field != "returns_to_go"]


def assert_rows(batch, rows, fields):
    oracle.assert_close(batch.as_dict(), oracle.stack([{key: row[key] for key in fields} for row in rows]))


@settings(max_examples=60)
@given(histories(), chains, stackings, st.integers(1, 3), goal_sets)
def test_transitions_and_goals(client, name, history, chain, options, n_steps, goals):
    with filled(client, history, chain) as (view, held):
        stacking = {key: options[key] for key in ("n_frames", "frame_padding")}
        options = with_a_failure(view, held, options) | {"n_steps": n_steps}
        episodes = [each.episode for each in held]
        steps = {i: (number, t) for number, each in enumerate(held) for t, i in enumerate(each.ids)}
        rows = {i: oracle.transition(episodes[number], t, **options) for i, (number, t) in steps.items()}
        fields = fields_of(rows[held[0].ids[0]], history)
        assert_rows(view.take(list(rows), fields=fields, **options), rows.values(), fields)

        draw = {"seed": 1, "step": 2, "fields": [*fields, "indices"], **options}
        batch, without_goals = view.sample(20, goals=goals, **draw), view.sample(20, **draw).as_dict()
        assert_rows(batch, [rows[i] for i in batch.indices], fields)
        oracle.assert_same({field: batch[field] for field in without_goals}, without_goals)
        oracle.assert_goals(batch, episodes, [steps[i] for i in batch.indices], goals, **stacking)

        if chain:
            oldest_first = [
                rows[i] for each in sorted(held, key=lambda each: each.episode_id) for i in each.ids
            ]
            copy = view.to_dataset(name, overwrite=True)
            assert_rows(copy.take(range(len(rows)), fields=fields, **options), oldest_first, fields)


def windows_within(held, length, stride, pad_before, pad_after, **options):
    """Yields each window with the id of its first real step."""
    for each in held:
        for start in oracle.window_starts(each.episode, length, pad_before, pad_after):
            if (each.episode.first_timestep + start + pad_before) % stride == 0:
                yield each.ids[max(start, 0)], oracle.window(each.episode, start, length, **options)


def windows_at_anchors(held, stride, **options):
    for each in held:
        for t, step_id in enumerate(each.ids):
            if (each.episode.first_timestep + t) % stride == 0:
                yield step_id, oracle.anchored(each.episode, t, **options)


def windows_across(held, length, stride, cross_episodes, **options):
    for _, ring in groupby(held, lambda each: each.ring):
        rows, starts = [], []
        for each in ring:
            starts += [(len(rows) + t, step_id, each.episode_id) for t, step_id in enumerate(each.ids)]
            rows += oracle.rows_across(each.episode, each.is_open, **options)
        for start, step_id, episode_id in starts:
            if start + length <= len(rows) and rows[start]["timesteps"] % stride == 0:
                yield step_id, oracle.stack(rows[start : start + length]) | {"episode_ids": episode_id}


@st.composite
def window_kinds(draw):
    kind, length = draw(st.sampled_from(["across", "within", "across", "anchored"])), draw(st.integers(1, 6))
    if kind == "across":
        return windows_across, {"length": length, "cross_episodes": True}
    if kind == "within":
        pads = {side: draw(st.integers(0, length - 1)) for side in ("pad_before", "pad_after")}
        return windows_within, {"length": length, "padding": draw(st.sampled_from(["zero", "edge"])), **pads}
    return windows_at_anchors, {"offsets": {k: v for k, v in draw(offsets).items() if k != "returns_to_go"}}


@settings(max_examples=120)
@given(histories(), chains, stackings, window_kinds(), strides, timings)
def test_windows(client, history, chain, options, kind, stride, timing):
    with filled(client, history, chain) as (view, held):
        windows_of, shape = kind
        options = with_a_failure(view, held, options) | shape | {"stride": stride, "reward_timing": timing}
        windows = list(windows_of(held, **options))
        if not windows:
            with pytest.raises(replayserve.InvalidRequest, match="cannot sample"):
                view.sample_windows(1, **options)
            return
        fields, by_id = fields_of(windows[0][1], history), dict(windows)  # of several, the least padded
        assert_rows(view.take_windows(list(by_id), fields=fields, **options), by_id.values(), fields)
        for step_id in [i for each in held for i in each.ids if i not in by_id][-2:]:
            with pytest.raises(replayserve.InvalidRequest, match=f"step {step_id}"):
                view.take_windows([step_id], **options)

        def key(step_id, masks):
            """A step that starts several windows does so with different amounts of padding."""
            return step_id, int(np.argmax(masks)) if windows_of is windows_within else 0

        priorities = np.concatenate(
            [add.get("priorities", np.ones(len(add["rewards"]))) for add in history[1]]
        )
        masses = {key(i, window.get("masks")): priorities[i] ** 0.5 for i, window in windows}
        chances = {each: mass / sum(masses.values()) for each, mass in masses.items()}
        beta = {"beta": 1.0} if history[0]["alpha"] else {}
        sent = ["indices", *["masks"] * (windows_of is windows_within), *["weights"] * bool(beta)]
        many = view.sample_windows(1500, seed=0, step=0, fields=sent, **options, **beta).as_dict()
        drawn = list(map(key, many["indices"].tolist(), many.get("masks", many["indices"])))
        assert oracle.surprise([(None, each) for each in drawn], lambda _: chances) < 5
        if beta:
            weights = [min(masses.values()) / masses[each] for each in drawn]
            np.testing.assert_allclose(many["weights"].ravel(), weights, rtol=1e-5)

        by_key = {key(i, window.get("masks")): window for i, window in windows}
        batch = view.sample_windows(12, seed=0, step=1, fields=[*fields, "indices"], **options).as_dict()
        masks = batch["masks"] if windows_of is windows_within else batch["indices"]
        expected = [by_key[each] for each in map(key, batch["indices"].tolist(), masks)]
        oracle.assert_close(
            batch, oracle.stack([{field: row[field] for field in fields} for row in expected])
        )
