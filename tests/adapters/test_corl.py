import threading

import numpy as np
import pytest
import torch

import replayserve
from replayserve.adapters.corl import ReplayBuffer
from sdk.gateway import Gateway, answering


def test_a_batch_is_corls_list(file_f):
    batch = ReplayBuffer(file_f, order="sequential", return_gamma=0.5).sample(6)
    expected = [
        [10, 11, 12, 20, 21, 30],
        [0.1, 0.2, 0.3, 0.4, 0.5, 0.7],
        [1, 2, 3, 4, 5, 7],
        [11, 12, 0, 21, 22, 31],
        [0, 0, 1, 0, 0, 0],
        [2.75, 3.5, 3, 8, 8, 11],
    ]
    assert isinstance(batch, list)
    torch.testing.assert_close(batch, [torch.tensor(rows, dtype=torch.float32)[:, None] for rows in expected])
    assert len(ReplayBuffer(file_f).sample(2)) == 5


def test_the_state_numbers_are_those_of_the_view(file_f):
    buffer = ReplayBuffer(file_f.view(observation_normalize="standard"), order="sequential")
    np.testing.assert_allclose(buffer.state_mean, file_f.observations.mean(0))
    np.testing.assert_allclose(buffer.state_std, file_f.observations.std(0) + 1e-3, 1e-6)
    assert buffer.sample(1)[0].item() == pytest.approx(((10 - buffer.state_mean) / buffer.state_std).item())
    assert (ReplayBuffer(file_f).state_mean, ReplayBuffer(file_f).state_std) == (0, 1)


def test_numpys_seed_repeats_a_run(client):
    def states(seed):
        np.random.seed(seed)
        buffer = ReplayBuffer(client.dataset("pendulum"))
        return [buffer.sample(4)[0].tolist() for _ in range(2)]

    first, second = states(0)
    assert first != second and [first, second] == states(0) != states(1)


def test_changing_batch_sizes_repeat_nothing_and_leak_no_threads(client):
    before, buffer = set(threading.enumerate()), ReplayBuffer(client.dataset("pendulum"), seed=0)
    heads = [tuple(buffer.sample(size)[1][:3, 0].tolist()) for size in [*range(3, 11)] * 2]
    assert len(set(heads)) == 16
    assert len(set(threading.enumerate()) - before) <= 16  # four for each of the last four sizes
    buffer.close()
    assert set(threading.enumerate()) <= before


def test_a_buffer_is_sampled_as_it_grows(client, name):
    stored = client.create_buffer(name, 10, autoreset="next_step")  # which must drop none of these steps
    buffer = ReplayBuffer(stored, seed=0)
    for step in range(3):
        stored.add([step], 1, 0.0, terminals=False, next_observations=[step + 1])
        states, actions, *_ = buffer.sample(100)
        assert states.unique().tolist() == list(range(step + 1))
        assert states.dtype == actions.dtype == torch.float32


def test_nested_observations_are_refused(client, name):
    dataset = client.create(name, {"arm": np.ones((1, 2))}, np.ones((1, 1)), [0], terminals=[1])
    with pytest.raises(replayserve.InvalidRequest, match="one array"):
        ReplayBuffer(dataset)


def test_encoded_images_arrive_decoded(robot):
    states, actions, rewards, next_states, _ = ReplayBuffer(robot, seed=0).sample(16)
    assert states.shape == (16, 8, 8, 3) and actions.shape == (16, 2)
    assert (states == rewards[..., None, None]).all() and (next_states == states + 1).all()


def cal_ql_returns(rewards, terminals, ends, gamma, failure_reward):
    """Backwards through the rows, starting anew at each terminal and at each episode's end."""
    returns = np.zeros(len(rewards))
    for row in reversed(range(len(rewards))):
        if terminals[row] or ends[row]:
            later, has_failed = 0.0, rewards[row] == failure_reward
        later = returns[row] = rewards[row] / (1 - gamma) if has_failed else rewards[row] + gamma * later
    return returns


@pytest.mark.parametrize(
    ("options", "failure_reward"),
    [({}, -5), ({"failure_reward": -5}, -5), ({"failure_reward": None}, None)],
)
def test_mc_returns_on_antmaze_are_cal_qls(client, name, options, failure_reward):
    """The ant stays at the goal, leaves it and returns; never gets there; and gets there too late to stay."""
    at_goal = np.bool_([0, 0, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1])
    states, ends = np.arange(15.0)[:, None], np.isin(np.arange(15), [6, 11, 14])
    flags = {"terminals": at_goal, "timeouts": ends, "episode_ends": "timeouts"}
    dataset = client.create(name, states, states, np.float32(at_goal), next_observations=states + 1, **flags)
    recipe = {"reward_scale": 10, "reward_shift": -5}
    expected = cal_ql_returns(10.0 * at_goal - 5, at_goal, ends, 0.99, failure_reward)
    assert expected[2] == 5 and (failure_reward is None or expected[7:12] == pytest.approx([-500] * 5))
    for source, view in [(dataset.view(**recipe), None), (dataset, recipe)]:
        buffer = ReplayBuffer(source, order="sequential", return_gamma=0.99, view=view, **options)
        np.testing.assert_allclose(buffer.sample(15)[5][:, 0], expected, 1e-5)


def test_a_terminal_that_costs_is_not_taken_for_a_goal(client, name):
    rows = np.arange(4.0)[:, None]
    dataset = client.create(name, rows, rows, [0, -1, 0, -1], terminals=[0, 1, 0, 1])
    returns = ReplayBuffer(dataset, order="sequential", return_gamma=0.5).sample(4)[5]
    assert returns[:, 0].tolist() == [-0.5, -1] * 2


def distinct_rows(buffer):
    return torch.cat(buffer.sample(300), dim=1).unique(dim=0).tolist()


def test_online_steps_are_drawn_at_once_and_have_no_mc_returns(client, name):
    stored = client.create_buffer(name, 10, autoreset="next_step")  # which must drop none of these steps
    buffer, expected = ReplayBuffer(stored, seed=0, return_gamma=0.99), []
    # The first episode meets its time limit at state 2, which the loop does not flag.
    for state, done in [(0, False), (1, False), (10, False), (11, True), (12, False)]:
        buffer.add_transition(np.float64([state]), np.float32([-state]), 0.5, np.float64([state + 1]), done)
        expected.append([state, -state, 0.5, state + 1, done, 0])
        assert distinct_rows(buffer) == expected
    steps = stored.take(stored.ids(), fields=["timesteps", "timeouts"])
    assert (steps.timesteps.tolist(), steps.timeouts[:, 0].tolist()) == ([0, 1, 0, 1, 0], [0, 1, 0, 0, 0])


def test_a_step_may_be_tensors_and_a_mistake_is_named(client, name):
    buffer, state = ReplayBuffer(client.create_buffer(name, 10)), torch.ones(2, dtype=torch.float64)
    with pytest.raises(replayserve.InvalidRequest, match="observations is not an array"):
        buffer.add_transition((np.ones(2), {}), [0.5], 1, state, False)  # all that `reset` returned
    buffer.add_transition(state, torch.full((1,), 0.5, requires_grad=True), 1, state + 1, 0.0)
    assert distinct_rows(buffer) == [[1, 1, 0.5, 1, 2, 2, 0]]


def test_the_state_statistics_are_those_of_a_view_among_the_options(file_f):
    recipe = {"observation_normalize": "standard"}
    assert ReplayBuffer(file_f, view=recipe).state_mean == ReplayBuffer(file_f.view(**recipe)).state_mean != 0


def test_the_state_statistics_are_those_of_a_buffers_view(client, name):
    stored, recipe = (
        client.create_buffer(name, 10),
        {"observation_normalize": {"shift": [-3], "scale": [0.5]}},
    )
    buffers = ReplayBuffer(stored.view(**recipe)), ReplayBuffer(stored, view=recipe)
    with pytest.raises(replayserve.InvalidRequest, match="no columns yet"):
        _ = buffers[0].state_mean
    buffers[0].add_transition(np.float32([7]), [0.5], 1, np.float32([9]), False)
    for buffer in (*buffers, ReplayBuffer(stored, view=recipe)):
        assert (buffer.state_mean, buffer.state_std, buffer.sample(1)[0].item()) == (3, 2, 2)


def test_an_older_server_gives_mc_returns_unless_they_would_be_wrong(server, client, name):
    rows, flags = np.arange(4.0)[:, None], {"timeouts": [0, 0, 0, 1], "episode_ends": "timeouts"}
    refusal = answering(422, b'{"code": "invalid_request", "detail": "unknown option return_until"}')

    def as_before(exchange):
        is_new = b"return_until" in exchange.body() or b"failure_reward" in exchange.body()
        return refusal(exchange) if is_new else exchange.relay()

    def returns(terminals):
        client.create(name, rows, rows, rows[:, 0], terminals=terminals, overwrite=True, **flags)
        buffer = ReplayBuffer(gateway.client().dataset(name), order="sequential", return_gamma=1)
        return buffer.sample(4)[5][:, 0].tolist()

    with Gateway(server) as gateway:
        gateway.usual = as_before
        assert returns([0, 0, 0, 1]) == [6, 6, 5, 3]
        with pytest.raises(replayserve.InvalidRequest, match="return_until"):
            returns([0, 1, 0, 1])


def test_fine_tuning_adds_to_a_copy_of_the_offline_data(client, file_f):
    def copies():
        return [info.name for info in client.buffers() if info.name.startswith("corl-")]

    view = file_f.view(observation_normalize="standard")
    buffer = ReplayBuffer(view, seed=0, buffer_size=7, prefetch=8, view={"reward_shift": -1})
    offline, mean = distinct_rows(buffer), buffer.state_mean
    assert len(offline) == 6 and not copies()
    buffer.add_transition(np.float64([50]), np.float64([1]), 2.0, np.float64([51]), False)
    assert distinct_rows(buffer) == [*offline, [50, 1, 2, 51, 0]]
    buffer.add_transition(np.float64([51]), np.float64([1]), 3.0, np.float64([52]), True)
    assert distinct_rows(buffer) == [*offline[1:], [50, 1, 2, 51, 0], [51, 1, 3, 52, 1]]
    assert buffer.state_mean == mean and client.dataset(file_f.name).info.total_transitions == 6
    assert len(copies()) == 1
    buffer.close()
    for options, cause in [
        ({"buffer_size": 5}, "buffer holds 5"),
        ({"return_gamma": 0.9}, "second ReplayBuffer"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            ReplayBuffer(file_f, **options).add_transition([0], [0], 0, [1], False)
    assert not copies()
