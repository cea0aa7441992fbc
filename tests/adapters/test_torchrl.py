"""The TensorDict adapter against TorchRL itself: its rollouts, its replay buffer and its losses."""

import numpy as np
import pytest
import torch

pytest.importorskip("torchrl")

from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl import collectors, data, envs, modules, objectives, trainers
from torchrl.checkpoint import Checkpoint

import replayserve
from replayserve.adapters.tensordict import ReplayBuffer


class Walk(envs.EnvBase):
    """Noisy steps until it strays too far. TorchRL refuses the Gymnasium release that d3rlpy pins."""

    def __init__(self, action_spec):
        super().__init__()
        self.observation_spec = data.Composite(observation=data.Unbounded(3))
        self.action_spec, self.reward_spec = action_spec, data.Unbounded(1)

    def _reset(self, tensordict):
        return self.observation_spec.zero()

    def _step(self, tensordict):
        place = tensordict["observation"] + torch.randn(3)
        reward = place.sum(0, keepdim=True) * tensordict["action"].sum()
        return TensorDict(observation=place, reward=reward, terminated=place[:1].abs() > 2)

    def _set_seed(self, seed):
        torch.manual_seed(seed)


def rollout_and_its_copy(client, name, action_spec):
    """A hundred random steps as TorchRL records them, and as a dataset. A time limit ends some episodes."""
    env = envs.TransformedEnv(Walk(action_spec), envs.StepCounter(6))
    env.check_env_specs()
    env.set_seed(0)
    steps = env.rollout(100, break_when_any_done=False).exclude("step_count", ("next", "step_count"))
    return steps, client.create(
        name,
        steps["observation"].numpy(),
        steps["action"].numpy(),
        steps["next", "reward"].numpy()[:, 0],
        terminals=steps["next", "terminated"].numpy()[:, 0],
        timeouts=steps["next", "truncated"].numpy()[:, 0],
        next_observations=steps["next", "observation"].numpy(),
    )


def sampled_by_torchrl(steps):
    sampler = data.SamplerWithoutReplacement(shuffle=False)
    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(len(steps)), sampler=sampler)
    buffer.extend(steps)
    return buffer.sample(len(steps))


def dqn_loss():
    torch.manual_seed(0)
    values = modules.QValueActor(torch.nn.Linear(3, 2), spec=data.Categorical(2))
    loss = objectives.DQNLoss(values, action_space="categorical", delay_value=False)
    loss.make_value_estimator(gamma=0.9)
    return loss


def ddpg_loss():
    torch.manual_seed(0)
    actor = TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["action"])
    critic = modules.ValueOperator(modules.MLP(4, 1, num_cells=[8]), in_keys=["observation", "action"])
    loss = objectives.DDPGLoss(actor, critic, delay_value=False)
    loss.make_value_estimator(gamma=0.9)
    return loss


@pytest.mark.parametrize(
    ("action_spec", "make_loss"), [(data.Categorical(2), dqn_loss), (data.Bounded(-1, 1, 1), ddpg_loss)]
)
def test_a_batch_and_its_loss_are_those_of_torchrls_own_buffer(client, name, action_spec, make_loss):
    steps, dataset = rollout_and_its_copy(client, name, action_spec)
    assert steps["next", "truncated"].any() and steps["next", "terminated"].any()
    ours, theirs = ReplayBuffer(dataset, 100, order="sequential").sample(), sampled_by_torchrl(steps)
    # TorchRL also keeps the flags of the state before the step, which its losses do not read.
    torch.testing.assert_close(ours.to_dict(), theirs.exclude("done", "terminated", "truncated").to_dict())
    loss = make_loss()
    torch.testing.assert_close(loss(ours).to_dict(), loss(theirs).to_dict())


def test_a_loss_discounts_by_the_steps_that_were_taken(file_f):
    batch = ReplayBuffer(file_f, 6, n_steps=3, gamma=0.5, order="sequential").sample()
    constant = TensorDictModule(lambda rows: torch.full_like(rows, 64), ["observation"], ["state_value"])
    targets = objectives.value.TD0Estimator(gamma=0.5, value_network=constant)(batch)["value_target"]
    # The first episode terminates, so only the other two go on into the value of 64.
    assert targets[:, 0].tolist() == [2.75, 3.5, 3, 6.5 + 16, 5 + 32, 7 + 32]


def test_the_errors_of_a_loss_become_priorities(client, name):
    _, dataset = rollout_and_its_copy(client, name, data.Categorical(2))
    stored = client.create_buffer(name, 100, alpha=1.0)
    stored.extend(dataset)
    buffer = ReplayBuffer(stored, 4000, beta=1.0, seed=0)
    batch = buffer.sample()
    assert len(batch["index"].unique()) == 100
    dqn_loss()(batch)
    errors = dict(zip(batch["index"].tolist(), batch["td_error"].ravel().tolist(), strict=True))
    buffer.update_tensordict_priority(batch)
    after = buffer.sample()
    # With alpha and beta of 1, a weight is inversely proportional to its priority.
    products = after["priority_weight"].numpy() * [errors[index] for index in after["index"].tolist()]
    np.testing.assert_allclose(products, products[0], rtol=1e-2)
    assert after["priority_weight"].std() > 0


def walks(count=None):
    def walk():
        return envs.TransformedEnv(Walk(data.Categorical(2)), envs.StepCounter(6))

    env = walk() if count is None else envs.SerialEnv(count, walk)
    env.set_seed(0)
    return env


def assert_holds(buffer, steps, keys=("observation",)):
    """Its batches have just these steps, which are in the order of their ids."""
    batch, info = buffer.sample(40 * len(steps), return_info=True)
    assert len(info["index"].unique()) == len(buffer) == len(steps)
    following = [("next", key) for key in (*keys, "reward", "done", "terminated", "truncated")]
    expected = sampled_by_torchrl(steps).select(*keys, "action", *following)[batch["index"]]
    torch.testing.assert_close(batch.exclude("index", "timesteps").to_dict(), expected.to_dict())
    return batch


@pytest.mark.parametrize(("n_envs", "extend_buffer"), [(None, True), (None, False), (3, True), (3, False)])
def test_a_collector_writes_what_it_would_to_torchrls_buffer(client, name, n_envs, extend_buffer):
    ours = ReplayBuffer(client.create_buffer(name, 300, n_streams=n_envs or 1), fields=["timesteps"], seed=0)
    sizes = {"frames_per_batch": 12, "total_frames": 36}
    rollouts = [batch.clone() for batch in collectors.Collector(walks(n_envs), **sizes)]
    collector = collectors.Collector(walks(n_envs), replay_buffer=ours, extend_buffer=extend_buffer, **sizes)
    assert list(collector) == [None] * 3 and ours.write_count == 36
    steps = torch.cat(
        [(each if extend_buffer or not n_envs else each.transpose(0, 1)).reshape(-1) for each in rollouts]
    )
    batch = assert_holds(ours, steps)
    # Episodes go on from one rollout into the next.
    assert torch.equal(batch["timesteps"], steps["step_count"][batch["index"], 0])


@pytest.mark.parametrize(
    "action_spec", [data.OneHot(3, dtype=torch.int64), data.Bounded(-1, 1, 2), data.MultiCategorical([2, 3])]
)
def test_actions_come_back_as_they_were_given(client, name, action_spec):
    steps = envs.TransformedEnv(Walk(action_spec), envs.StepCounter(6)).rollout(9, break_when_any_done=False)
    buffer = ReplayBuffer(client.create_buffer(name, 10), seed=0)
    buffer.extend(steps)
    assert_holds(buffer, steps)


def test_padding_is_left_out_and_other_keys_can_be_the_observation(client, name):
    (padded,) = collectors.Collector(walks(2), frames_per_batch=20, total_frames=20, split_trajs=True)
    mask, keys = padded["collector", "mask"], ("observation", "step_count")
    assert not mask.all()
    buffer = ReplayBuffer(client.create_buffer(name, 100), observation_keys=keys, seed=0)
    assert buffer.extend(padded).tolist() == list(range(20))
    assert buffer.sample(4)["next", "step_count"].shape == (4, 1)
    stored = client.buffer(name).take(np.arange(20))
    assert (stored.next_observations["step_count"] == padded[mask]["next", "step_count"].numpy()).all()
    buffer.empty()
    assert len(buffer) == 0


def test_named_keys_and_priorities_are_stored_too(client, name):
    steps = walks().rollout(4, break_when_any_done=False).set("td_error", torch.tensor([0.0, 0, 0, 1]))
    buffer = ReplayBuffer(client.create_buffer(name, 10, alpha=1.0), 20, fields=["step_count"])
    assert [buffer.add(step) for step in steps] == [0, 1, 2, 3]
    assert (buffer.sample()["step_count"] == steps["step_count"][3]).all()


@pytest.mark.parametrize(("alpha", "flatten"), [(None, True), (0.6, False)])
def test_the_trainer_learns_and_resumes(client, name, tmp_path, alpha, flatten):
    stored = client.create_buffer(name, 100, n_streams=1 if flatten else 2, alpha=alpha)

    def new_trainer():
        loss, buffer = dqn_loss(), ReplayBuffer(stored, 8, beta=alpha and 1.0)
        trainer = trainers.Trainer(
            collector=collectors.Collector(
                walks(2), loss.value_network, frames_per_batch=10, total_frames=30
            ),
            total_frames=30,
            frame_skip=1,
            optim_steps_per_batch=2,
            loss_module=loss,
            optimizer=torch.optim.SGD(loss.parameters(), 0.1),
            progress_bar=False,
            save_trainer_file=tmp_path / "trainer",
            checkpoint=Checkpoint(),
        )
        trainers.ReplayBufferTrainer(buffer, flatten_tensordicts=flatten).register(trainer)
        return trainer, buffer

    (trainer, buffer), (resumed, resumed_buffer) = new_trainer(), new_trainer()
    trainer.train()
    assert (stored.info.total_added, stored.info.total_sampled) == (30, 48)
    weights = [
        torch.nn.utils.parameters_to_vector(each.loss_module.parameters()) for each in (trainer, resumed)
    ]
    assert not torch.equal(*weights)
    resumed.load_from_file(tmp_path / "trainer")
    batch = buffer.sample()
    torch.testing.assert_close(resumed_buffer.sample().to_dict(), batch.to_dict())
    assert alpha is None or buffer.sample(200)["priority_weight"].std() > 0


def test_a_datasets_position_is_saved(file_f):
    buffer, resumed = (ReplayBuffer(file_f, 4, order="shuffled") for _ in range(2))
    buffer.update_tensordict_priority(buffer.sample())  # as the trainer does, whatever the source
    resumed.load_state_dict(buffer.state_dict())
    for size in (4, 4, 5):
        assert torch.equal(resumed.sample(size)["index"], buffer.sample(size)["index"])


def test_mistakes_in_writing_are_named(client, file_f, name):
    steps = walks().rollout(2)
    buffer = ReplayBuffer(client.create_buffer(name, 10, alpha=1.0))
    other = ReplayBuffer(client.create_buffer(f"{name}-other", 10))
    for call, cause in [
        (lambda: ReplayBuffer(file_f).extend(steps), "only be written to a buffer"),
        (lambda: buffer.extend(steps[0]), "single step to add"),
        (lambda: buffer.extend(steps.exclude("observation")), "step_count.*observation_keys"),
        (
            lambda: buffer.update_tensordict_priority(steps.clone().set("index", torch.arange(2))),
            "'td_error'",
        ),
        (lambda: buffer.load_state_dict(other.state_dict()), f"client.buffer.'{name}-other'"),
        (lambda: buffer.load_state_dict({"_storage": {}}), "needs source and sampling"),
        (lambda: ReplayBuffer(file_f, 2, observation_keys=["pixels"]).sample(), "one array"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            call()
    assert len(buffer) == 0
