"""Random views and options, and storing the oracle's random datasets."""

import operator

import pytest
from hypothesis import assume
from hypothesis import strategies as st

import oracle
import replayserve

bounds = st.sampled_from([[-0.5, 0.5], [None, 0.2], [0.0, None]])
conditions = st.fixed_dictionaries(
    {},
    optional={
        "task": st.sampled_from(["push", ["öffne", "", "absent"]]),
        "success": st.booleans(),
        "stage": st.sampled_from([[0, 2, 2.5], [1, 3]]),
    },
)
by_column = st.dictionaries(
    st.sampled_from(["observations", "observations/state", "actions", "costs"]),
    st.sampled_from(["standard", "min_max", "quantile"]),
)
reward_sources = st.sampled_from(["costs", ["observations/state", 1]])
recipes = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
        "rewards_from": reward_sources | st.just("success"),
        "unfinished": st.booleans(),
        "where": conditions,
        "episodes": st.sampled_from([[0], [0, 0]]) | st.just(None),
        "min_return": st.sampled_from([-3.0, -1.0]),
        "max_return": st.sampled_from([1.0, 4.0]),
        "top_fraction": st.sampled_from([0.25, 0.5, 1.0]),
        "reward_clip": bounds,
        "reward_normalize": st.sampled_from(["min_max", "standard", "return_range"]),
        "reward_scale": st.just(-2.5),
        "reward_shift": st.just(1.0),
        "observation_normalize": st.sampled_from(["standard", "min_max"]),
        "action_normalize": st.just("min_max"),
        "normalize": by_column,
        "action_clip": bounds,
    },
)
stackings = st.builds(
    operator.or_,
    st.fixed_dictionaries(
        {"n_frames": st.integers(1, 4), "frame_padding": st.sampled_from(["zero", "edge"])},
        optional={"return_until": st.sampled_from(["terminal", "end"])},
    ),
    st.sampled_from([{}, {"return_gamma": 0.5}, {"return_gamma": 0.75, "failure_reward": 0.2}]),
)
strides = st.sampled_from([1, 1, 2, 3])
timings = st.sampled_from(["action", "arrival"])
_PER_STEP = """observations observations/pixels observations/state next_observations next_observations/pixels
    actions next_actions rewards terminals timeouts returns_to_go timesteps costs task"""
offsets = st.dictionaries(
    st.sampled_from(_PER_STEP.split()), st.lists(st.integers(-8, 8), min_size=1, max_size=4), max_size=4
)

_SOURCES = """observations observations/pixels observations/state next_observations next_observations/pixels
    next_observations/state actions next_actions costs task"""
_sources = {"source": st.sampled_from(_SOURCES.split())}
_shares_with_future = st.sampled_from(
    [
        {"future": 1},
        {"current": 0.2, "future": 0.5, "random": 0.3},
        {"future": 0.8, "final": 0.1, "episode": 0.1},
    ]
)
_drawn = st.builds(
    operator.or_,
    _shares_with_future,
    st.fixed_dictionaries(
        {}, optional={"discount": st.sampled_from([0.6, 0.0]), "min_offset": st.integers(0, 3), **_sources}
    ),
) | st.builds(
    operator.or_,
    st.sampled_from([{share: 1} for share in ("random", "episode", "final", "current")]),
    st.fixed_dictionaries({}, optional=_sources),
)


def _ahead(*names):
    return st.fixed_dictionaries(
        {"ahead": st.integers(1, 4)}, optional={"toward": st.sampled_from(names), **_sources}
    )


# A goal may come before the one that it goes toward.
goal_sets = st.fixed_dictionaries(
    {"near": _ahead("far", "other"), "far": _drawn, "other": _drawn, "nearer": _ahead("near", "far")}
)


def stored(client, name, parts):
    (first, options), *later = parts
    dataset = client.create(name, **oracle.as_arrays(first), overwrite=True, **options)
    for episodes, options in later:
        dataset.append(**oracle.as_arrays(episodes), **options)
    return dataset, [episode for episodes, _ in parts for episode in episodes]


def fitted_to(episodes, recipe):
    """The recipe without what these episodes cannot have, which is normalised discrete actions."""
    if "normalize" not in recipe or episodes[0].actions[0].dtype.kind == "f":
        return recipe
    return recipe | {"normalize": {key: how for key, how in recipe["normalize"].items() if key != "actions"}}


def seen_through(dataset, episodes, recipe):
    recipe = fitted_to(episodes, recipe)
    if recipe.get("episodes", ...) is None:
        earlier = {key: recipe[key] for key in ("unfinished", "where") if key in recipe}
        count = len(oracle.viewed(episodes, earlier))
        recipe = recipe | {"episodes": list(range(count))[::-2] or [0]}
    episodes = oracle.viewed(episodes, recipe)
    if not episodes:
        with pytest.raises(replayserve.InvalidRequest, match=r"empty|range of returns"):
            dataset.view(**recipe)
    assume(episodes)
    return dataset.view(**recipe), episodes


def with_a_failure(view, options):
    """The options with a `failure_reward`, if they have one, that the view's first episode ends with."""
    if "failure_reward" not in options:
        return options
    return options | {"failure_reward": float(view[0].rewards[-1])}
