"""Writing through the adapter, against d3rlpy's own buffer that gets the same calls."""

import numpy as np
import pytest

d3rlpy = pytest.importorskip("d3rlpy")

import gymnasium  # noqa: E402
from d3rlpy import algos  # noqa: E402
from d3rlpy import dataset as native  # noqa: E402

from replayserve.adapters.d3rlpy import ReplayBuffer  # noqa: E402

SMALL = d3rlpy.models.VectorEncoderFactory([8])
QUIET = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
FIELDS = ("observations", "actions", "rewards", "next_observations", "terminals", "intervals")


def assert_same_transitions(ours, stored, theirs):
    expected = [theirs.transition_picker(*theirs.buffer[index]) for index in range(theirs.transition_count)]
    assert ours.transition_count == len(expected)
    found, batch = ours.take(stored.ids()), native.TransitionMiniBatch.from_transitions(expected)
    for field in FIELDS:
        rows = getattr(found, field), getattr(batch, field)
        for pair in zip(*rows, strict=True) if isinstance(rows[1], list) else [rows]:
            np.testing.assert_allclose(*pair, rtol=1e-6, atol=1e-6, err_msg=field, strict=True)
    return found, expected


def episode_of(kind, size, terminated, seed):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(size, 3))
    vectors[[0, -1]] = 0  # so that no jump in the observations gives an episode's end away
    images = random.integers(0, 256, (size, 2, 6, 6), np.uint8)
    observations = {"vector": vectors, "image": images, "list": [vectors, images]}[kind]
    actions = random.integers(0, 3, (size, 1)) if kind == "image" else np.float32(vectors[:, :2] + 1)
    return native.Episode(observations, actions, np.float32(random.normal(size=(size, 1))), terminated)


@pytest.mark.parametrize(
    ("kind", "picker", "options"),
    [
        ("vector", native.MultiStepTransitionPicker(3, 0.9), {"n_steps": 3, "gamma": 0.9}),
        ("list", None, {}),
        ("image", native.FrameStackTransitionPicker(2), {"n_frames": 2}),
    ],
)
def test_appended_steps_equal_d3rlpys_after_every_call(client, name, kind, picker, options):
    episodes = [episode_of(kind, 5, terminated, seed) for seed, terminated in enumerate([False, True] * 2)]
    stored = client.create_buffer(name, 100)
    ours = ReplayBuffer(stored, seed=0, **options)
    theirs = native.create_fifo_replay_buffer(100, episodes[:2], picker)
    assert (ours.transition_count, ours.size(), ours.episodes) == (0, 0, [])
    for episode in episodes[:2]:
        ours.append_episode(episode)
    for episode in episodes[2:]:
        for step in range(5):
            for buffer in (ours, theirs):
                observation = native.retrieve_observation(episode.observations, step)
                action = episode.actions[step, 0] if kind == "image" else episode.actions[step]
                buffer.append(observation, action, float(episode.rewards[step, 0]))
                if step == 4:
                    buffer.clip_episode(episode.terminated)
            found, expected = assert_same_transitions(ours, stored, theirs)
    assert ours.size() == theirs.size() == 4 and ours.dataset_info == theirs.dataset_info
    assert [episode.terminated for episode in ours.episodes] == [False, True] * 2
    assert stored.take(stored.ids(), fields=["timeouts"]).timeouts.nonzero()[0].tolist() == [3, 12]
    for row in range(13, 18):
        np.testing.assert_array_equal(found.transitions[row].rewards_to_go, expected[row].rewards_to_go)


def test_fit_online_stores_what_d3rlpys_buffer_does(client, name):
    env = gymnasium.make("CartPole-v1", max_episode_steps=15)
    env.reset(seed=0), env.action_space.seed(0), d3rlpy.seed(0)
    stored, theirs = client.create_buffer(name, 1000), native.create_fifo_replay_buffer(1000, env=env)

    class Copying(ReplayBuffer):
        def append(self, *step):
            super().append(*step), theirs.append(*step)

        def clip_episode(self, terminated):
            super().clip_episode(terminated), theirs.clip_episode(terminated)

    ours, dqn = Copying(stored), algos.DQNConfig(encoder_factory=SMALL, batch_size=8).create()
    dqn.fit_online(env, ours, n_steps=100, random_steps=90, update_start_step=80, **QUIET)
    assert dqn.grad_step == 20
    assert {episode.terminated for episode in theirs.episodes} == {True, False}
    assert_same_transitions(ours, stored, theirs)
    assert ours.size() == theirs.size()


def test_cal_ql_is_fine_tuned_on_a_mix_whose_online_rows_come_in_one_draw(client, name):
    offline = client.dataset("pendulum").view(episodes=[0])
    stored = client.create_buffer(name, 1000)
    mixed = native.MixedReplayBuffer(ReplayBuffer(stored), ReplayBuffer(offline), 0.5)
    config = algos.CalQLConfig(actor_encoder_factory=SMALL, critic_encoder_factory=SMALL, batch_size=16)
    algo = config.create()
    algo.fit_online(gymnasium.make("Pendulum-v1"), mixed, n_steps=20, update_start_step=15, **QUIET)
    assert (algo.grad_step, len(stored)) == (5, 19)

    for number in range(2):  # each new step is among the rows of the very next batch
        for reward in (100.0 + number, 0.0):
            mixed.append(np.zeros(3), np.zeros(1), reward)
        assert mixed.sample_transition_batch(1000).rewards.max() == 100 + number
    mixed.append(np.zeros(3), np.zeros(1), 0.0)
    before = stored.info.total_sampled
    mixed.sample_transition_batch(2)
    assert stored.info.total_sampled - before == 500


def test_rewards_to_go_reach_the_end_of_a_long_episode(client, counting, name):
    stored = client.create_buffer(name, 300)
    stored.extend(counting(300))
    first, last = ReplayBuffer(stored).take([0, 299]).transitions
    assert first.rewards_to_go[:, 0].tolist() == list(range(300)) and last.rewards_to_go.tolist() == [[299]]


def test_steps_join_offline_data_in_its_layout(client, name, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (4, 6, 5, 3), np.uint8)
    observations = {"z": np.float32([1, 2, 3, 4]), "camera": images}
    arrays = observations, np.zeros((4, 1), np.float32), np.arange(4.0)
    stored = client.create_buffer(name, 10, complete_episodes_only=True)
    stored.extend(client.create(name, *arrays, terminals=[0, 0, 0, 1], extras={"task": ["lift"] * 4}))
    buffer = ReplayBuffer(stored, seed=0)
    buffer.append([images[1].transpose(2, 0, 1), np.float64([7])], np.float64([0.5]), 9.0)
    buffer.clip_episode(True)
    added = stored.take([4], fields=["observations", "task"])
    assert (added.observations["camera"][0] == images[1]).all() and added.observations["z"].tolist() == [7]
    assert added.task.tolist() == [""] and buffer.reward_scaler("min_max").maximum == 9
    trajectory = buffer.sample_trajectory(2)
    assert trajectory.observations[0].shape == (2, 3, 6, 5) and trajectory.masks[-1] == 1
    with open(tmp_path / "steps.h5", "w+b") as file:
        buffer.dump(file)
        assert [each.compute_return() for each in native.load(native.Episode, file)] == [6, 9]
