"""Batches the slow, obvious way: lists of steps and plain loops, sharing no code with the server."""

from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

IMAGE_SHAPES = [(1, 5, 6), (2, 5, 5), (5, 6, 3), (6, 5, 1), (5, 5, 2), (3, 4)]
TASKS = ["push", "öffne", ""]


@dataclass
class Episode:
    observations: list  # dicts of arrays
    actions: list
    rewards: list
    terminals: list
    costs: list
    final: dict | None
    truncated: bool
    first_timestep: int = 0
    labels: dict = field(default_factory=dict)  # more columns, each a list with a value for each step

    def __len__(self):
        return len(self.rewards)

    @property
    def n_transitions(self):
        return len(self) - (self.final is None and not self.terminals[-1])


@st.composite
def datasets(draw):
    """Parts, each a list of episodes with the reader options to store them with."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    image, discrete = draw(st.sampled_from(IMAGE_SHAPES)), draw(st.booleans())
    floats = draw(st.sampled_from([np.float32, np.float64]))

    def observation():
        state, count = rng.normal(3, 2, 3).astype(floats), rng.integers(9, size=1, dtype=np.int16)
        return {"state": state, "pixels": rng.integers(1, 256, image, np.uint8), "count": count}

    parts = []
    for _ in range(draw(st.integers(1, 2))):
        has_final, inner_terminals = draw(st.booleans()), draw(st.integers(0, 3)) == 0
        lengths, episodes = draw(st.lists(st.integers(1, 7), min_size=1, max_size=4)), []
        for number, length in enumerate(lengths, 1):
            ends = ["truncated", "both"] + ["terminated"] * (not inner_terminals)
            end = draw(st.sampled_from(ends + ["unfinished"] * (number == len(lengths))))
            terminals = [inner_terminals and rng.random() < 0.3 for _ in range(length - 1)]
            actions = (
                rng.integers(5, size=(length, 1), dtype=np.int32)
                if discrete
                else rng.normal(size=(length, 2)).astype(floats)
            )
            episodes.append(
                Episode(
                    observations=[observation() for _ in range(length)],
                    actions=list(actions),
                    rewards=rng.normal(size=length).astype(floats).tolist(),
                    terminals=[*terminals, end in ("terminated", "both")],
                    costs=list(rng.normal(size=length).astype(np.float32)),
                    final=observation() if has_final else None,
                    truncated=end in ("truncated", "both"),
                    labels={
                        "task": rng.choice(TASKS, length, p=[0.7, 0.2, 0.1]).tolist(),
                        "success": (rng.random(length) < 0.3).tolist(),
                        "stage": rng.integers(4, size=length).tolist(),
                    },
                )
            )
        parts.append((episodes, {"episode_ends": "timeouts"} if inner_terminals else {}))
    return parts


def stack(rows):
    return (
        {key: stack([row[key] for row in rows]) for key in rows[0]}
        if isinstance(rows[0], dict)
        else np.array(rows)
    )


def as_arrays(episodes):
    """The arguments of `create` and `append`."""
    arrays = {
        name: stack([row for e in episodes for row in getattr(e, name)])
        for name in ("observations", "actions", "rewards", "terminals")
    }
    arrays["extras"] = {"costs": stack([cost for e in episodes for cost in e.costs])}
    arrays["extras"] |= {
        name: [row for e in episodes for row in e.labels[name]] for name in episodes[0].labels
    }
    arrays["timeouts"] = np.array([e.truncated and t == len(e) - 1 for e in episodes for t in range(len(e))])
    if episodes[0].final is not None:
        arrays["next_observations"] = stack([row for e in episodes for row in [*e.observations[1:], e.final]])
    return arrays


def map_dict(function, value):
    if isinstance(value, dict):
        return {key: map_dict(function, member) for key, member in value.items()}
    return function(value)


def zeros_like(value):
    return map_dict(np.zeros_like, value)


def observation_at(episode, step, n_frames=1, frame_padding="zero"):
    def frame(t):
        if t < 0:
            return episode.observations[0] if frame_padding == "edge" else zeros_like(episode.observations[0])
        return (
            episode.observations[t]
            if t < len(episode)
            else episode.final or zeros_like(episode.observations[0])
        )

    result = dict(frame(step))
    if n_frames > 1:
        images = [frame(t)["pixels"] for t in range(step - n_frames + 1, step + 1)]
        shape = images[0].shape
        result["pixels"] = (
            np.stack(images)
            if len(shape) == 2
            else np.concatenate(images, -1 if shape[2] <= 4 < shape[0] else 0)
        )
    return result


def return_to_go(episode, step, gamma):
    return sum(gamma**i * reward for i, reward in enumerate(episode.rewards[step:]))


def transition(episode, t, n_steps=1, gamma=0.99, return_gamma=1.0, reward_timing="action", **stacking):
    k = 1
    while k < n_steps and not episode.terminals[t + k - 1] and t + k < episode.n_transitions:
        k += 1
    total = sum(gamma**i * episode.rewards[t + i] for i in range(k))
    terminal, has_action = episode.terminals[t + k - 1], t + k < len(episode)
    return {
        "observations": observation_at(episode, t, **stacking),
        "next_observations": observation_at(episode, t + k, **stacking),
        "actions": episode.actions[t],
        "next_actions": episode.actions[t + k] if has_action else zeros_like(episode.actions[0]),
        "rewards": [total if reward_timing == "action" else episode.rewards[t - 1] if t else 0.0],
        "next_rewards": [total],
        "terminals": [terminal],
        "intervals": [k],
        "timeouts": [episode.truncated and t + k == episode.n_transitions],
        "discounts": [gamma**k * (not terminal)],
        "next_action_masks": [has_action],
        "returns_to_go": [return_to_go(episode, t, return_gamma)],
        "timesteps": t + episode.first_timestep,
        "costs": episode.costs[t],
    }


def window(episode, start, length, padding="zero", return_gamma=1.0, **stacking):
    places = []
    for place in range(start, start + length):
        t = min(max(place, 0), len(episode) - 1)
        row = {
            "observations": observation_at(episode, t, **stacking),
            "next_observations": observation_at(episode, t + 1, **stacking),
            "actions": episode.actions[t],
            "next_actions": episode.actions[t + 1]
            if t + 1 < len(episode)
            else zeros_like(episode.actions[0]),
            "rewards": [episode.rewards[t]],
            "terminals": [episode.terminals[t]],
            "timeouts": [episode.truncated and t == len(episode) - 1],
            "returns_to_go": [return_to_go(episode, t, return_gamma)],
            "timesteps": t + episode.first_timestep,
            "costs": episode.costs[t],
            **{name: values[t] for name, values in episode.labels.items()},
        }
        places.append((row if place == t or padding == "edge" else zeros_like(row)) | {"masks": place == t})
    return stack(places)


def anchored(episode, anchor, offsets, **options):
    """The window of step `anchor`. A key of `offsets` is a field, or a member of the observations."""

    def step_at(offset):
        return map_dict(lambda rows: rows[0], window(episode, anchor + offset, 1, "edge", **options))

    row, masks = step_at(0), {}
    for key in sorted(offsets):  # a branch comes before its members, which then override it
        steps = stack([step_at(offset) for offset in offsets[key]])
        field, _, member = key.partition("/")
        if not member:
            row[field], masks[field] = steps[field], steps["masks"]
            continue
        if not isinstance(masks.setdefault(field, {}), dict):
            masks[field] = dict.fromkeys(row[field], masks[field])
        row[field][member], masks[field][member] = steps[field][member], steps["masks"]
    del row["masks"]
    return row | {"masks": masks} if masks else row


def window_starts(episode, length, pad_before=0, pad_after=0):
    return range(-pad_before, len(episode) - length + pad_after + 1)


def viewed(episodes, recipe):
    """All of a recipe but its random choices, `split` and `subsample`."""
    for name, wanted in recipe.get("where", {}).items():
        wanted = wanted if isinstance(wanted, list) else [wanted]
        episodes = [e for e in episodes if any(value in wanted for value in e.labels[name])]
    if max(recipe.get("episodes", [0])) >= len(episodes):
        return []
    chosen = [e for number, e in enumerate(episodes) if number in recipe.get("episodes", [number])]
    chosen = [
        e
        for e in chosen
        if recipe.get("min_return", -np.inf) <= sum(e.rewards) <= recipe.get("max_return", np.inf)
    ]
    best = sorted(range(len(chosen)), key=lambda number: -sum(chosen[number].rewards))
    chosen = [
        chosen[number] for number in sorted(best[: max(1, int(recipe.get("top_fraction", 1) * len(chosen)))])
    ]
    if not chosen:
        return []

    def clip(value, bounds):
        low, high = bounds or (None, None)
        return np.clip(value, -np.inf if low is None else low, np.inf if high is None else high)

    def normaliser(values, how, low=0.0):
        values = np.array(values, np.float64)
        if how == "standard":
            return lambda x: (x - values.mean(0)) / (values.std(0) + 1e-3)
        if how == "min_max":
            spread = np.ptp(values, axis=0)
            return lambda x: np.where(
                spread > 0,
                low + (1 - low) * (x - values.min(0)) / np.where(spread > 0, spread, 1),
                x - values.min(0),
            )
        if how == "quantile":
            first, last = np.quantile(values, [0.01, 0.99], axis=0)
            return lambda x: (x - (first + last) / 2) / np.where(last > first, (last - first) / 2, 1)
        return lambda x: x

    def then_by_column(earlier, values, *nearest_first):
        methods = recipe.get("normalize", {})
        how = next((methods[key] for key in nearest_first if key in methods), None)
        later = normaliser(list(map(earlier, values)), how, -1.0)
        return lambda x: later(earlier(x))

    clipped = [clip(np.array(e.rewards), recipe.get("reward_clip")) for e in chosen]
    reward = normaliser(np.concatenate(clipped), recipe.get("reward_normalize"))
    if recipe.get("reward_normalize") == "return_range":
        spread = np.ptp([rewards.sum() for rewards in clipped])
        if not spread:
            return []
        reward = lambda r: r / spread  # noqa: E731
    states, actions = (
        [o["state"] for e in chosen for o in e.observations],
        [a for e in chosen for a in e.actions],
    )
    state = normaliser(states, recipe.get("observation_normalize"))
    state = then_by_column(state, states, "observations/state", "observations")
    action = then_by_column(normaliser(actions, recipe.get("action_normalize"), -1.0), actions, "actions")
    cost = then_by_column(lambda x: x, [cost for e in chosen for cost in e.costs], "costs")

    def observation(o):
        return o and o | {"state": state(o["state"])}

    return [
        Episode(
            observations=list(map(observation, e.observations)),
            actions=[
                clip(action(a), recipe.get("action_clip")) if a.dtype.kind == "f" else a for a in e.actions
            ],
            rewards=list(reward(rewards) * recipe.get("reward_scale", 1) + recipe.get("reward_shift", 0)),
            terminals=e.terminals,
            costs=list(map(cost, e.costs)),
            final=observation(e.final),
            truncated=e.truncated,
            labels=e.labels,
        )
        for e, rewards in zip(chosen, clipped, strict=True)
    ]


def summary(values):
    """The statistics of each dimension, over the first axis."""
    values = np.array(values, np.float64)
    moments = {name: getattr(np, name)(values, axis=0) for name in ("mean", "std", "min", "max")}
    return moments | {"q01": np.quantile(values, 0.01, axis=0), "q99": np.quantile(values, 0.99, axis=0)}


def assert_close(found, expected, where="batch"):
    if isinstance(expected, dict):
        assert found.keys() >= expected.keys(), where
        for key in expected:
            assert_close(found[key], expected[key], f"{where}/{key}")
    elif expected.dtype.kind == "U":
        assert found.tolist() == expected.tolist(), where
    else:
        assert found.shape == expected.shape, where
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=where)


def assert_same(found, expected):
    """Batches, or nested arrays: dtypes too."""
    found, expected = (value.as_dict() if hasattr(value, "as_dict") else value for value in (found, expected))
    if isinstance(expected, dict | tuple):
        assert type(found) is type(expected) and len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key])
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
