"""A writer keeps single steps as bytes. Whatever their types, it must store what `Buffer.add` would."""

import multiprocessing

import numpy as np
import pytest

import replayserve
from harness import eventually

FIELDS = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts", "timesteps"]


def step(number, **changes):
    observation = np.float32([[number, 1], [2, 3]])
    given = {"observations": observation, "actions": np.float32([number]), "rewards": float(number)}
    return (
        given
        | {"next_observations": observation + np.float32([[1, 0], [0, 0]]), "terminals": False}
        | changes
    )


def test_steps_of_changing_types_are_stored_in_order_as_by_add(client, name):
    changes = [
        {},
        {"rewards": 3},
        {"rewards": np.float16(0.5), "terminals": np.True_},
        {"rewards": np.array(2.0), "terminals": np.array(False)},
        {"timeouts": True},
        {"timeouts": 0, "terminals": 0.0},
        {"actions": [np.float32(0.25)]},
        {"actions": np.float32(0.75)},
        {"actions": np.array(0.5, np.float32)},
        {"observations": np.float32([[1, 2], [3, 4]]).T},
        {"observations": np.ones((2, 2), ">f4")},
        {"streams": 0},
    ]
    written, added = (client.create_buffer(f"{name}-{each}", 99, n_streams=2) for each in "ab")
    with written.writer(stream=1, flush_seconds=60) as writer:
        for number in range(3 * len(changes)):
            given = step(number, **changes[number // 3])
            added.add(**{"streams": 1} | given)
            writer.add(**given)
            for value in given.values():
                if isinstance(value, np.ndarray):
                    value[...] = 9  # the caller may reuse it
    found, expected = (each.take(np.arange(3 * len(changes)), fields=FIELDS) for each in (written, added))
    for field in FIELDS:
        np.testing.assert_array_equal(found[field], expected[field], field)
    assert written.info.columns == added.info.columns


def test_a_full_batch_is_sent_without_a_flush_and_a_backlog_loses_nothing(client, name):
    buffer = client.create_buffer(name, 999)
    with buffer.writer(batch_size=4, flush_seconds=600) as writer:
        for number in range(4):
            writer.add(**step(number))
        eventually(lambda: len(buffer) == 4)
        for number in range(4, 900):
            writer.add(**step(number))
    assert buffer.take(buffer.ids()).rewards.ravel().tolist() == list(range(900))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": np.array([{}])}, "actions"),
        ({"terminals": None}, "needs terminals"),
        ({"terminals": 2}, "0 or 1"),
        ({"observations": np.zeros(4, np.float32)}, "same shapes"),
    ],
)
def test_a_bad_step_is_refused_by_name_and_so_are_later_ones(client, name, changes, cause):
    buffer = client.create_buffer(name, 9)
    writer = buffer.writer()
    writer.add(**step(0))
    writer.add(**step(1, **changes))
    for call in (writer.flush, lambda: writer.add(**step(2)), writer.close):
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            call()
    assert len(buffer) == 1


def test_single_steps_are_refused_in_a_forked_child_and_after_close(client, name):
    def refuse():
        with pytest.raises(replayserve.Closed):
            writer.add(**step(1))

    buffer = client.create_buffer(name, 9)
    with buffer.writer(flush_seconds=600) as writer:
        writer.add(**step(0))
        child = multiprocessing.get_context("fork").Process(target=refuse, daemon=True)
        child.start()
        child.join(30)
    refuse()
    assert child.exitcode == 0 and len(buffer) == 1
