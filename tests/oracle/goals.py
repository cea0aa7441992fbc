"""Which steps a rule for goals may draw, how likely each is, and what is read there.

A step is a pair: the position of its episode in a list of episodes, and its own position in that episode.
"""

from collections import Counter

import numpy as np

from .batches import transition
from .comparing import assert_close, is_close
from .episodes import map_dict


def all_transitions(episodes):
    return [(number, t) for number, episode in enumerate(episodes) for t in range(episode.n_transitions)]


def goal_chances(episodes, step, rule, toward_offset=np.inf):
    """The probability of each goal of `step`. `toward_offset` is that of the goal which `toward` names."""
    number, t = step
    last = episodes[number].n_transitions - 1
    if "ahead" in rule:
        ahead = min(rule["ahead"], toward_offset) if toward_offset >= 0 else rule["ahead"]
        return {(number, min(t + int(ahead), last)): 1.0}
    chances = Counter()

    def spread(share, steps):
        for goal in steps:
            chances[goal] += share / len(steps)

    spread(rule.get("current", 0), [step])
    spread(rule.get("final", 0), [(number, last)])
    spread(rule.get("episode", 0), [(number, g) for g in range(last + 1)])
    spread(rule.get("random", 0), all_transitions(episodes))
    nearest, left = min(t + rule.get("min_offset", 1), last), rule.get("future", 0)
    if "discount" in rule:
        for g in range(nearest, last):
            spread(left * (1 - rule["discount"]), [(number, g)])
            left *= rule["discount"]
        spread(left, [(number, last)])
    else:
        spread(left, [(number, g) for g in range(nearest, last + 1)])
    return {goal: chance for goal, chance in chances.items() if chance}


def assert_goals(batch, episodes, steps, goals, n_frames=1, frame_padding="zero"):
    """Each row of `batch`, whose own steps are `steps`, has goals that their rules allow."""
    rows = {
        (number, t): transition(episodes[number], t, n_frames=n_frames, frame_padding=frame_padding)
        for number, t in all_transitions(episodes)
    }

    def read(goal, source):
        value = rows[goal]
        for key in source.split("/"):
            value = value[key]
        return map_dict(np.asarray, value)

    for name, rule in goals.items():
        offsets, source = batch[f"{name}_offsets"], rule.get("source", "observations")
        assert (offsets.dtype, offsets.shape) == (np.float32, (len(steps), 1)), name
        for row, (number, t) in enumerate(steps):
            toward_offset = batch[f"{rule['toward']}_offsets"][row, 0] if "toward" in rule else np.inf
            allowed = goal_chances(episodes, (number, t), rule, toward_offset)
            found, offset = (
                map_dict(lambda array, row=row: np.asarray(array[row]), batch[name]),
                offsets[row, 0],
            )
            where = f"{name} of step {t} in episode {number}, at the offset {offset}"
            if offset == np.inf:
                assert any(is_close(found, read(g, source)) for g in allowed if g[0] != number), where
            else:
                assert (number, t + offset) in allowed, where
                assert_close(found, read((number, t + int(offset)), source), where)


def surprise(drawn, chances_of):
    """How many standard deviations Pearson's chi-square lies above its mean: near 0 under the right rule.

    `drawn` has pairs of a condition and an outcome, and `chances_of(condition)` the outcomes' probabilities.
    """
    outcomes = {}
    for (condition, outcome), count in Counter(drawn).items():
        outcomes.setdefault(condition, Counter())[outcome] = count
    statistic = freedom = 0
    for condition, counts in outcomes.items():
        chances, total = chances_of(condition), sum(counts.values())
        if not counts.keys() <= chances.keys():
            return np.inf
        statistic += sum((counts[key] - total * p) ** 2 / (total * p) for key, p in chances.items())
        freedom += len(chances) - 1
    # The cube root of a chi-square is nearly normal, even with few degrees of freedom (Wilson and Hilferty).
    freedom = max(freedom, 1)
    variance = 2 / (9 * freedom)
    return (np.cbrt(statistic / freedom) - 1 + variance) / np.sqrt(variance)
