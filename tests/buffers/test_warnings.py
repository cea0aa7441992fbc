"""A buffer's warnings: which loops get one, which do not, and how the SDK shows them."""

import warnings

import numpy as np
import pytest

import replayserve
from buffers.support import steps
from replayserve import BufferWarning

pytestmark = pytest.mark.filterwarnings("error::replayserve.BufferWarning")


def walk(*, reset, start, paid, n_envs=4, count=120, flags=True):
    """Random walks of about ten steps, as rows of (step, environment), and a mask of the reset rows."""
    rng = np.random.default_rng(0)
    starts = {"far": lambda: rng.normal(size=3) * 50, "fixed": lambda: np.zeros(3)}[start]
    states, is_over, rows = [starts() for _ in range(n_envs)], [False] * n_envs, []
    for _ in range(count):
        for env in range(n_envs):
            if is_over[env] and reset == "by_hand":
                states[env] = starts()
            if is_over[env] and reset == "next_step":
                row = states[env], 0.0, False, starts(), True
            else:
                following = states[env] + rng.normal(size=3)
                row = states[env], float(rng.random() < paid), rng.random() < 0.1, following, False
            rows.append(row)
            is_over[env], states[env] = row[2], row[3]
    observations, rewards, ends, following, is_reset = map(np.array, zip(*rows, strict=True))
    given = {"observations": observations, "actions": rewards, "rewards": rewards, "terminals": ends & flags}
    return given | {"next_observations": following}, is_reset


def add_all(buffer, given, size, n_streams=4):
    streams = np.arange(len(given["rewards"])) % n_streams
    for start in range(0, len(streams), size):
        part = slice(start, start + size)
        buffer.add(**{key: rows[part] for key, rows in given.items()}, streams=streams[part])


@pytest.mark.parametrize("size", [4, 480])
@pytest.mark.parametrize(("start", "paid"), [("fixed", 1), ("far", 0.1), ("fixed", 0)])
def test_reset_rows_are_named_once(client, name, start, paid, size):
    buffer, (given, is_reset) = (
        client.create_buffer(name, 999, n_streams=4),
        walk(reset="next_step", start=start, paid=paid),
    )
    with pytest.warns(BufferWarning, match='autoreset="next_step"') as shown:
        add_all(buffer, given, size)
        (warning,) = buffer.info.warnings
    assert len(shown) == 1 and shown[0].filename == __file__ and len(buffer) == 480
    assert (warning["code"], warning["count"]) == ("autoreset_rows", is_reset.sum())
    assert warning["rows"] == np.flatnonzero(is_reset)[:10].tolist()


@pytest.mark.parametrize("size", [4, 480])
@pytest.mark.parametrize(
    "loop",
    [
        {"reset": "by_hand", "start": "fixed", "paid": 0},
        {"reset": "by_hand", "start": "far", "paid": 1, "flags": False},
        {"reset": "never", "start": "fixed", "paid": 0},
        {"reset": "never", "start": "fixed", "paid": 0.5},
        {"reset": "never", "start": "fixed", "paid": 1},
    ],
)
def test_ordinary_loops_get_no_warning(client, name, loop, size):
    buffer = client.create_buffer(name, 100, n_streams=4)
    add_all(buffer, walk(**loop)[0], size)
    assert buffer.info.warnings == []


@pytest.mark.parametrize("autoreset", [None, "next_step"])
def test_a_forgotten_n_streams_is_named(client, name, autoreset):
    buffer = client.create_buffer(name, 999, autoreset=autoreset)
    with pytest.warns(BufferWarning, match="n_streams"):
        add_all(buffer, walk(reset="next_step", start="far", paid=1, count=5)[0], 4, n_streams=1)
    assert [each["code"] for each in buffer.info.warnings] == ["short_episodes"] and len(buffer) == 20


def test_negative_discrete_actions_are_counted_until_reset(client, name):
    buffer = client.create_buffer(name, 99)
    with pytest.warns(BufferWarning, match="negative"):
        buffer.add(**steps(3) | {"actions": [0, -1, 1]})
    buffer.add(**steps(2, 3) | {"actions": [-1, -1]})
    with pytest.warns(BufferWarning, match="negative"):  # Another handle learns of it from the info.
        (warning,) = client.buffer(name).info.warnings
    assert (warning["code"], warning["count"], warning["rows"]) == ("negative_actions", 3, [1, 3, 4])
    buffer.reset()
    assert buffer.info.warnings == []


def test_a_writer_shows_it_to_its_caller_and_goes_on_if_it_is_an_error(client, name):
    buffer = client.create_buffer(name, 99)
    with buffer.writer() as writer:
        writer.add(**steps(1) | {"actions": [-1]})
        with pytest.raises(BufferWarning, match="negative_actions"):
            writer.flush()
        writer.add(**steps(1, 1) | {"actions": [-1]})
    assert len(buffer) == 2


@pytest.mark.parametrize(
    ("settings", "options", "evicted"),
    [
        ({}, {}, []),
        ({"n_streams": 2}, {}, list(range(5))),
        ({"n_streams": 2}, {"stream": 1}, list(range(15))),
        ({"n_streams": 2, "complete_episodes_only": True}, {}, []),
    ],
)
def test_extend_names_the_steps_that_did_not_fit(client, name, settings, options, evicted):
    source = client.create(f"{name}-source", **steps(30, episode=10))
    buffer = client.create_buffer(name, 30, **settings)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always", BufferWarning)
        buffer.extend(source, **options)
    expected = [("steps_evicted", len(evicted), evicted[:10])] if evicted else []
    assert [(each["code"], each["count"], each["rows"]) for each in buffer.info.warnings] == expected
    assert len(buffer) == 30 - len(evicted)
    assert sum(each.category is BufferWarning for each in shown) == len(expected)


def test_extend_names_inner_terminals(client, name, tmp_path):
    given = steps(10) | {"terminals": np.isin(np.arange(10), [2, 3, 9]), "timeouts": np.arange(10) % 5 == 4}
    np.savez(tmp_path / "maze.npz", **given)
    source = client.upload(f"{name}-source", tmp_path / "maze.npz", episode_ends="timeouts")
    buffer = client.create_buffer(name, 99)
    with pytest.warns(replayserve.BufferWarning, match="terminal flags"):
        buffer.extend(source)
    assert [(each["code"], each["rows"]) for each in buffer.info.warnings] == [("inner_terminals", [2, 3])]
