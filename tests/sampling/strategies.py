"""Random views and options, and storing the oracle's random datasets."""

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
recipes = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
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
stackings = st.fixed_dictionaries(
    {
        "n_frames": st.integers(1, 4),
        "frame_padding": st.sampled_from(["zero", "edge"]),
        "return_gamma": st.sampled_from([1.0, 0.5]),
    }
)
_PER_STEP = """observations observations/pixels observations/state next_observations next_observations/pixels
    actions next_actions rewards terminals timeouts returns_to_go timesteps costs task"""
offsets = st.dictionaries(
    st.sampled_from(_PER_STEP.split()), st.lists(st.integers(-8, 8), min_size=1, max_size=4), max_size=4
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
        count = len(oracle.viewed(episodes, {"where": recipe.get("where", {})}))
        recipe = recipe | {"episodes": list(range(count))[::-2] or [0]}
    episodes = oracle.viewed(episodes, recipe)
    if not episodes:
        with pytest.raises(replayserve.InvalidRequest, match=r"empty|range of returns"):
            dataset.view(**recipe)
    assume(episodes)
    return dataset.view(**recipe), episodes
