"""Resets that no flag marks get a warning and no repair. A vector environment's reset rows can be dropped."""

import numpy as np
import pytest

from formats.support import load, write_hdf5
from logs.support import npz, pasted, refusal, steps
from replayserve_app import model


def flat(observations, timeouts=()):
    length = len(observations)
    zeros = np.zeros(length)
    flags = {"terminals": zeros, "timeouts": np.isin(np.arange(length), timeouts)}
    return {"observations": observations, "actions": zeros[:, None], "rewards": zeros, **flags}


def walks(count, length, width=6):
    """Each drifts away in its first two dimensions, and is noise in the others."""
    values = np.random.default_rng(0).normal(size=(count, length, width))
    values[..., :2] = (values[..., :2] * 0.01 + 0.05).cumsum(axis=1)
    return values


@pytest.mark.parametrize("piece_rows", [100, 10_000])
def test_a_reset_one_row_after_its_flag_is_named_and_kept(tmp_path, monkeypatch, piece_rows):
    monkeypatch.setattr(model, "PIECE_BYTES", 65 * piece_rows)
    source = load(write_hdf5(tmp_path / "a.h5", flat(walks(2, 200).reshape(400, -1), [198])))
    assert source.warnings["resets_suspected"]["rows"] == [199] and source.each("length") == [199, 201]


def test_flagged_resets_wrapping_angles_and_glitches_give_no_warning(tmp_path):
    observations = walks(2, 200).reshape(400, -1)
    observations[:, 2] = (np.arange(400) * 0.03 + np.pi) % (2 * np.pi) - np.pi
    observations[:, 3] = np.arange(400) // 70
    observations[50, :2] += 100
    assert "resets_suspected" not in load(write_hdf5(tmp_path / "a.h5", flat(observations, [199]))).warnings


def test_environments_that_take_turns_are_named(tmp_path):
    observations = (walks(4, 100)[..., :2] + 10 * np.arange(4)[:, None, None]).swapaxes(0, 1).reshape(400, 2)
    warning = load(write_hdf5(tmp_path / "a.h5", flat(observations))).warnings["interleaving_suspected"]
    assert "4 environments" in warning["message"]


@pytest.fixture(scope="module")
def recorded():
    """What a loop over a vector environment logs, as (steps, environments, ...), and the true episodes."""
    gymnasium = pytest.importorskip("gymnasium")
    environments = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync", max_episode_steps=15)
    actions = np.random.default_rng(0).integers(2, size=(60, 3))
    observations, rows = environments.reset(seed=0)[0], []
    for action in actions:
        following, reward, terminated, truncated, _ = environments.step(action)
        rows.append((observations, action, reward, following, terminated, truncated))
        observations = following
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    log = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    episodes = []
    for number in range(3):
        environment = gymnasium.make("CartPole-v1", max_episode_steps=15)
        seen, upcoming = [environment.reset(seed=number)[0]], iter(actions[:, number])
        for action in upcoming:
            observation, _, terminated, truncated, _ = environment.step(action)
            seen.append(observation)
            if (terminated or truncated) and next(upcoming, None) is not None:
                episodes.append(np.ravel(seen).tolist())
                seen = [environment.reset()[0]]
    return log, episodes


@pytest.mark.parametrize("has_successors", [True, False])
@pytest.mark.parametrize("layout", ["time_first", "interleaved", "one after another"])
def test_reset_rows_are_named_and_dropped_only_on_request(tmp_path, recorded, layout, has_successors):
    log, episodes = recorded
    log = {name: rows for name, rows in log.items() if has_successors or name != "next_observations"}
    options = {"layout": layout} if layout == "time_first" else {}
    if layout == "interleaved":
        log = {name: rows.reshape(180, *rows.shape[2:]) for name, rows in log.items()} | {
            "env_id": np.arange(180) % 3
        }
    elif layout == "one after another":
        log = {name: rows[:, 0] for name, rows in log.items()}
    path = npz(tmp_path, **log)
    if layout == "interleaved":  # These are D4RL's names, and that format groups no rows.
        options = (
            {"columns": pasted(load(path).warnings["columns_unused"]["message"])}
            if not has_successors
            else {"format": "logs"}
        )
    kept, dropped = load(path, **options), load(path, autoreset="next_step", **options)
    assert sum(kept.each("length")) == log["rewards"].size
    assert kept.warnings["autoreset_rows"]["count"] == (log["rewards"] == 0).sum()
    assert sum(dropped.each("length")) == log["rewards"].sum() and "autoreset_rows" not in dropped.warnings
    found = dropped.values("observations", final=True)
    assert all(episode in found for episode in episodes[: 2 if layout == "one after another" else None])


def rollout(task, *, flags_on_resets, skip=0):
    """A log of (steps, environments, ...) without next observations, and its true transitions."""
    gymnasium = pytest.importorskip("gymnasium")
    environments = gymnasium.make_vec(task, 3, vectorization_mode="sync", max_episode_steps=12)
    environments.action_space.seed(0)
    observations, was_done, rows = environments.reset(seed=0)[0], np.zeros(3, bool), []
    for _ in range(104):
        action = environments.action_space.sample()
        following, reward, terminated, truncated, _ = environments.step(action)
        done = terminated | truncated
        rows.append((observations, action, reward, was_done, done, following))
        observations, was_done = following, done
    seen, actions, rewards, is_reset, done, following = map(np.array, zip(*rows[skip:], strict=True))
    log = {
        "obs": seen,
        "actions": actions,
        "rewards": rewards,
        "dones": is_reset if flags_on_resets else done,
    }
    return log, is_reset, done, following


@pytest.mark.parametrize("skip", [0, 12])  # Row 12 is a reset row wherever a first episode ran out of time.
@pytest.mark.parametrize("flags_on_resets", [True, False])
@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_reset_rows_are_found_whichever_row_has_the_flag(tmp_path, task, flags_on_resets, skip):
    log, is_reset, done, following = rollout(task, flags_on_resets=flags_on_resets, skip=skip)
    is_reset[0] &= flags_on_resets  # Nothing else shows that a first row is one.
    done[-1] = False  # An end on the last row has no final observation in the log.
    flat_log = {"observations": log["obs"][:, 0], "terminals": log["dones"][:, 0]}
    flat_log |= {name: log[name][:, 0] for name in ("actions", "rewards")}
    for path, options, count in [
        (npz(tmp_path, **log), {"layout": "time_first"}, 3),
        (write_hdf5(tmp_path / "d4rl.h5", flat_log), {}, 1),
    ]:
        source = load(path, autoreset="next_step", **options)
        episodes = zip(source.values("observations", final=True), source.each("has_final"), strict=True)
        width = following[0, 0].size
        finals = [seen[-width:] for seen, has_final in episodes if has_final]
        expected = following[:, :count][done[:, :count]].reshape(-1, width).tolist()
        assert sorted(finals) == sorted(expected) and "reset_rows_guessed" not in source.warnings
        assert sum(source.each("length")) == (~is_reset[:, :count]).sum()


def test_flagged_reset_rows_are_named_and_kept(tmp_path):
    log, *_ = rollout("CartPole-v1", flags_on_resets=True)
    source = load(npz(tmp_path, **log), layout="time_first")
    assert source.warnings["flagged_resets_suspected"]["count"] == log["dones"][:-1].sum()
    assert sum(source.each("length")) == log["dones"].size


def test_a_guess_between_the_two_rows_is_named(tmp_path):
    arrays = flat(np.arange(40.0)[:, None], [9, 19, 29])
    source = load(write_hdf5(tmp_path / "a.h5", arrays), autoreset="next_step")
    assert source.warnings["reset_rows_guessed"]["rows"] == [10, 20, 30]


def test_a_real_step_is_never_dropped_as_a_reset_row(tmp_path):
    assert "real step in row 3" in refusal(npz(tmp_path, **steps()), autoreset="next_step")


def test_a_task_that_goes_on_through_its_timeouts_gives_no_warning(tmp_path):
    path = walks(1, 101)[0]
    arrays = flat(path[:-1], [19, 39, 59]) | {"next_observations": path[1:]}
    assert "autoreset_rows" not in load(write_hdf5(tmp_path / "a.h5", arrays)).warnings


def test_flags_one_row_late_and_finals_that_are_resets_are_named(tmp_path):
    observations = walks(6, 20, width=2).reshape(120, 2)
    late = load(
        write_hdf5(tmp_path / "a.h5", flat(observations, range(20, 120, 20)) | {"rewards": np.ones(120)})
    )
    assert late.warnings["late_flags_suspected"]["rows"] == [20, 40, 60, 80, 100]
    arrays = flat(observations, range(19, 120, 20)) | {"next_observations": np.roll(observations, -1, axis=0)}
    assert load(write_hdf5(tmp_path / "a.h5", arrays)).warnings["finals_suspected"]["rows"][0] == 19
