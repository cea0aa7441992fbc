"""Views and statistics."""

from dataclasses import replace

import numpy as np


def rewards_from(episode, source):
    name, place = source if isinstance(source, list) else (source, ())
    columns = {"costs": episode.costs, "observations/state": [o["state"] for o in episode.observations]}
    return [float(np.asarray(row)[place]) for row in (columns | episode.labels)[name]]


def endings(episode):
    terminated, truncated = episode.terminals[-1], episode.truncated
    return {"terminated": terminated, "truncated": truncated, "unfinished": not (terminated or truncated)}


def viewed(episodes, recipe):
    """All of a recipe but its random choices, `split` and `subsample`."""
    if "rewards_from" in recipe:
        episodes = [replace(e, rewards=rewards_from(e, recipe["rewards_from"])) for e in episodes]
    if not recipe.get("unfinished", True):
        episodes = [e for e in episodes if e.terminals[-1] or e.truncated]
    for name, wanted in recipe.get("where", {}).items():
        wanted = wanted if isinstance(wanted, list) else [wanted]
        episodes = [e for e in episodes if any(value in wanted for value in e.labels[name])]
    if max(recipe.get("episodes", [0]) + recipe.get("exclude", [])) >= len(episodes):
        return []
    numbers = set(recipe.get("episodes", range(len(episodes)))) - set(recipe.get("exclude", []))
    chosen = [episodes[number] for number in sorted(numbers)]
    if "ending" in recipe:
        chosen = [e for e in chosen if endings(e)[recipe["ending"]]]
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
        if isinstance(how, dict):
            return lambda x: (x + np.array(how["shift"])) * how["scale"]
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
    how = recipe.get("observation_normalize")
    state = normaliser(states, how["state"] if isinstance(how, dict) else how)
    state = then_by_column(state, states, "observations/state", "observations")
    action = then_by_column(normaliser(actions, recipe.get("action_normalize"), -1.0), actions, "actions")
    cost = then_by_column(lambda x: x, [cost for e in chosen for cost in e.costs], "costs")

    def observation(o):
        return o and o | {"state": state(o["state"])}

    return [
        replace(
            e,
            observations=list(map(observation, e.observations)),
            actions=[
                clip(action(a), recipe.get("action_clip")) if a.dtype.kind == "f" else a for a in e.actions
            ],
            rewards=list(reward(rewards) * recipe.get("reward_scale", 1) + recipe.get("reward_shift", 0)),
            costs=list(map(cost, e.costs)),
            final=observation(e.final),
        )
        for e, rewards in zip(chosen, clipped, strict=True)
    ]


def summary(values):
    """The statistics of each dimension, over the first axis."""
    values = np.array(values, np.float64)
    moments = {name: getattr(np, name)(values, axis=0) for name in ("mean", "std", "min", "max")}
    return moments | {"q01": np.quantile(values, 0.01, axis=0), "q99": np.quantile(values, 0.99, axis=0)}
