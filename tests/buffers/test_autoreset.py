"""The setting `autoreset`, which drops the row that a vector environment emits after an episode's end."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import replayserve
from replayserve import frame

pytestmark = pytest.mark.filterwarnings("error::replayserve.BufferWarning")


def rows(*steps):
    """Each step is an observation, the next one, a reward and a terminal flag."""
    observations, following, rewards, terminals = np.float32(steps).T
    return {
        "observations": observations[:, None],
        "actions": observations[:, None] / 2,
        "rewards": rewards,
        "next_observations": following[:, None],
        "terminals": terminals > 0,
    }


def pairs(buffer):
    batch = buffer.take(buffer.ids())
    return list(zip(batch.observations[:, 0].tolist(), batch.next_observations[:, 0].tolist(), strict=True))


def interleaved(rng, n_streams, count):
    """Rows of environments with three states and sparse rewards, so that many steps look like reset rows."""
    states, is_over, steps, is_real = [0] * n_streams, [False] * n_streams, [], []
    streams = rng.integers(n_streams, size=count)
    for stream in streams:
        is_real.append(not is_over[stream])
        following, reward, end = rng.integers(3), rng.random() < 0.2, rng.random() < 0.3
        is_over[stream] = is_real[-1] and end
        steps.append((states[stream], following, is_real[-1] and reward, is_over[stream]))
        states[stream] = following
    given = rows(*steps) | {"streams": streams, "priorities": 1.0 + np.arange(count)}
    given["timeouts"] = given["terminals"] & (rng.random(count) < 0.5)
    given["terminals"] = given["terminals"] & ~given["timeouts"]
    return given, np.array(is_real)


@pytest.mark.parametrize("complete_episodes_only", [False, True])
@pytest.mark.parametrize("size", [1, 7, 120])
def test_it_stores_what_a_buffer_that_gets_only_the_steps_does(client, name, size, complete_episodes_only):
    given, is_real = interleaved(np.random.default_rng(size), 3, 120)
    text = np.array([f"row {row}" for row in range(120)])
    settings = {"n_streams": 3, "alpha": 1.0, "complete_episodes_only": complete_episodes_only}
    buffer = client.create_buffer(name, 60, autoreset="next_step", **settings)
    plain = client.create_buffer(f"{name}-plain", 60, **settings)

    def add(target, part):
        return target.add(**{key: rows[part] for key, rows in given.items()}, extras={"note": text[part]})

    added = np.hstack([add(buffer, slice(start, start + size)) for start in range(0, 120, size)])
    np.testing.assert_array_equal(added[:, is_real], add(plain, is_real))
    assert (added[:, ~is_real].T == [-1, 0, 0, -1]).all() and (~is_real).sum() > 15
    assert buffer.info.total_added == is_real.sum() and buffer.info.waiting == plain.info.waiting
    fields = ["observations", "next_observations", "timeouts", "timesteps", "indices", "note"]
    found, expected = (each.sample(200, seed=0, step=0, beta=1.0, fields=fields) for each in (buffer, plain))
    for field, values in expected.as_dict().items():
        np.testing.assert_array_equal(found.as_dict()[field], values, field)


def test_a_writer_drops_them_and_reset_rows_false_keeps_them(client, name):
    steps = [(0, 1, 1, 0), (1, 2, 1, 1), (2, 10, 0, 0), (10, 11, 1, 0)]
    buffer = client.create_buffer(name, 16, autoreset="next_step")
    for reset_rows, expected in [(True, [0, 1, 10]), (False, [0, 1, 2, 10])]:
        buffer.reset()
        with buffer.writer(reset_rows=reset_rows) as writer:
            for step in steps:
                writer.add(**rows(step))
        assert [observation for observation, _ in pairs(buffer)] == expected


def test_a_step_after_a_reset_by_hand_is_kept(client, name):
    buffer = client.create_buffer(name, 16, autoreset="next_step")
    buffer.add(**rows((0, 1, 0, 1), (5, 6, 0, 1)))
    buffer.add(**rows((7, 6, 0, 0)))
    buffer.add(**rows((6, 8, 0, 0)))  # This starts at the old final observation, but follows no end.
    assert pairs(buffer) == [(0, 1), (5, 6), (7, 6), (6, 8)] and not buffer.info.warnings


@pytest.mark.parametrize("complete_episodes_only", [False, True])
@pytest.mark.parametrize("size", [1, 4])
def test_starts_tell_of_a_reset_that_left_the_observation(client, name, size, complete_episodes_only):
    buffer = client.create_buffer(
        name, 16, autoreset="next_step", complete_episodes_only=complete_episodes_only
    )
    given = rows((0, 0, 0, 0), (0, 1, 0, 1), (1, 1, 0, 0), (1, 2, 0, 1)) | {"starts": np.bool_([0, 1, 1, 0])}
    for start in range(0, 4, size):
        buffer.add(**{key: values[start : start + size] for key, values in given.items()})
    batch = buffer.take(buffer.ids(), fields=["timesteps", "timeouts"])
    assert batch.timesteps.ravel().tolist() == [0, 0, 0, 1]
    assert batch.timeouts.ravel().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("row", [(1, 2, -1, 0), (1, 2, 0, 1)])
def test_a_row_with_a_reward_or_a_flag_is_kept_with_a_warning(client, name, row):
    buffer = client.create_buffer(name, 16, autoreset="next_step")
    buffer.add(**rows((0, 1, 1, 1)))
    with pytest.warns(replayserve.BufferWarning, match="reset_rows_kept"):
        assert buffer.add(**rows(row)).ids.tolist() == [1]
    assert pairs(buffer) == [(0, 1), (1, 2)]


def test_every_member_of_the_observation_must_be_the_final_one(client, name):
    buffer = client.create_buffer(name, 16, n_streams=2, autoreset="next_step")
    final = {"image": np.ones((2, 2, 2), np.uint8), "state": np.float64([0.1, np.nan])}
    first = {"state": np.zeros(2), "image": np.zeros((2, 2, 2), np.uint8)}
    buffer.add(first, [0, 0], [0, 0], terminals=[1, 1], next_observations=final)
    start = {
        "state": np.float64(np.float32([0.1, np.nan])),
        "image": final["image"] * np.uint8([[[1]], [[2]]]),
    }
    assert buffer.add(start, [0, 0], [0, 0], terminals=[0, 0], next_observations=first).ids.tolist() == [
        -1,
        2,
    ]


def test_extend_drops_nothing_and_leaves_an_actors_reset_row_due(client, name):
    source = client.create(f"{name}-source", **rows((0, 1, 0, 1), (1, 2, 0, 0), (2, 3, 0, 1)))
    buffer = client.create_buffer(name, 16, autoreset="next_step")
    buffer.add(**rows((9, 0, 0, 1)))
    buffer.extend(source)
    assert buffer.add(**rows((0, 20, 0, 0))).ids.tolist() == [-1]
    assert pairs(buffer) == [(9, 0), (0, 1), (1, 2), (2, 3)]


def test_a_reset_row_is_dropped_after_reset_and_after_a_refused_add(client, name):
    buffer = client.create_buffer(name, 16, autoreset="next_step", alpha=1.0)
    buffer.add(**rows((0, 1, 1, 1)))
    buffer.reset()
    with pytest.raises(replayserve.InvalidRequest, match="row 1 has -1"):
        buffer.add(**rows((1, 5, 0, 0), (5, 6, 0, 0)), priorities=[1, -1])
    added = buffer.add(**rows((1, 5, 0, 0), (5, 6, 0, 0)))
    assert added.ids.tolist() == [-1, 1] and tuple(buffer.update_priorities(added.ids, 2.0)) == (1, 1)


def test_dropped_rows_earn_no_samples(client, name):
    buffer = client.create_buffer(name, 16, autoreset="next_step", samples_per_insert=4, slack=0)
    buffer.add(**rows((0, 1, 1, 1)))
    buffer.sample(4)
    buffer.add(**rows((1, 5, 0, 0)))
    with pytest.raises(replayserve.Timeout, match="too few steps"):
        buffer.sample(4, timeout=0)


def test_an_unknown_mode_is_refused_by_name(client, name):
    with pytest.raises(replayserve.InvalidRequest, match=r"autoreset.*next_step"):
        client.create_buffer(name, 16, autoreset="same_step")


def test_ends_retries_and_warnings_survive_kills_and_only_the_setting_changes_the_format(serve):
    server = serve()
    client = server.client()
    buffer = client.create_buffer("b", 4, n_streams=3, complete_episodes_only=True, autoreset="next_step")
    warned = client.create_buffer("warned", 16)

    def add(stream, sequence, *steps):
        meta, arrays = {"writer": f"w{stream}", "sequence": sequence}, rows(*steps)
        body = frame.encode(meta, arrays | {"streams": np.full(len(steps), stream)})
        reply = server.http("POST", "/v1/buffers/b/steps", body, {"content-type": frame.MEDIA_TYPE})
        return reply.frame[1]["ids"].tolist()

    # Stream 0 waits for its reset row. Stream 1 has had it, and starts where it ended.
    assert add(0, 1, (0, 1, 1, 1)) + add(1, 1, (2, 3, 1, 1)) + add(1, 2, (3, 3, 0, 0)) == [0, 1, -1]
    add(2, 1, *[(10 + step, 11 + step, 1, step == 3) for step in range(4)])  # This evicts both episodes.
    negative = rows((0, 1, 1, 0)) | {"actions": [-1]}
    with pytest.warns(replayserve.BufferWarning):
        warned.add(**negative)
    server.restart(signal.SIGKILL)
    assert add(1, 2, (3, 3, 0, 0)) + add(1, 3, (3, 4, 0, 0)) == [-1, 6]
    assert [each["code"] for each in warned.info.warnings] == ["negative_actions"]
    warned.add(**negative)

    assert server.stop() == 0  # which deletes the evicted steps from the journal
    for name, version in [("b", 4), ("warned", 2)]:
        (path,) = server.store.rglob(f"{name}.sqlite")
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (version,)
            (settings,) = database.execute("SELECT json FROM state WHERE key = 'settings'").fetchone()
            assert ("autoreset" in json.loads(settings)) == (version == 4)
    server.start()
    assert add(0, 2, (1, 5, 0, 0), (5, 6, 0, 0)) == [-1, 7] and buffer.info.autoreset == "next_step"
    assert [(each["count"], each["rows"]) for each in warned.info.warnings] == [(2, [0, 1])]


def test_a_journal_of_format_4_opens_and_awaits_its_reset_row(serve, tmp_path):
    """The journal was written once, and must never be made anew."""
    shutil.unpack_archive(Path(__file__).with_name("journal-4.zip"), tmp_path / "data")
    buffer = serve("--data-dir", tmp_path / "data").client().buffer("vector")
    batch = buffer.take(buffer.ids(), beta=1.0)
    assert np.hstack([batch.observations, batch.next_observations]).tolist() == [[0, 1], [1, 2], [10, 11]]
    assert batch.weights.ravel().tolist() == [1, 0.5, 0.25]
    added = buffer.add([[11.0]], [[0.5]], [0.0], terminals=[False], next_observations=[[20.0]])
    assert added.ids.tolist() == [-1]
