"""Transitions and windows, one at a time."""

import numpy as np

from .episodes import map_dict, stack, zeros_like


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


def return_to_go(episode, step, return_gamma=1.0, return_until="end", failure_reward=None):
    rewards = []
    for reward, terminal in zip(episode.rewards[step:], episode.terminals[step:], strict=True):
        rewards.append(reward)
        if terminal and return_until == "terminal":
            break
    # The tolerance stands for float32, in which the server compares them.
    if failure_reward is not None and np.isclose(rewards[-1], failure_reward, rtol=1e-6, atol=1e-6):
        return failure_reward / (1 - return_gamma)
    return sum(return_gamma**i * reward for i, reward in enumerate(rewards))


def arrived_with(episode, step):
    return episode.rewards[step - 1] if step else 0.0


def transition(
    episode, t, n_steps=1, gamma=0.99, reward_timing="action", n_frames=1, frame_padding="zero", **returns
):
    k = 1
    while k < n_steps and not episode.terminals[t + k - 1] and t + k < episode.n_transitions:
        k += 1
    total = sum(gamma**i * episode.rewards[t + i] for i in range(k))
    terminal, has_action = episode.terminals[t + k - 1], t + k < len(episode)
    return {
        "observations": observation_at(episode, t, n_frames, frame_padding),
        "next_observations": observation_at(episode, t + k, n_frames, frame_padding),
        "actions": episode.actions[t],
        "next_actions": episode.actions[t + k] if has_action else zeros_like(episode.actions[0]),
        "rewards": [total if reward_timing == "action" else arrived_with(episode, t)],
        "next_rewards": [total],
        "terminals": [terminal],
        "intervals": [k],
        "timeouts": [episode.truncated and t + k == episode.n_transitions],
        "discounts": [gamma**k * (not terminal)],
        "next_action_masks": [has_action],
        "returns_to_go": [return_to_go(episode, t, **returns)],
        "timesteps": t + episode.first_timestep,
        "costs": episode.costs[t],
        **{name: values[t] for name, values in episode.labels.items()},
    }


def window_row(episode, t, reward_timing="action", n_frames=1, frame_padding="zero", **returns):
    is_last = t == len(episode) - 1
    return {
        "observations": observation_at(episode, t, n_frames, frame_padding),
        "next_observations": observation_at(episode, t + 1, n_frames, frame_padding),
        "actions": episode.actions[t],
        "next_actions": zeros_like(episode.actions[0]) if is_last else episode.actions[t + 1],
        "rewards": [episode.rewards[t] if reward_timing == "action" else arrived_with(episode, t)],
        "terminals": [episode.terminals[t]],
        "timeouts": [episode.truncated and is_last],
        "returns_to_go": [return_to_go(episode, t, **returns)],
        "timesteps": t + episode.first_timestep,
        "costs": episode.costs[t],
        **{name: values[t] for name, values in episode.labels.items()},
    }


def window(episode, start, length, padding="zero", **options):
    places = []
    for place in range(start, start + length):
        t = min(max(place, 0), len(episode) - 1)
        row = window_row(episode, t, **options)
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


def rows_across(episode, is_open=False, reward_timing="action", n_frames=1, frame_padding="zero", **returns):
    """An episode's part of the rows that `cross_episodes` runs through. A buffer may have it still open."""
    rows = [
        window_row(episode, t, reward_timing, n_frames, frame_padding, **returns) for t in range(len(episode))
    ]
    if episode.n_transitions == len(episode) and not is_open:
        final = zeros_like(rows[0])
        final["observations"] = observation_at(episode, len(episode), n_frames, frame_padding)
        final["timesteps"] = len(episode) + episode.first_timestep
        if reward_timing == "arrival":
            final["rewards"] = [episode.rewards[-1]]
        rows.append(final)
    for t, row in enumerate(rows):
        row["is_first"], row["is_last"] = t == 0, t == len(rows) - 1 and not is_open
        row["is_terminal"], row["masks"] = t > 0 and episode.terminals[t - 1], 1.0
    return rows


def windows_across(episodes, length, stride=1, **options):
    rows = [(number, row) for number, e in enumerate(episodes) for row in rows_across(e, **options)]
    return [
        stack([row for _, row in rows[start : start + length]]) | {"episode_ids": rows[start][0]}
        for start in range(0, len(rows) - length + 1, stride)
    ]
