"""Writes the files under files/ with the libraries themselves: `python write_files.py LIBRARY`.

Each library needs an environment of its own; docs/libraries.md lists the releases. Ray asks addresses beyond
this machine when it starts, so run `rllib` in a network namespace that has only loopback, with the settings
that tests/scaling uses. Set HF_HUB_OFFLINE=1 for `imitation`. DreamerV3 saves memory that it never
filled, which MALLOC_PERTURB_=165 keeps free of other data.
"""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import walks

FILES = Path(__file__).with_name("files").resolve()


def dreamer_v3(folder):
    # The package's own __init__ imports JAX, which the replay does not need.
    sys.path.append(find_spec("dreamerv3").submodule_search_locations[0])
    import embodied

    observed = {"vector": embodied.Space(np.float32, (2,))}
    acted = {"action": embodied.Space(np.int32, (), 0, 3), "reset": embodied.Space(bool)}

    class Walk(embodied.Env):
        obs_space, act_space = observed, acted

        def __init__(self, first):
            self.episode, self.at = first - 1, 0

        def step(self, action):
            self.episode, self.at = (self.episode + 1, 0) if action["reset"] else (self.episode, self.at + 1)
            is_last = self.at == walks.length(self.episode)
            return {
                "vector": walks.observation(self.episode, self.at),
                "reward": walks.reward(self.episode, self.at - 1) if self.at else 0.0,
                "is_first": self.at == 0,
                "is_last": is_last,
                "is_terminal": is_last and walks.terminates(self.episode),
            }

    def policy(obs, state):
        return {"action": np.int32([walks.action(*seen) for seen in obs["vector"]])}, state

    replay = embodied.replay.Uniform(2, 100, folder / "replay", chunks=8)
    driver = embodied.Driver(embodied.BatchEnv([Walk(0), Walk(4)], parallel=False))
    driver.on_step(replay.add)
    for steps in (2 * 11, 2 * 8):
        driver(policy, steps=steps)
        replay.save(wait=True)


def _imitation_trajectories():
    from imitation.data.types import TrajectoryWithRew

    return [
        TrajectoryWithRew(
            obs=np.stack([walks.observation(e, t) for t in range(walks.length(e) + 1)]),
            acts=np.array([walks.action(e, t) for t in range(walks.length(e))]),
            rews=np.array([walks.reward(e, t) for t in range(walks.length(e))]),
            infos=np.array([{"at": t} for t in range(walks.length(e))]),
            terminal=walks.terminates(e),
        )
        for e in range(4)
    ]


def imitation(folder):
    from imitation.data import huggingface_utils, serialize

    serialize.save(folder / "saved", _imitation_trajectories())
    dataset = huggingface_utils.trajectories_to_dataset(_imitation_trajectories())
    for shard in range(2):  # This is how push_to_hub lays a dataset out.
        path = folder / f"hub/data/train-{shard:05}-of-00002.parquet"
        dataset.shard(2, shard, contiguous=True).to_parquet(path)


def imitation_npz(folder):
    from imitation.data import types

    types.save(folder / "rollouts.npz", _imitation_trajectories())


def rllib(folder):
    import gymnasium
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.multi_agent_env import make_multi_agent
    from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

    upcoming = [0]

    class Walk(gymnasium.Env):
        """RLlib's policy chooses the actions, so each reward is raised by 100 times its action."""

        observation_space = gymnasium.spaces.Box(0, 100, (2,))
        action_space = gymnasium.spaces.Discrete(3)

        def __init__(self, config=None):
            self.episode = self.at = 0

        def reset(self, *, seed=None, options=None):
            self.episode, self.at = upcoming[0], 0
            upcoming[0] += 1
            return walks.observation(self.episode, 0), {}

        def step(self, action):
            reward = walks.reward(self.episode, self.at) + 100 * int(action)
            self.at += 1
            ended, terminates = self.at == walks.length(self.episode), walks.terminates(self.episode)
            seen = walks.observation(self.episode, self.at)
            return seen, reward, ended and terminates, ended and not terminates, {}

    def config(env=Walk, environments=2):
        base = PPOConfig().environment(env, disable_env_checking=True).debugging(seed=0)
        base.offline_data(output_write_episodes=False)
        return base.env_runners(
            num_env_runners=0, num_envs_per_env_runner=environments, rollout_fragment_length=5
        ).training(train_batch_size=5 * environments, minibatch_size=5)

    def sample(runner):
        for _ in range(3):
            runner.sample()

    def old_stack(name, base, **output):
        upcoming[0] = 0
        base = base.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        sample(base.offline_data(output=str(folder / name), **output).build_algo().env_runner)

    def new_stack(name, batch_mode="truncate_episodes", **output):
        upcoming[0] = 0
        base = config().env_runners(batch_mode=batch_mode).offline_data(output=str(folder / name), **output)
        sample(OfflineSingleAgentEnvRunner(config=base))

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    old_stack("packed", config(), output_max_file_size=1)
    old_stack("plain", config(), output_compress_columns=[])
    two_policies = config(make_multi_agent(Walk), 1).environment(env_config={"num_agents": 2})
    two_policies.multi_agent(policies={"p0", "p1"}, policy_mapping_fn=lambda agent, *_, **__: f"p{agent}")
    old_stack("agents", two_policies)
    few_files = {"output_write_method_kwargs": {"min_rows_per_file": 100}}
    new_stack("columns", output_max_rows_per_file=10, **few_files)
    new_stack("repeated", output_compress_columns=[], **few_files)
    new_stack("episodes", "complete_episodes", output_write_episodes=True, **few_files)


if __name__ == "__main__":
    target = FILES / sys.argv[1]
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    {write.__name__: write for write in (dreamer_v3, imitation, imitation_npz, rllib)}[sys.argv[1]](target)
