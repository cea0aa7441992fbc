"""The adapter against d3rlpy's own buffer of the same steps."""

import dataclasses

import numpy as np
import pytest

import replayserve

d3rlpy = pytest.importorskip("d3rlpy")

from d3rlpy import algos, metrics, preprocessing  # noqa: E402
from d3rlpy import dataset as native  # noqa: E402

from replayserve.adapters.d3rlpy import ReplayBuffer  # noqa: E402

STEPS = np.arange(40)
TERMINALS, TIMEOUTS = np.isin(STEPS, [6, 7, 39]), np.isin(STEPS, [19, 21])
SMALL = d3rlpy.models.VectorEncoderFactory([16])
QUIET = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def random_steps(kind="vector"):
    random = np.random.default_rng(0)
    vectors = random.normal(3, 2, (40, 3)).astype(np.float32)
    observations = {
        "image": random.integers(0, 256, (40, 2, 6, 6), np.uint8),
        "tuple": (vectors, random.normal(size=(40, 2))),
    }.get(kind, vectors)
    actions = random.integers(0, 3, (40, 1)) if kind == "discrete" else np.tanh(vectors[:, :2] - 3)
    return observations, actions, random.normal(size=40).astype(np.float32)


@pytest.fixture
def both(client, name):
    """both(kind, **options) gives our buffer and d3rlpy's."""

    def create(kind="vector", picker=None, slicer=None, **options):
        observations, actions, rewards = random_steps(kind)
        dataset = client.create(name, observations, actions, rewards, terminals=TERMINALS, timeouts=TIMEOUTS)
        observations = list(observations) if kind == "tuple" else observations
        theirs = native.MDPDataset(observations, actions, rewards, TERMINALS, TIMEOUTS, picker, slicer)
        return ReplayBuffer(dataset, seed=0, **options), theirs

    return create


def transitions_of(buffer):
    return [
        buffer.transition_picker(episode, index)
        for episode in buffer.episodes
        for index in range(episode.transition_count)
    ]


def assert_same(ours, theirs, strict=True):
    assert type(ours) is type(theirs)
    for name in {field.name for field in dataclasses.fields(theirs)} - {"transitions"}:
        found, expected = getattr(ours, name), getattr(theirs, name)
        for a, b in zip(found, expected, strict=True) if isinstance(expected, list) else [(found, expected)]:
            assert np.shape(a) == np.shape(b), name
            assert not strict or np.asarray(a).dtype == np.asarray(b).dtype, name
            np.testing.assert_allclose(a, b, rtol=1e-6, atol=2e-6, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "picker", "options"),
    [
        ("vector", None, {}),
        ("discrete", None, {}),
        ("tuple", None, {}),
        ("vector", native.MultiStepTransitionPicker(3, 0.9), {"n_steps": 3, "gamma": 0.9}),
        ("image", native.FrameStackTransitionPicker(3), {"n_frames": 3}),
    ],
)
def test_transitions_equal_d3rlpys(both, kind, picker, options):
    ours, theirs = both(kind, picker, **options)
    expected = transitions_of(theirs)
    assert (ours.transition_count, ours.size()) == (theirs.transition_count, theirs.size()) == (38, 5)
    assert ours.dataset_info == theirs.dataset_info
    batch = ours.take(np.arange(38))
    assert_same(batch, native.TransitionMiniBatch.from_transitions(expected))
    for found in (batch.transitions, transitions_of(ours)):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, strict=False)
    for pair in zip(ours.episodes, theirs.episodes, strict=True):
        assert_same(*pair)


def test_sampled_batches_are_the_datasets_stream(both, client, name):
    ours, theirs = both()
    expected = transitions_of(theirs)
    ours.sample_transition()  # as `fit` does first
    for step in range(3):
        indices = client.dataset(name).sample(16, seed=0, step=step).indices
        batch = native.TransitionMiniBatch.from_transitions([expected[index] for index in indices])
        assert_same(ours.sample_transition_batch(16), batch)


def test_evaluators_see_the_stacks_and_sums_that_training_does(both):
    ours, _ = both("image", n_frames=2, n_steps=3)
    assert_same(ours.take(np.arange(38)), native.TransitionMiniBatch.from_transitions(transitions_of(ours)))


@pytest.mark.parametrize(
    ("kind", "slicer", "options"),
    [
        ("vector", None, {}),
        ("tuple", None, {}),
        ("image", native.FrameStackTrajectorySlicer(2), {"n_frames": 2}),
    ],
)
def test_trajectories_equal_d3rlpys(both, kind, slicer, options):
    ours, theirs = both(kind, slicer=slicer, **options)
    expected = [
        theirs.trajectory_slicer(episode, end, 4)
        for episode in theirs.episodes
        for end in range(episode.size())
    ]
    assert_same(
        ours.take_trajectories(STEPS, 4), native.TrajectoryMiniBatch.from_partial_trajectories(expected)
    )
    sampled = ours.sample_trajectory_batch(256, length=4)
    assert set(sampled.masks.sum(axis=1)) == {1, 2, 3, 4} and sampled.masks[:, -1].all()


def test_dicts_become_lists_and_images_go_channels_first(client, name):
    images = np.random.default_rng(0).integers(0, 256, (3, 6, 5, 3), np.uint8)
    observations = {"z": np.float32([1, 2, 3]), "camera": images, "depth": images[..., 0]}
    dataset = client.create(name, observations, np.zeros((3, 1)), np.ones(3), terminals=[0, 0, 1])
    buffer = ReplayBuffer(dataset)
    camera, depth, z = buffer.take([1]).observations
    np.testing.assert_array_equal(camera[0], images[1].transpose(2, 0, 1))
    np.testing.assert_array_equal(depth[0], images[1].transpose(2, 0, 1)[:1])
    assert z.tolist() == [[2]]
    assert buffer.dataset_info.observation_signature == buffer.episodes[0].observation_signature
    kinds = [scaler.get_type() for scaler in buffer.observation_scaler().observation_scalers]
    assert kinds == ["pixel", "pixel", "standard"]


def test_a_subsample_keeps_the_rewards_to_go(file_f):
    buffer = ReplayBuffer(file_f.view(subsample={"fraction": 0.5}, reward_scale=2))
    expected = {10: [2, 4, 6], 11: [4, 6], 12: [6], 20: [8, 10, 12], 21: [10, 12], 30: [14, 16]}
    assert buffer.dataset_info.action_size == 1
    transitions = buffer.take([0, 1, 2]).transitions
    assert [t.rewards_to_go[:, 0].tolist() for t in transitions] == [
        expected[t.observation[0]] for t in transitions
    ]


def test_scalers_equal_those_that_d3rlpy_fits_on_whole_episodes(both):
    ours, theirs = both()
    observations, actions, rewards = random_steps()
    for built, fitted, values in [
        (ours.observation_scaler(), preprocessing.StandardObservationScaler(), observations),
        (ours.observation_scaler("min_max"), preprocessing.MinMaxObservationScaler(), observations),
        (ours.action_scaler(), preprocessing.MinMaxActionScaler(), actions),
        (ours.reward_scaler("return", 1000), preprocessing.ReturnBasedRewardScaler(multiplier=1000), rewards),
    ]:
        fitted.fit_with_trajectory_slicer(theirs.episodes, theirs.trajectory_slicer)
        assert type(built) is type(fitted) and built.built
        np.testing.assert_allclose(built.transform_numpy(values), fitted.transform_numpy(values), 1e-5, 1e-5)
    # d3rlpy cannot fit these two on whole episodes of unequal length.
    standard = ours.reward_scaler()
    assert (standard.mean, standard.std) == pytest.approx((rewards.mean(), rewards.std()), rel=1e-5)
    assert ours.reward_scaler("min_max", 2) == preprocessing.MinMaxRewardScaler(
        rewards.min(), rewards.max(), 2
    )


def test_what_cannot_be_done_is_named(client, name):
    dataset = client.create(name, np.ones((2, 1)), np.arange(2), np.ones(2), terminals=[1, 1])
    buffer = ReplayBuffer(dataset)
    assert buffer.observation_scaler("min_max").transform_numpy(np.ones((1, 1))) == 0
    for call, cause in [
        (lambda: buffer.reward_scaler("return"), "range of returns"),
        (lambda: buffer.observation_scaler("unit"), "standard, min_max"),
        (buffer.action_scaler, "discrete"),
        (lambda: ReplayBuffer(dataset, n_frames=2), "only images"),
        (lambda: buffer.append(np.ones(1), 0, 1.0), "only be written to a buffer"),
        (lambda: ReplayBuffer(client.create_buffer(name, 4)).take_trajectories([0], 2), "to_dataset"),
        (lambda: ReplayBuffer(client.buffer(name)).observation_scaler(), "no columns yet"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            call()


def fit(config, buffer, steps, **options):
    """The metrics of the first and the last third of a run."""
    d3rlpy.seed(0)
    algo = config.create()
    epochs = algo.fit(buffer, n_steps=steps, n_steps_per_epoch=steps // 3, **QUIET, **options)
    return algo, epochs[0][1], epochs[-1][1]


def test_bc_fits_with_a_scaler_that_d3rlpy_builds_itself(both, tmp_path):
    ours, _ = both()
    config = algos.BCConfig(
        encoder_factory=SMALL,
        learning_rate=1e-2,
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=ours.action_scaler(),
    )
    algo, first, last = fit(config, ours, 150, evaluators={"gap": metrics.ContinuousActionDiffEvaluator()})
    assert last["loss"] < first["loss"] / 3 and last["gap"] < 0.1
    algo.save(tmp_path / "bc.d3")
    observations = random_steps()[0]
    np.testing.assert_allclose(
        d3rlpy.load_learnable(tmp_path / "bc.d3").predict(observations), algo.predict(observations), 1e-5
    )


def test_iql_fits_and_its_evaluator_agrees(both):
    ours, theirs = both()
    config = algos.IQLConfig(
        actor_encoder_factory=SMALL,
        critic_encoder_factory=SMALL,
        value_encoder_factory=SMALL,
        critic_learning_rate=1e-2,
        batch_size=32,
        observation_scaler=ours.observation_scaler(),
        reward_scaler=ours.reward_scaler("return", 10),
    )
    algo, first, last = fit(config, ours, 90, evaluators={"td": metrics.TDErrorEvaluator()})
    assert last["critic_loss"] < first["critic_loss"]
    assert last["td"] == pytest.approx(metrics.TDErrorEvaluator()(algo, theirs))


def test_discrete_cql_fits(both):
    ours, _ = both("discrete")
    config = algos.DiscreteCQLConfig(encoder_factory=SMALL, learning_rate=1e-2)
    algo, first, last = fit(config, ours, 90)
    assert algo.action_size == 3 and last["loss"] < first["loss"]


def test_cal_ql_fits(both):
    ours, _ = both()
    config = algos.CalQLConfig(
        actor_encoder_factory=SMALL, critic_encoder_factory=SMALL, critic_learning_rate=1e-2, batch_size=16
    )
    _, first, last = fit(config, ours, 30)
    assert last["critic_loss"] < first["critic_loss"]


def test_prdc_finds_the_neighbours_that_it_does_in_d3rlpys_buffer(both):
    config = algos.PRDCConfig(actor_encoder_factory=SMALL, critic_encoder_factory=SMALL, batch_size=8)
    ours, theirs = (fit(config, buffer, 3)[0]._nbsr._fit_X for buffer in both())
    assert len(ours) == 38
    np.testing.assert_array_equal(ours, theirs)


def test_decision_transformer_fits(both):
    ours, _ = both()
    config = algos.DecisionTransformerConfig(
        encoder_factory=SMALL,
        context_size=4,
        num_layers=1,
        batch_size=16,
        learning_rate=1e-2,
        observation_scaler=ours.observation_scaler(),
    )
    algo, batch = config.create(), ours.take_trajectories(STEPS, 4)
    d3rlpy.seed(0)
    algo.build_with_dataset(ours)
    before = algo.update(batch)["loss"]
    algo.fit(ours, n_steps=80, n_steps_per_epoch=80, **QUIET)
    assert algo.grad_step == 81 and algo.update(batch)["loss"] < before / 2


def test_encoded_images_arrive_decoded_and_text_is_left_out(robot):
    buffer = ReplayBuffer(robot, n_frames=2, seed=0)
    assert buffer.dataset_info.observation_signature.shape == [(3, 8, 8)]
    assert buffer.take([4]).observations[0, :, 0, 0].tolist() == [3, 3, 3, 4, 4, 4]
    assert buffer.sample_trajectory_batch(5, 2).observations.shape == (5, 2, 6, 8, 8)
    assert buffer.episodes[1].observations[:, 0, 0, 0].tolist() == [3, 4, 5]
    assert isinstance(buffer.observation_scaler(), d3rlpy.preprocessing.PixelObservationScaler)
    assert buffer.action_scaler().maximum.tolist() == [5, 2]
