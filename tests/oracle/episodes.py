"""Episodes as lists of steps, and random datasets of them."""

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
def datasets(draw, for_buffers=False):
    """Parts, each a list of episodes with the reader options to store them with.

    Episodes for buffers have final observations, and no terminals before their last steps.
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    image, discrete = draw(st.sampled_from(IMAGE_SHAPES)), draw(st.booleans())
    floats = draw(st.sampled_from([np.float32, np.float64]))

    def observation():
        state, count = rng.normal(3, 2, 3).astype(floats), rng.integers(9, size=1, dtype=np.int16)
        return {"state": state, "pixels": rng.integers(1, 256, image, np.uint8), "count": count}

    parts = []
    for _ in range(draw(st.integers(1, 2))):
        has_final, inner_terminals = draw(st.booleans()), draw(st.integers(0, 3)) == 0
        if for_buffers:
            has_final, inner_terminals = True, False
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
