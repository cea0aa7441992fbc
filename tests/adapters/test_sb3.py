"""The adapter against Stable-Baselines3's own buffers."""

import gc
import warnings

import numpy as np
import pytest
import torch

import replayserve

sb3 = pytest.importorskip("stable_baselines3")

import gymnasium  # noqa: E402
from gymnasium import spaces  # noqa: E402
from stable_baselines3.common import buffers  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.vec_env import VecNormalize  # noqa: E402

from replayserve.adapters.sb3 import ReplayBuffer  # noqa: E402

BOX = spaces.Box(-1, 1, (3,))
IMAGE = spaces.Box(0, 255, (1, 5, 5), np.uint8)


def fill(observation_space, action_space, *targets):
    """Two environments, whose episodes end by turns at a terminal and at a time limit."""

    def draw(space):
        rows = [space.sample() for _ in range(2)]
        if isinstance(space, spaces.Dict):
            return {key: np.array([row[key] for row in rows]) for key in space}
        return np.array(rows)

    def where(done, fresh, old):
        if isinstance(old, dict):
            return {key: where(done, fresh[key], old[key]) for key in old}
        return np.array([fresh[env] if done[env] else old[env] for env in range(2)])

    observation_space.seed(0), action_space.seed(0)
    observation = draw(observation_space)
    for step in range(12):
        following, action = draw(observation_space), draw(action_space)
        done = np.array([step % 4 == 3, step % 3 == 2])
        infos = [{"TimeLimit.truncated": bool(ended and step >= 6)} for ended in done]
        for target in targets:
            # Copies, because Stable-Baselines3 reshapes a dict's members in place.
            target.add(
                observation.copy(), following.copy(), action, np.float32([step, 100 + step]), done, infos
            )
        observation = where(done, draw(observation_space), following)


def distinct_rows(samples):
    """The tensors by name, without repeats and in the order of their rewards."""
    rows = np.unique(samples.rewards, return_index=True)[1]
    tensors = {}
    for name, value in samples._asdict().items():
        for key, tensor in value.items() if isinstance(value, dict) else [("", value)]:
            tensors[name, key] = None if tensor is None else tensor[rows]
    return tensors


@pytest.mark.parametrize(
    ("kind", "observation_space", "action_space", "options"),
    [
        (buffers.ReplayBuffer, BOX, spaces.Box(-1, 1, (2,), np.float64), {}),
        (
            buffers.ReplayBuffer,
            spaces.Box(-1, 1, (3,), np.float64),
            BOX,
            {"handle_timeout_termination": False},
        ),
        (buffers.ReplayBuffer, spaces.Discrete(9), spaces.Discrete(4), {}),
        (
            buffers.DictReplayBuffer,
            spaces.Dict({"arm/tip": BOX, "eye": IMAGE, "n": spaces.Discrete(3)}),
            BOX,
            {},
        ),
        (buffers.NStepReplayBuffer, BOX, BOX, {"n_steps": 3, "gamma": 0.9}),
    ],
)
def test_samples_equal_sb3s(client, name, kind, observation_space, action_space, options):
    arguments = 100, observation_space, action_space, "cpu", 2
    ours, theirs = ReplayBuffer(*arguments, client=client, name=name, **options), kind(*arguments, **options)
    fill(observation_space, action_space, ours, theirs)
    assert ours.size() == theirs.size() == 12
    found, expected = ours.sample(2000), theirs.sample(2000)
    assert type(found) is type(expected)
    assert len(distinct_rows(found)["rewards", ""]) == 24
    torch.testing.assert_close(distinct_rows(found), distinct_rows(expected))
    ours.reset()
    assert ours.size() == 0


def test_vec_normalize_applies_when_sampling(client, name):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    env.obs_rms.mean[:], env.ret_rms.var = 0.5, np.array(400.0)
    arguments = 100, BOX, BOX, "cpu", 2
    ours, theirs = ReplayBuffer(*arguments, client=client, name=name), buffers.ReplayBuffer(*arguments)
    fill(BOX, BOX, ours, theirs)
    found = distinct_rows(ours.sample(2000, env))
    assert found["rewards", ""].max() == pytest.approx(111 / 20)
    torch.testing.assert_close(found, distinct_rows(theirs.sample(2000, env)))


def test_sac_trains_and_resumes_on_the_same_buffer(server, client, name, tmp_path, monkeypatch):
    model = sb3.SAC(
        "MlpPolicy",
        make_vec_env("Pendulum-v1", 2),
        replay_buffer_class=ReplayBuffer,
        replay_buffer_kwargs={"url": server.url, "name": name},
        buffer_size=1000,
        learning_starts=400,
        batch_size=16,
        policy_kwargs={"net_arch": [8]},
        seed=0,
    )
    before = torch.nn.utils.parameters_to_vector(model.critic.parameters())
    monkeypatch.setenv("REPLAYSERVE_TOKEN", "not-for-checkpoints")
    model.learn(440)
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(model.critic.parameters()))
    buffer = client.buffer(name)
    steps = buffer.take(buffer.ids(), fields=["terminals", "timeouts"])
    assert (len(steps), steps.terminals.sum(), steps.timeouts.sum()) == (440, 0, 2)

    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    assert b"not-for-checkpoints" not in (tmp_path / "buffer.pkl").read_bytes()
    resumed = sb3.SAC.load(tmp_path / "model", make_vec_env("Pendulum-v1", 2))
    resumed.load_replay_buffer(tmp_path / "buffer.pkl")
    resumed.learn(10, reset_num_timesteps=False)
    assert len(buffer) == 450

    buffer.delete()
    assert sb3.SAC.load(tmp_path / "model").predict(np.zeros(3))[0].shape == (1,)
    assert name not in [info.name for info in client.buffers()]


def test_dqn_trains_with_no_settings(server, monkeypatch):
    monkeypatch.setenv("REPLAYSERVE_URL", server.url)
    model = sb3.DQN(
        "MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer, buffer_size=100, learning_starts=20
    )
    model.learn(120)
    info = model.replay_buffer.buffer.info
    assert (info.size, info.total_added, info.total_sampled, info.discrete_action) == (
        100,
        120,
        25 * 32,
        True,
    )


def test_learners_share_a_buffer_through_their_own_streams(client, name):
    def learner(streams):
        return ReplayBuffer(100, BOX, BOX, "cpu", 2, client=client, name=name, streams=streams, n_streams=4)

    fill(BOX, BOX, learner([0, 1]), learner([2, 3]))
    buffer = client.buffer(name)
    assert len(set(buffer.take(buffer.ids(), fields=["episode_ids"]).episode_ids)) == 2 * (3 + 4)
    with pytest.raises(replayserve.InvalidRequest, match="has 4 streams"):
        learner([3, 4]).size()
    with pytest.raises(replayserve.InvalidRequest, match="needs its own"):
        learner([1, 1])


def small_sac(client, env="Pendulum-v1", buffer_options=None, **options):
    return sb3.SAC(
        "MlpPolicy",
        env,
        replay_buffer_class=ReplayBuffer,
        replay_buffer_kwargs={"client": client, "durable": False, **(buffer_options or {})},
        buffer_size=1000,
        learning_starts=0,
        batch_size=8,
        policy_kwargs={"net_arch": [4]},
        **options,
    )


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")
@pytest.mark.parametrize(
    ("options", "buffer_options", "gamma"),
    [({}, {"n_steps": 3}, 0.9), ({"n_steps": 3}, {}, 0.9), ({}, {"n_steps": 3, "gamma": 0.5}, 0.5)],
)
def test_n_step_returns_have_the_algorithms_discount(client, options, buffer_options, gamma):
    ours = small_sac(
        client, make_vec_env("Pendulum-v1", 2), buffer_options, gamma=0.9, **options
    ).replay_buffer
    spaces_of_both = ours.observation_space, ours.action_space
    theirs = buffers.NStepReplayBuffer(100, *spaces_of_both, "cpu", 2, n_steps=3, gamma=gamma)
    fill(*spaces_of_both, ours, theirs)
    found = distinct_rows(ours.sample(2000))
    assert found["discounts", ""].min() == pytest.approx(gamma**3)
    torch.testing.assert_close(found, distinct_rows(theirs.sample(2000)))


@pytest.mark.parametrize(("stored", "given"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_a_warm_start_is_scaled_by_the_space_and_takes_other_dtypes_and_columns(client, name, stored, given):
    env = gymnasium.wrappers.DtypeObservation(gymnasium.make("Pendulum-v1"), given)
    env = gymnasium.wrappers.RescaleAction(env, np.float32([-1]), np.float32([3]))
    actions, extras = stored([[0.1], [0.2], [0.4]]), {"task": ["swing"] * 3, "costs": np.ones(3)}
    dataset = client.create(
        name, np.eye(3, dtype=stored), actions, [7, 8, 9], terminals=[0, 0, 1], extras=extras
    )
    model = small_sac(client, env)
    model.replay_buffer.warm_start(dataset)
    found = distinct_rows(model.replay_buffer.sample(100))
    np.testing.assert_allclose(found["actions", ""], model.policy.scale_action(actions), 1e-6)
    assert found["observations", ""].numpy().dtype == given
    model.learn(3)
    model.replay_buffer.warm_start(dataset)
    assert model.replay_buffer.size() == 9

    extended = small_sac(client, env)
    extended.replay_buffer.buffer.extend(dataset)
    extended.learn(3)
    steps = extended.replay_buffer.buffer.take([2, 3], fields=["task", "costs"])
    assert (steps.task.tolist(), steps.costs.ravel().tolist()) == (["swing", ""], [1, 0])


def test_a_warm_start_that_does_not_fit_is_refused(client, file_f):
    line = spaces.Box(-1, 1, (1,))
    for observation_space, action_space, cause in [
        (BOX, line, r"environment has \{'observations': \[3\]\}"),
        (line, spaces.Discrete(2), "continuous actions of width 1"),
        (line, spaces.Box(-np.inf, np.inf, (1,)), "bounds of their space"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            ReplayBuffer(10, observation_space, action_space, client=client).warm_start(file_f)


def test_alpha_warns_unless_priorities_are_sent(client):
    with pytest.warns(UserWarning, match="sends no priorities") as caught:
        small_sac(client, buffer_options={"alpha": 0.6}).learn(4)
    assert len(caught) == 1

    buffer = ReplayBuffer(100, BOX, BOX, "cpu", 2, client=client, alpha=1.0, beta=1.0)
    fill(BOX, BOX, buffer)
    with pytest.raises(replayserve.InvalidRequest, match="none has been sampled"):
        buffer.update_priorities([1.0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rewards = buffer.sample(2000).rewards
        buffer.update_priorities(rewards * (rewards < 3))
        rewards = buffer.sample(100).rewards
    assert set(rewards.ravel().tolist()) == {1, 2} and torch.equal(buffer.weights, 1 / rewards)


def test_unnamed_buffers_go_with_their_models_unless_they_were_saved(client, tmp_path):
    def served():
        return {info.name for info in client.buffers()}

    names = []
    gc.disable()  # a sweep must not depend on when Python happens to collect
    try:
        for run in range(3):
            model = small_sac(client)
            model.learn(1)
            names.append(model.replay_buffer.name)
            if run == 0:
                model.save_replay_buffer(tmp_path / "buffer.pkl")
    finally:
        gc.enable()
    assert [each in served() for each in names] == [True, False, True]
    handle = model.replay_buffer.buffer
    model.load_replay_buffer(tmp_path / "buffer.pkl")
    assert model.replay_buffer.size() == len(handle) == 1
    del model, handle
    gc.collect()
    assert [each in served() for each in names] == [True, False, False]


@pytest.mark.parametrize(("env_id", "n_envs"), [("CartPole-v1", 1), ("Pendulum-v1", 2)])
def test_cleanrls_calls_store_what_sb3s_buffer_does(client, name, env_id, n_envs):
    """CleanRL passes terminations for `done`, and the one dict of a vector environment for `infos`."""
    envs = [gymnasium.make(env_id, max_episode_steps=5) for _ in range(n_envs)]
    arguments = 100, envs[0].observation_space, envs[0].action_space, "cpu", n_envs
    ours = ReplayBuffer(*arguments, handle_timeout_termination=False, client=client, name=name)
    theirs = buffers.ReplayBuffer(*arguments, handle_timeout_termination=False)
    observations = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    for step in range(12):
        actions = np.array([env.action_space.sample() for env in envs])
        results = [env.step(action)[:4] for env, action in zip(envs, actions, strict=True)]
        following, _, terminations, truncations = map(np.array, zip(*results, strict=True))
        infos = {"final_observation": following, "_final_observation": truncations} if step % 5 == 4 else {}
        for buffer in (ours, theirs):
            buffer.add(observations, following, actions, step + np.arange(n_envs) / 2, terminations, infos)
        observations = np.array([env.reset()[0] for env in envs]) if step % 5 == 4 else following
    torch.testing.assert_close(distinct_rows(ours.sample(2000)), distinct_rows(theirs.sample(2000)))
    steps = ours.buffer.take(ours.buffer.ids()[::n_envs], fields=["timesteps", "timeouts"])
    assert steps.timesteps.tolist() == [step % 5 for step in range(12)] and steps.timeouts.sum() == 2


def test_one_dict_of_infos_may_flag_time_limits(client, name):
    buffer, rows = ReplayBuffer(10, BOX, BOX, "cpu", 2, client=client, name=name), np.zeros((2, 3))
    buffer.add(rows, rows, rows, [0, 1], [True, True], {"TimeLimit.truncated": np.array([True, False])})
    assert distinct_rows(buffer.sample(50))["dones", ""].tolist() == [[0], [1]]


def test_autoreset_drops_the_reset_rows_of_gymnasiums_vector_environments_and_no_step_of_sb3s(client):
    envs = gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync", max_episode_steps=12)
    arguments = 200, envs.single_observation_space, envs.single_action_space, "cpu", 2
    buffer = ReplayBuffer(*arguments, client=client, autoreset="next_step")
    observations, steps = envs.reset(seed=0)[0], 0
    for step in range(40):
        actions = np.array([0, step % 2])  # one pole falls, and the other lasts until the time limit
        following, rewards, terminations, truncations, _ = envs.step(actions)
        infos = {"TimeLimit.truncated": truncations & ~terminations}
        buffer.add(observations, following, actions, rewards, terminations | truncations, infos)
        observations, steps = following, steps + rewards.sum()  # a true step pays 1, and a reset 0
    stored = buffer.buffer.take(buffer.buffer.ids(), fields=["rewards", "terminals", "timeouts"])
    assert len(stored) == steps < 80 and stored.rewards.all()
    assert stored.terminals.any() and stored.timeouts.any()

    buffer = ReplayBuffer(100, BOX, BOX, "cpu", 2, client=client, autoreset="next_step")
    theirs = buffers.ReplayBuffer(100, BOX, BOX, "cpu", 2)
    fill(BOX, BOX, buffer, theirs)
    assert buffer.size() == theirs.size()
