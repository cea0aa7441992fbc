"""Random views and options, and storing the oracle's random datasets."""

import pytest
from hypothesis import assume
from hypothesis import strategies as st

import oracle
import replayserve

bounds = st.sampled_from([[-0.5, 0.5], [None, 0.2], [0.0, None]])
recipes = st.just({}) | st.fixed_dictionaries(
    {},
    optional={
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
    actions next_actions rewards terminals timeouts returns_to_go timesteps costs"""
offsets = st.dictionaries(
    st.sampled_from(_PER_STEP.split()), st.lists(st.integers(-8, 8), min_size=1, max_size=4), max_size=4
)


def stored(client, name, parts):
    (first, options), *later = parts
    dataset = client.create(name, **oracle.as_arrays(first), overwrite=True, **options)
    for episodes, options in later:
        dataset.append(**oracle.as_arrays(episodes), **options)
    return dataset, [episode for episodes, _ in parts for episode in episodes]


def seen_through(dataset, episodes, recipe):
    if recipe.get("episodes", ...) is None:
        recipe = recipe | {"episodes": list(range(len(episodes)))[::-2]}
    episodes = oracle.viewed(episodes, recipe)
    if not episodes:
        with pytest.raises(replayserve.InvalidRequest, match=r"empty|range of returns"):
            dataset.view(**recipe)
    assume(episodes)
    return dataset.view(**recipe), episodes
