"""Hindsight replay against Stable-Baselines3's own, with the same steps in both."""

from collections import Counter

import numpy as np
import pytest
import torch

import replayserve

sb3 = pytest.importorskip("stable_baselines3")

import gymnasium  # noqa: E402
from gymnasium import spaces  # noqa: E402
from stable_baselines3.common.envs import BitFlippingEnv  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize  # noqa: E402

from replayserve.adapters.sb3 import HerReplayBuffer  # noqa: E402

LINE = spaces.Box(-1000, 1000, (1,))
SPACE = spaces.Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), LINE))


class Judge(gymnasium.Env):
    """Its rewards depend on every argument of `compute_reward`."""

    observation_space, action_space = SPACE, LINE

    def compute_reward(self, achieved_goal, desired_goal, infos):
        bonuses = [info["bonus"].sum() if info else 0 for info in infos]
        return (achieved_goal - 2 * desired_goal)[:, 0] + bonuses


def fill(*targets):
    """Two environments, each with a terminal, a time limit, and an episode that goes on."""

    def observation(places):
        return {"observation": places, "achieved_goal": places + 50, "desired_goal": np.full((2, 1), -1)}

    places = np.float32([[0], [100]])
    for step in range(9):
        done = np.array([step in (2, 6), step in (0, 4)])
        infos = [{"TimeLimit.truncated": step > 3, "bonus": np.float32([step, 0.5])} for _ in range(2)]
        for target in targets:
            target.add(observation(places), observation(places + 1), -places, places[:, 0] / 4, done, infos)
        places = places + 1 + 10 * done[:, None]


def table(samples):
    """All that a row holds, as a row of numbers."""
    members = [side[key] for side in (samples.observations, samples.next_observations) for key in SPACE]
    members += [samples.actions, samples.rewards, samples.dones]
    assert all(member.dtype == torch.float32 for member in members)
    return [tuple(row) for row in torch.cat(members, dim=1).tolist()]


@pytest.mark.parametrize(
    ("options", "is_normalized"),
    [
        ({}, False),
        ({"goal_selection_strategy": "final", "n_sampled_goal": 2}, True),
        ({"goal_selection_strategy": sb3.her.GoalSelectionStrategy.EPISODE, "copy_info_dict": True}, False),
    ],
)
def test_rows_and_their_frequencies_are_sb3s(client, name, options, is_normalized):
    env = DummyVecEnv([Judge] * 2)
    if is_normalized:
        env = VecNormalize(env, clip_obs=1e6, clip_reward=1e6)
        env.obs_rms["desired_goal"].mean[:], env.ret_rms.var = 3, np.array(16.0)
    arguments = 100, SPACE, LINE, env, "cpu", 2
    ours = HerReplayBuffer(*arguments, client=client, name=name, seed=0, **options)
    theirs = sb3.HerReplayBuffer(*arguments, **options)
    fill(ours, theirs)
    assert ours.size() == theirs.size() == 9
    np.random.seed(0)
    found, expected = (table(each.sample(6001, env if is_normalized else None)) for each in (ours, theirs))
    real = 6001 - int(theirs.her_ratio * 6001)
    for part in (slice(real), slice(real, None)):
        counts, their_counts = Counter(found[part]), Counter(expected[part])
        assert counts.keys() == their_counts.keys()
        assert all(
            abs(n - their_counts[row]) < 4 * (n + their_counts[row]) ** 0.5 for row, n in counts.items()
        )
    assert len(set(found[:real])) == 12  # the steps of the episodes that have ended


def test_dqn_trains_and_resumes(server, client, name, tmp_path):
    def new_env():
        return BitFlippingEnv(4, max_steps=4)

    model = sb3.DQN(
        "MultiInputPolicy",
        new_env(),
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"url": server.url, "name": name, "copy_info_dict": True},
        buffer_size=1000,
        learning_starts=8,
        train_freq=1,
        batch_size=16,
        policy_kwargs={"net_arch": [8]},
        seed=0,
    )
    model.learn(21)
    while not client.buffer(name).info.waiting:
        model.learn(1, reset_num_timesteps=False)
    samples = model.replay_buffer.sample(500)
    is_reached = (samples.next_observations["achieved_goal"] == samples.observations["desired_goal"]).all(
        dim=1
    )
    assert torch.equal(samples.rewards[:, 0], is_reached.float() - 1) and is_reached[100:].sum() > 100

    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    resumed = sb3.DQN.load(tmp_path / "model", new_env())
    resumed.load_replay_buffer(tmp_path / "buffer.pkl")
    assert resumed.replay_buffer.env is resumed.env
    resumed.learn(10, reset_num_timesteps=False)
    info = client.buffer(name).info
    assert info.total_added == model.num_timesteps + 10 and info.waiting < 4
    assert info.total_sampled == 500 + 16 * (info.total_added - 8)


def test_mistakes_are_named(client):
    def her(space=SPACE, **options):
        return HerReplayBuffer(100, space, LINE, DummyVecEnv([Judge]), client=client, **options)

    step = dict.fromkeys(SPACE, np.zeros((1, 1)))
    for call, cause in [
        (lambda: her(LINE), "achieved_goal and desired_goal"),
        (lambda: her(goal_selection_strategy="random"), "future, final, episode"),
        (lambda: her(n_sampled_goal=-1), "n_sampled_goal is -1"),
        (lambda: her(n_steps=3), "no n_steps"),
        (
            lambda: her(copy_info_dict=True).add(step, step, [0], [0], [False], [{"a": object()}]),
            "has a object",
        ),
        (lambda: her(copy_info_dict=True).add(step, step, [0], [0], [False], {}), "a list of infos"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            call()
    buffer = her()
    buffer.add(step, step, [0], [0], [False], [{}])
    with pytest.raises(replayserve.InvalidRequest, match="learning_starts"):
        buffer.sample(4)
