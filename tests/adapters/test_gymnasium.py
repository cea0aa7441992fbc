"""`Record` on real Gymnasium environments, beside the same environments stepped one by one.

Gymnasium 1.0, which d3rlpy pins, has only the next-step mode. CI also runs this file with the newest release.
"""

import itertools
from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

import replayserve
from replayserve._arrays.nesting import flatten
from replayserve.adapters.gymnasium import Record

pytestmark = pytest.mark.filterwarnings("error::replayserve.BufferWarning")

HAS_MODES = hasattr(gymnasium.vector, "AutoresetMode")
MODES = ["NextStep", "SameStep", "Disabled"] if HAS_MODES else ["NextStep"]
FIELDS = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts", "timesteps"]
N_ENVS = 3


class Corridor(gymnasium.Env):
    """Nested spaces, few states and sparse rewards, so that many of its steps look like reset rows."""

    observation_space = spaces.Dict(
        cell=spaces.Discrete(3), views=spaces.Tuple([spaces.Box(0, 3, (2,)), spaces.MultiBinary(2)])
    )
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))])

    def __init__(self, reuses=False):
        self.reuses, self.view = reuses, np.zeros(2)  # float64, although its space is float32

    def observe(self):
        self.view = self.view if self.reuses else np.zeros(2)
        self.view[:] = self.cell / 3
        return {"cell": self.cell, "views": (self.view, np.int8([1, self.cell == 1]))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(3))
        return self.observe(), {}

    def step(self, action):
        self.cell = (self.cell + int(action[0])) % 3
        paid, terminated, truncated = map(bool, self.np_random.random(3) < 0.15)
        return self.observe(), float(paid), terminated, truncated, {}


def cart_pole():
    env = gymnasium.make("CartPole-v1", max_episode_steps=13)
    env.unwrapped.theta_threshold_radians = 0.08  # so that some episodes end before the time limit
    return env


# Importing TorchRL makes "spawn" the default, and a spawned worker cannot import this module.
ForkedVectorEnv = partial(AsyncVectorEnv, context="fork")
both_kinds = pytest.mark.parametrize("kind", [SyncVectorEnv, ForkedVectorEnv], ids=["sync", "async"])


def vector(kind, make, mode="NextStep", **options):
    return kind([make] * N_ENVS, **options, **({"autoreset_mode": mode} if HAS_MODES else {}))


def leaves(value):
    found = {}
    flatten("", value, found, [])
    return np.concatenate([np.float32(found[key]).ravel() for key in sorted(found)]).tolist()


def member(value, index):
    if isinstance(value, dict):
        return {key: member(each, index) for key, each in value.items()}
    return tuple(member(each, index) for each in value) if isinstance(value, tuple) else value[index]


class Alone:
    """One environment without any autoreset, and the transitions that it has made."""

    def __init__(self, make, seed):
        self.env, self.steps, self.timestep, self.is_over = make(), [], 0, False
        self.reset(seed)

    def reset(self, seed=None):
        if self.timestep and not self.is_over:
            self.steps[-1][5] = [1]
        self.observation, self.timestep, self.is_over = leaves(self.env.reset(seed=seed)[0]), 0, False

    def step(self, action):
        after, reward, terminal, timeout, _ = self.env.step(action)
        step = self.observation, action, reward, after, terminal, timeout, self.timestep
        self.steps.append([leaves(each) for each in step])
        self.observation, self.timestep, self.is_over = leaves(after), self.timestep + 1, terminal or timeout


def stored(buffer):
    """Its steps in the order of their ids, like those of `Alone`."""
    batch = buffer.take(buffer.ids(), fields=FIELDS)
    return [[leaves(member(batch[field], row)) for field in FIELDS] for row in range(len(batch.rewards))]


def drive(env, make, mode, count=55, resets=(20, 21, 40, 41, 47)):
    """Step `env` beside lone environments, reset by hand too, and return the lone ones' steps in order."""
    alone, steps = [Alone(make, 5 + index) for index in range(N_ENVS)], []
    env.reset(seed=5)
    env.action_space.seed(0)
    for number in range(count):
        mask = np.array([each.is_over and mode == "Disabled" for each in alone])
        if number in resets:
            mask |= np.arange(N_ENVS) != number % N_ENVS if HAS_MODES and number > 30 else True
        if mask.any():
            env.reset(options=None if mask.all() else {"reset_mask": mask})
            for each in itertools.compress(alone, mask):
                each.reset()
        actions = env.action_space.sample()
        env.step(actions)
        for index, each in enumerate(alone):
            if each.is_over:
                each.reset()
                continue
            each.step(member(actions, index))
            steps.append(each.steps[-1])
            if each.is_over and mode == "SameStep":
                each.reset()
    return steps


@pytest.mark.parametrize("autoreset", [None, "next_step"])
@pytest.mark.parametrize("make", [cart_pole, Corridor])
@both_kinds
@pytest.mark.parametrize("mode", MODES)
def test_a_vector_gives_the_steps_of_its_environments_one_by_one(client, name, mode, kind, make, autoreset):
    buffer = client.create_buffer(name, 600, n_streams=N_ENVS, autoreset=autoreset)
    with Record(vector(kind, make, mode, copy=False), buffer) as env:
        assert isinstance(env, VectorWrapper)
        expected = drive(env, make, mode)
    assert stored(buffer) == expected and not buffer.info.warnings
    assert env.closed and all(sum(step[flag] == [1] for step in expected) for flag in (4, 5))
    assert buffer.info.discrete_action == (make is cart_pole)


@both_kinds
def test_each_environment_of_a_vector_may_record_itself(client, name, kind):
    buffer, make = client.create_buffer(name, 600, n_streams=N_ENVS), partial(Corridor, reuses=True)
    env = kind([lambda stream=stream: Record(make(), buffer, stream=stream) for stream in range(N_ENVS)])
    expected = drive(env, make, "NextStep")
    env.close()
    assert sorted(stored(buffer)) == sorted(expected)


@pytest.mark.parametrize("wraps", [False, True])
def test_a_single_environment_with_or_without_the_autoreset_wrapper(client, name, wraps):
    buffer, alone = client.create_buffer(name, 600), Alone(Corridor, 1)
    inner = gymnasium.wrappers.Autoreset(Corridor(reuses=True)) if wraps else Corridor(reuses=True)
    env = Record(gymnasium.wrappers.RecordEpisodeStatistics(inner), buffer, flush_seconds=60)
    assert isinstance(env, gymnasium.Wrapper)
    env.reset(seed=1)
    push = np.zeros(2, np.float32)
    for number in range(80):
        if number % 7 == 3 or (alone.is_over and not wraps):
            env.reset(), alone.reset()
        push[:] = number / 80
        observation = env.step((number % 2, push))[0]
        alone.reset() if alone.is_over else alone.step((number % 2, push))
        assert leaves(observation) == alone.observation
    assert len(buffer) == 0
    env.flush()
    assert stored(buffer) == alone.steps


def test_a_native_vector_gives_true_steps_and_a_plain_loop_needs_the_setting(client, name):
    recorded, plain, dropping = (
        client.create_buffer(f"{name}-{n}", 999, n_streams=4, autoreset="next_step" if n == 2 else None)
        for n in range(3)
    )
    with Record(gymnasium.make_vec("CartPole-v1", 4), recorded) as env:
        before, _ = env.reset(seed=0)
        with pytest.warns(replayserve.BufferWarning, match="autoreset_rows"):
            for _ in range(40):
                after, rewards, terminals, timeouts, _ = env.step(actions := np.ones(4, np.int64))
                for buffer in (plain, dropping):
                    buffer.add(
                        before,
                        actions,
                        rewards,
                        terminals=terminals,
                        timeouts=timeouts,
                        next_observations=after,
                    )
                before = after.copy()
    assert stored(recorded) == stored(dropping)
    assert [step[:6] for step in stored(plain) if step[2] == [1]] == [step[:6] for step in stored(recorded)]
    assert len(recorded) < len(plain) == 160


def test_a_worker_that_forgets_a_reset_by_hand_adds_no_false_step(client, name):
    buffer = client.create_buffer(name, 99, n_streams=N_ENVS)
    make = partial(gymnasium.make, "CartPole-v1", max_episode_steps=2)
    with Record(vector(ForkedVectorEnv, make, shared_memory=False), buffer) as env:
        paid = 0
        for _ in range(3):
            env.reset(seed=0)
            ends = [False]
            while not any(ends):
                _, rewards, _, ends, _ = env.step(np.ones(N_ENVS, np.int64))
                paid += rewards.sum()
    assert [step[2] for step in stored(buffer)] == [[1]] * 18 and paid == 18


def test_actors_share_a_buffer_and_may_differ_in_mode(client, name):
    buffer = client.create_buffer(name, 1200, n_streams=2 * N_ENVS)
    modes = MODES[0], MODES[-1]
    envs = [vector(SyncVectorEnv, cart_pole, mode) for mode in modes]
    expected = []
    for first, mode, env in zip((0, N_ENVS), modes, envs, strict=True):
        with Record(env, client.buffer(name), stream=first) as recording:
            expected += drive(recording, cart_pole, mode)
    assert stored(buffer) == expected and len(buffer.unfinished()) > N_ENVS


def test_steps_are_fitted_to_offline_data(client, name):
    rows = np.zeros((2, 4))
    buffer = client.create_buffer(name, 99)
    extras = {"task": "balance", "cost": [1.0, 1.0]}
    buffer.add(rows, [0, 1], [0, 0], terminals=[0, 1], next_observations=rows, extras=extras)
    with Record(cart_pole(), buffer) as env:
        observation, _ = env.reset(seed=0)
        env.step(1)
    batch = buffer.take([2], fields=["observations", "task", "cost"])
    assert leaves(batch.observations) == leaves(observation)
    assert (batch.task.tolist(), batch.cost.ravel().tolist()) == ([""], [0])


def test_text_and_several_rewards_become_columns_also_for_a_second_actor(client, name):
    class Told(gymnasium.Env):
        observation_space = spaces.Dict(mission=spaces.Text(9), state=spaces.Discrete(2))
        action_space = spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            return {"mission": "north", "state": 0}, {}

        def step(self, action):
            return {"mission": "north", "state": 1}, np.float32([1, 2]), True, False, {}

    buffer = client.create_buffer(name, 9)
    for _ in range(2):
        with Record(Told(), buffer) as env:
            env.reset()
            env.step([1])
    batch = buffer.take([0, 1], fields=["mission", "rewards", "reward_parts"])
    assert batch.mission.tolist() == ["north"] * 2 and batch.reward_parts.tolist() == [[1, 2]] * 2
    assert not buffer.info.discrete_action


class SameStep(gymnasium.Wrapper):
    """Resets at once, as the environments of a vector do in same-step mode."""

    def __init__(self, env, keep):
        super().__init__(env)
        self.keep = keep

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info, observation = {"final_obs": self.keep(observation)}, self.env.reset()[0]
        return observation, reward, terminated, truncated, info


class Counter(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(1)

    def __init__(self):
        self.state = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return self.state, {}

    def step(self, action):
        self.state += 1
        return self.state, 1.0, True, False, {}


def test_final_observations_that_are_lost_are_named(client, name):
    buffer = client.create_buffer(name, 99)

    def record(keep):
        with Record(SameStep(Counter(), keep), buffer, autoreset="same_step") as env:
            env.reset()
            for _ in range(10):
                env.step(0)

    record(deepcopy)
    assert [step[3] for step in stored(buffer)] == [[1]] * 10
    with pytest.warns(replayserve.BufferWarning, match="reuse their arrays") as shown:
        record(lambda observation: observation)
    assert [each.filename for each in shown] == [__file__]
    with pytest.raises(replayserve.InvalidRequest, match="not in infos"):
        record(lambda observation: None)
    with pytest.raises(replayserve.InvalidRequest, match="only one of them"):
        record(lambda observation: np.zeros(2))


@pytest.mark.parametrize(
    ("n_streams", "options", "cause"),
    [
        (1, {}, "0 to 2, and buffer .* has 0 to 0.*n_streams"),
        (4, {"stream": 2}, "2 to 4, and buffer .* has 0 to 3"),
        (4, {"stream": -1}, "-1 to 1"),
        (6, {}, "stream=, so that each actor"),
        (3, {"autoreset": "never"}, "one of .*same_step"),
    ],
)
def test_bad_arguments_are_refused_and_leave_the_environment_open(client, name, n_streams, options, cause):
    env = vector(SyncVectorEnv, cart_pole)
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        Record(env, client.create_buffer(name, 60, n_streams=n_streams), **options)
    assert not env.closed


def test_other_misuse_is_refused_by_name(client, name, file_f):
    buffer, env = client.create_buffer(f"{name}-buffer", 9), Counter()
    with pytest.raises(replayserve.InvalidRequest, match="not str"):
        Record("CartPole-v1", buffer)
    with pytest.raises(replayserve.InvalidRequest, match="is a dataset"):
        Record(env, file_f)
    with pytest.raises(gymnasium.error.ResetNeeded):
        Record(env, buffer).step(0)
    env.observation_space = spaces.Dict(seen=spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(replayserve.InvalidRequest, match="observations/seen is a Sequence"):
        Record(env, buffer)
    env.observation_space = spaces.Dict(seen=spaces.Discrete(2))
    with pytest.raises(replayserve.InvalidRequest, match="has observations/seen, but the value"):
        Record(env, buffer).reset()


def test_close_raises_why_steps_were_not_stored_and_closes_the_environment(client, name):
    env = Record(
        vector(SyncVectorEnv, cart_pole), client.create_buffer(name, 9, n_streams=3), flush_seconds=9
    )
    env.reset()
    env.step([0, 0, 0])
    client.buffer(name).delete()
    with pytest.raises(replayserve.NotFound):
        env.close()
    assert env.closed
