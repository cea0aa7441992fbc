"""How goals are distributed, what they depend on, and which are refused.

`test_properties.py` checks that every goal is one that its rule allows.
"""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f
from gathering.support import as_bytes, first

LENGTHS, DRAWS = (9, 4, 12), 60_000
MIXED = {"current": 0.2, "future": 0.5, "random": 0.3, "discount": 0.7}
GOALS = {"value": MIXED, "actor": {"future": 1}, "sub": {"ahead": 3, "toward": "actor"}}


def numbered(lengths, has_final=True):
    """Truncated episodes, in which step `t` of episode `e` has the observation `[e, t]`."""

    def episode(number, length):
        *steps, final = ({"place": np.float32([number, t])} for t in range(length + 1))
        zeros = [0.0] * length
        actions = [np.float32([0])] * length
        return oracle.Episode(
            steps, actions, zeros, [False] * length, zeros, final if has_final else None, True
        )

    return [episode(number, length) for number, length in enumerate(lengths)]


def places(observations):
    return list(map(tuple, observations["place"].astype(int).tolist()))


@pytest.fixture(scope="module")
def dataset(server):
    """Each episode has one more step than transitions, and that step is never a goal."""
    arrays = oracle.as_arrays(numbered([length + 1 for length in LENGTHS], has_final=False))
    with server.client() as client:
        yield client.create("test-goals", **arrays)


@pytest.fixture(scope="module")
def buffer(server):
    """It holds the same transitions in two rings that have wrapped, with unequal priorities."""
    episodes = numbered(LENGTHS)
    with server.client() as client:
        buffer = client.create_buffer("test-goals", 26, n_streams=2, alpha=1, durable=False)
        buffer.add(**oracle.as_arrays(numbered([5])), streams=0)
        for episode, stream, priority in zip(episodes, [0, 0, 1], [1, 3, 2], strict=True):
            buffer.add(**oracle.as_arrays([episode]), streams=stream, priorities=priority)
        yield buffer
        buffer.delete()


@pytest.fixture(params=["dataset", "buffer"])
def sampler(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        ({"future": 1}, [{"min_offset": 0}, {"min_offset": 2}, {"discount": 0.8}]),
        ({"future": 1, "min_offset": 0}, [{"min_offset": 1}, {"future": 0, "episode": 1}]),
        ({"future": 1, "discount": 0.7}, [{"discount": 0.68}, {"discount": 0.3}, {"min_offset": 0}]),
        ({"future": 1, "discount": 0.7, "min_offset": 0}, [{"discount": 0.72}, {"min_offset": 1}]),
        ({"future": 1, "discount": 0.5, "min_offset": 3}, [{"min_offset": 2}, {"min_offset": 4}]),
        ({"episode": 1}, [{"episode": 0.97, "final": 0.03}, {"episode": 0.97, "random": 0.03}]),
        ({"random": 1}, [{"random": 0.9, "episode": 0.1}, {"random": 0.98, "current": 0.02}]),
        (MIXED, [{"current": 0.3, "random": 0.2}, {"future": 0.3, "random": 0.5}, {"discount": 0.65}]),
        (
            {"current": 0.1, "future": 0.15, "final": 0.2, "episode": 0.25, "random": 0.3},
            [
                {"current": 0.15, "future": 0.1},
                {"final": 0.25, "episode": 0.2},
                {"episode": 0.3, "random": 0.25},
            ],
        ),
    ],
    ids=lambda value: " ".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else "",
)
def test_goals_fit_their_rule_and_no_rule_near_it(sampler, rule, changes):
    batch = sampler.sample(DRAWS, seed=0, step=0, goals={"goal": rule}, fields=["observations"])
    drawn = Counter(zip(places(batch.observations), places(batch.goal), strict=True))

    def surprise(rule, lengths=LENGTHS):
        episodes = numbered(lengths)
        return oracle.surprise(drawn, lambda step: oracle.goal_chances(episodes, step, rule))

    assert surprise(rule) < 4
    assert surprise(rule, [length + 1 for length in LENGTHS]) > 8, "if the last transition were off by one"
    for change in changes:
        assert surprise(rule | change) > 8, change


def test_goals_are_independent_of_other_goals_rows_and_steps(sampler):
    goals = {"one": {"episode": 1}, "two": {"episode": 1}}
    index = sampler.sample(99, seed=0, step=0, fields=["observations", "indices"])
    index = index.indices[places(index.observations).index((0, 0))]

    def offsets(name, **series):
        return sampler.take([index] * 8000, goals=goals, **series)[f"{name}_offsets"].ravel().astype(int)

    one = offsets("one", seed=1, step=1)
    uniform = dict.fromkeys(range(LENGTHS[0]), 1 / LENGTHS[0])
    for other in [
        offsets("two", seed=1, step=1),
        np.roll(one, 1),
        offsets("one", seed=1, step=2),
        offsets("one", seed=2, step=1),
        offsets("one", seed=2, step=0),
    ]:
        assert oracle.surprise(zip(one.tolist(), other.tolist(), strict=True), lambda _: uniform) < 4


def test_a_subsample_limits_random_goals_but_not_those_in_the_episode(dataset):
    view = dataset.view(subsample={"fraction": 0.3})
    kept = places(view.take(range(view.info.total_transitions)).observations)
    batch = view.sample(5000, seed=0, step=0, goals={"any": {"random": 1}, "later": {"future": 1}})
    steps, episodes = places(batch.observations), numbered(LENGTHS)
    for name, chances_of in [
        ("any", lambda _: dict.fromkeys(kept, 1 / len(kept))),
        ("later", lambda step: oracle.goal_chances(episodes, step, {"future": 1})),
    ]:
        goals = places(batch[name])
        assert oracle.surprise(zip(steps, goals, strict=True), chances_of) < 4
        offsets = [g - t if e == f else np.inf for (e, t), (f, g) in zip(steps, goals, strict=True)]
        assert batch[f"{name}_offsets"].ravel().tolist() == offsets


def test_released_goals_never_change(dataset, buffer):
    def drawn(sampler):
        batch = sampler.sample(8, seed=7, step=3, goals=GOALS | {"her": {"future": 0.5, "episode": 0.5}})
        return [[100 * e + t for e, t in places(batch[name])] for name in ("value", "actor", "her")]

    assert drawn(dataset) == [
        [1, 5, 208, 204, 209, 103, 3, 206],
        [211, 7, 210, 206, 210, 103, 8, 208],
        [211, 6, 204, 205, 211, 102, 7, 200],
    ]
    assert drawn(buffer) == [
        [100, 103, 209, 205, 209, 8, 102, 207],
        [211, 103, 210, 207, 210, 8, 103, 209],
        [211, 103, 204, 206, 211, 7, 103, 200],
    ]


def test_a_goal_depends_on_no_other_goal_and_no_other_option(sampler):
    expected = sampler.sample(50, seed=3, step=9, goals=GOALS)
    for goals, options in [
        ({"value": MIXED}, {}),
        ({"first": {"random": 1}, **dict(reversed(GOALS.items()))}, {}),
        (GOALS, {"n_steps": 3, "fields": ["rewards"]}),
    ]:
        batch = sampler.sample(50, seed=3, step=9, goals=goals, **options)
        oracle.assert_same((batch.value, batch.value_offsets), (expected.value, expected.value_offsets))
    assert as_bytes(sampler.take(expected.indices, seed=3, step=9, goals=GOALS)) == as_bytes(expected)


def test_goals_are_the_same_however_a_batch_is_fetched(sampler):
    singly = [sampler.sample(20, seed=5, step=step, goals=GOALS) for step in range(12)]
    expected = list(map(as_bytes, singly))
    together = sampler.sample(20, seed=5, step=2, n_batches=10, goals=GOALS)
    for name in GOALS:
        oracle.assert_same(together[name]["place"], np.concatenate([b[name]["place"] for b in singly[2:]]))
    assert first(sampler.batches(20, seed=5, goals=GOALS, prefetch=4), 12) == expected
    assert first(sampler.batches(20, seed=5, goals=GOALS, rank=2, world_size=3), 4) == expected[2::3]
    with sampler.batches(20, seed=5, goals=GOALS) as batches:
        list(islice(batches, 5))
        state, copy = json.loads(json.dumps(batches.state_dict())), pickle.loads(pickle.dumps(batches))
    resumed = sampler.batches(20, goals=GOALS)
    resumed.load_state_dict(state)
    assert first(resumed, 7) == first(copy, 7) == expected[5:]
    with pytest.raises(replayserve.InvalidRequest, match="goals was"):
        sampler.batches(20, goals={"value": MIXED}).load_state_dict(state)


@pytest.mark.parametrize("gather", ["server", "trainer"])
def test_an_epochs_short_last_batch_has_the_first_goals_of_a_full_one(dataset, gather):
    options = {"seed": 1, "order": "shuffled", "goals": GOALS, "gather": gather}
    *_, last = dataset.batches(10, epochs=1, **options)
    assert places(last.value) == places(dataset.sample(10, step=2, **options).value)[:5]


@pytest.mark.parametrize("gather", ["server", "trainer"])
def test_a_goal_is_nested_decoded_and_stacked_like_its_source(client, name, gather):
    steps = np.arange(8, dtype=np.uint8)
    observations = (steps[:, None], {"camera": np.tile(steps[:, None, None, None] + 1, (1, 16, 16, 3))})
    extras = {"infos": {"qpos": np.float64(steps), "note": list("abcdefgh")}}
    dataset = client.create(name, **file_f(observations=observations), extras=extras, image_storage="zstd")
    sources = ["observations", "observations/1", "next_observations/1/camera", "infos"]
    goals = {f"goal{number}": {"final": 1, "source": source} for number, source in enumerate(sources)}
    batch = dataset.take([0, 3, 5], goals=goals, n_frames=2, fields=["rewards"], gather=gather)
    last = dataset.take([2, 4, 5], n_frames=2, fields=["observations", "next_observations", "infos"])
    assert dataset.info.columns["observations/1/camera"]["codec"] == "zstd"
    oracle.assert_same(
        tuple(batch[goal] for goal in goals),
        (last.observations, last.observations[1], last.next_observations[1]["camera"], last.infos),
    )


@pytest.mark.parametrize(
    ("goals", "cause"),
    [
        ({"g": {"current": 0.2, "future": 0.5}}, r"\bg\b.*add up"),
        ({"g": {"future": 1, "random": 0.1}}, r"\bg\b.*add up"),
        ({"g": {}}, r"\bg\b"),
        ({"g": {"future": 1.5, "random": -0.5}}, "goals.g.(future|random)"),
        ({"g": {"futur": 1}}, "futur"),
        ({"g": {"future": 1, "discount": 1}}, "discount"),
        ({"g": {"future": 1, "min_offset": -1}}, "min_offset"),
        ({"g": {"future": 1, "ahead": 2}}, "ahead"),
        ({"g": {"ahead": -1}}, "ahead"),
        ({"g": {"ahead": 2**63}}, "ahead"),
        ({"g": {"final": 1}, "h": {"future": 1, "toward": "g"}}, "toward.*ahead"),
        ({"g": {"ahead": 2, "toward": "absent"}}, "toward.*absent"),
        ({"g": {"ahead": 2, "toward": "g"}}, "circle"),
        ({"g": {"ahead": 2, "toward": "h"}, "h": {"ahead": 2, "toward": "g"}}, "circle"),
        ({"g": {"final": 1, "source": "observation"}}, "source.*'observation'"),
        ({"g": {"final": 1, "source": "observations/absent"}}, "observations/absent"),
        ({"g": {"final": 1, "source": "returns_to_go"}}, "source.*returns_to_go"),
        ({"rewards": {"final": 1}}, "'rewards'"),
        ({"discounts": {"final": 1}}, "'discounts'"),
        ({"observations": {"final": 1}}, "'observations'"),
        ({"costs": {"final": 1}}, "'costs'"),
        ({"g": {"final": 1}, "g_offsets": {"final": 1}}, "g_offsets"),
        ({"a/b": {"final": 1}}, "a/b"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_goals_are_refused_by_name(sampler, goals, cause):
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        sampler.sample(1, goals=goals)


def test_windows_take_no_goals(sampler):
    with pytest.raises(replayserve.InvalidRequest, match="goals"):
        sampler.sample_windows(1, 2, goals=GOALS)
