"""Text in replay buffers: what is given comes back, survives a kill, and takes bounded memory."""

import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import replayserve
from buffers.support import steps
from harness import Server
from replayserve import frame
from replayserve._gather.numba_backend import NumbaBackend
from replayserve_app.buffers.buffer import Buffer
from replayserve_app.buffers.options import AddOptions, BufferSettings
from replayserve_app.runtime.verification import findings

LIMIT = 3_000_000


def told(count, start=0, length=0, **options):
    """Step i has the task "i", padded to `length`."""
    tasks = [str(number).ljust(length, ".") for number in range(start, start + count)]
    return steps(count, start, **options) | {"extras": {"task": tasks}}


def held(buffer, field="task"):
    return getattr(buffer.take(buffer.ids(), fields=[field]), field).tolist()


def states(folder):
    return {finding["name"]: (finding["state"], finding["cause"]) for finding in findings(folder, [])}


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    """A server on the journals of formats 2 and 3 that were once written. They must never be made anew."""
    folder = tmp_path_factory.mktemp("pinned")
    for archive in ("journal-2.zip", "journal-3.zip"):
        shutil.unpack_archive(Path(__file__).with_name(archive), folder / "data")
    server = Server(folder, "--data-dir", folder / "data", f"--set=max_buffer_bytes={LIMIT}").start()
    yield server
    server.stop()


def test_text_is_taken_in_every_form_and_sampled_on_request(any_client, name):
    buffer = any_client.create_buffer(name, 8)
    single = {key: rows[0] for key, rows in steps(1).items()}
    buffer.add(**single, extras={"task": "öffne 抽屉"})
    buffer.add(**steps(2, 1), extras={"task": ["a", ""]})
    buffer.add(**steps(2, 3), extras={"task": np.array([["b"], ["a\nb"]])})
    buffer.add(**steps(2, 5), extras={"task": "for all"})
    tasks = ["öffne 抽屉", "a", "", "b", "a\nb", "for all", "for all"]
    assert held(buffer) == tasks and buffer.info.columns["task"] == {"dtype": "str", "shape": []}
    assert "task" not in buffer.sample(4).as_dict()
    assert buffer.take_windows([0], 3, pad_before=1, fields=["task"]).task.tolist() == [tasks[:3]]
    assert buffer.to_dataset(name)[0].columns["task"].tolist() == tasks
    size = buffer.info.nbytes
    buffer.reset()
    assert buffer.info.nbytes < size
    buffer.add(**told(1))
    assert held(buffer) == ["0"]


def test_text_among_observations_becomes_a_column_as_in_a_dataset(client, name):
    rows = steps(4, episode=2)
    for key in ("observations", "next_observations"):
        rows[key] = {"x": rows[key], "mission": list("aabb"), "note": list("cdef")}
    rows["extras"] = {"note": np.arange(4)}
    buffer, dataset = client.create_buffer(name, 16), client.create(name, **rows)
    buffer.add(**rows)
    assert buffer.info.columns == dataset.info.columns
    buffer.extend(dataset)
    assert held(buffer, "mission") == list("aabb") * 2
    assert held(buffer, "note") == [0, 1, 2, 3] * 2
    assert buffer.sample(1).observations.keys() == {"x"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extras": {"task": np.zeros(2, np.int32)}}, r"task is int32\[\] in the new steps and text"),
        ({"extras": {"task": [["a", "b"]] * 2}}, "more than one string"),
        ({"extras": {"task": ["a"]}}, "one row per step"),
        ({"extras": {"task": "a" * 70_000}}, "over 65,536 characters"),
        ({"extras": None}, r"missing: \['task'\]"),
        ({"actions": ["left", "right"]}, "'actions' is text"),
        ({"rewards": ["1", "2"]}, "'rewards' is text"),
        ({"streams": "0"}, "'streams' is text"),
        ({"observations": {"a": "x"}, "next_observations": {"a": "x"}}, "observations that are numeric"),
    ],
)
def test_bad_text_is_refused_whole(client, name, change, cause):
    buffer = client.create_buffer(name, 8)
    buffer.add(**told(2))
    before = buffer.info
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        buffer.add(**told(2, 2) | change)
    assert buffer.info == before


def test_text_does_not_fit_a_column_of_numbers(client, name):
    buffer = client.create_buffer(name, 8)
    buffer.add(**steps(2), extras={"task": np.zeros(2, np.int32)})
    with pytest.raises(replayserve.InvalidRequest, match="task is text in the new steps"):
        buffer.add(**told(2))


def test_a_writer_and_extend_divide_text_that_one_frame_cannot_carry(client, name):
    buffer, rows = client.create_buffer(name, 200), told(80, length=60_000)
    tasks = rows["extras"]["task"]
    with pytest.raises(replayserve.TooLarge, match="add fewer steps at once"):
        buffer.add(**rows)
    with buffer.writer(flush_seconds=60) as writer:
        for number, task in enumerate(tasks):
            writer.add(**steps(1, number), extras={"task": task})
    buffer.extend(buffer)
    for start in range(0, 160, 40):
        assert (
            buffer.take(range(start, start + 40), fields=["task"]).task.tolist() == tasks[start % 80 :][:40]
        )
    buffer.delete()


def test_extend_decodes_frames_and_takes_the_extras_that_are_named(client, name):
    frames = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)
    rows = told(4, episode=4) | {"observations": frames[:4], "next_observations": frames[1:]}
    dataset = client.create(name, **rows, image_storage="zstd")
    assert dataset.info.columns["observations"]["codec"] == "zstd"
    whole, bare = client.create_buffer(name, 8), client.create_buffer(f"{name}-bare", 8)
    whole.extend(dataset)
    bare.extend(dataset, extras=[])
    assert held(whole) == list("0123") and "task" not in bare.info.columns
    assert held(whole, "next_observations") == held(bare, "next_observations") == frames[1:].tolist()
    assert "codec" not in whole.info.columns["observations"]
    with pytest.raises(replayserve.InvalidRequest, match="extras has 'tusk'"):
        bare.extend(dataset, extras=["tusk"])


class Rows:
    def allocate(self, columns, rows, most_rows, replaced=None):
        return NumbaBackend(
            {name: np.zeros((most_rows, *column.shape), column.dtype) for name, column in columns.items()}
        )


@pytest.mark.parametrize("complete", [False, True])
def test_exactly_the_strings_of_held_steps_are_kept_and_reserved_beforehand(complete):
    rng, reserved = np.random.default_rng(0), []
    settings = BufferSettings(capacity=24, n_streams=3, complete_episodes_only=complete)
    buffer = Buffer(settings, Rows(), lambda nbytes, is_in_use: reserved.append(nbytes))
    counts, given, waiting = [0] * 3, [], [[], [], []]
    for _ in range(200):
        stream, count = int(rng.integers(3)), int(rng.choice([1, 2, 5, 30]))
        rows = steps(count, counts[stream], episode=7) | {"streams": np.full(count, stream)}
        counts[stream] += count
        for column in ("a", "b"):
            rows[f"extras/{column}"] = np.array(["x" * size for size in rng.integers(0, 60, count)], object)
        for is_end, *strings in zip(rows["terminals"], rows["extras/a"], rows["extras/b"], strict=True):
            given.append(strings)
            waiting[stream] = [] if is_end or not complete else waiting[stream] + strings
        buffer.add(buffer.check(rows, []), AddOptions())
        granted = reserved[-1]
        buffer.catch_up()
        assert complete or buffer.nbytes <= granted
        rings, table = buffer.contents.rings, buffer.contents.table
        used = rings.used_rows()
        kept = [[table.texts[name][table.host[name][row]] for name in "ab"] for row in used]
        assert kept == [given[step] for step in rings.ids_at(used)]
        wanted = {string for strings in kept + waiting for string in strings}
        assert sorted(filter(None, table.texts["a"])) == sorted(wanted - {""})


def test_a_string_for_each_step_stays_bounded_in_memory_and_on_disk(server, client, name):
    buffer, sizes = client.create_buffer(name, 2000), []
    for start in range(0, 40_000, 500):
        buffer.add(**told(500, start, length=1000))
        sizes.append(buffer.info.nbytes)
    assert 2000 * 1000 < sizes[-1] == sizes[10] < 2000 * 1500
    assert sum(path.stat().st_size for path in server.store.glob(f"buffers/{name}*")) < 3 * sizes[-1]
    buffer.delete()


def test_strings_count_against_the_limit_and_never_leave_a_buffer_stuck(pinned):
    client = pinned.client()
    ring = client.create_buffer("ring", 40)
    with pytest.raises(replayserve.TooLarge, match="max_buffer_bytes"):
        ring.add(**told(50, length=60_000))
    ring.add(**told(40, length=60_000))
    episodes = client.create_buffer("episodes", 100, complete_episodes_only=True)
    with pytest.raises(replayserve.TooLarge, match="text"):
        for added in range(99):
            episodes.add(**told(1, added, length=60_000))
    episodes.add(**told(1, added, length=60_000, episode=added + 1))  # it ends the waiting episode
    assert len(episodes) == added + 1 and ring.info.nbytes + episodes.info.nbytes > LIMIT
    ring.add(**told(10, 40, length=60_000))  # the evicted strings pay for these
    assert [task[:2] for task in held(ring)] == [str(number) for number in range(10, 50)]
    ring.delete()
    episodes.delete()


def test_acknowledged_text_survives_a_kill_and_a_retry_is_stored_once(pinned):
    client = pinned.client()
    ring = client.create_buffer("killed", 6, n_streams=2)
    episodes = client.create_buffer("waiting", 20, complete_episodes_only=True)
    emptied = client.create_buffer("emptied", 6)
    for start in range(0, 10, 2):
        ring.add(**told(2, start))
    episodes.add(**told(5, episode=3))
    emptied.add(**told(3))
    emptied.reset()
    emptied.add(**told(1, 7))
    meta = {"writer": "actor", "sequence": 1, "texts": {"extras/task": ["ten", "eleven"]}}
    body = frame.encode(meta, steps(2, 10) | {"extras/task": np.arange(2)})
    first = pinned.http("POST", "/v1/buffers/killed/steps", body).body
    size = ring.info.nbytes
    pinned.restart(signal.SIGKILL)
    assert pinned.http("POST", "/v1/buffers/killed/steps", body).body == first
    assert held(ring) == ["6", "7", "8", "9", "ten", "eleven"] and ring.info.nbytes == size
    episodes.add(**told(1, 5, episode=3))
    assert held(episodes) == list("012345") and held(emptied) == ["7"]


def test_journals_in_formats_2_and_3_open_whole_and_take_writes(pinned):
    client = pinned.client()
    plain, robot = client.buffer("plain"), client.buffer("robot")
    assert held(plain, "rewards") == [[2], [3], [4], [5]] and plain.info.action_parts == {}
    assert plain.add(**steps(1, 6)).episode_start_ids.tolist() == [0]
    assert robot.info.action_parts == {"arm": [0, 2], "grip": [2, 3]}
    assert held(robot) == ["open", "öffne 抽屉", "", "close"] and held(robot, "mission") == ["go"] * 4
    assert held(robot, "actions") == [[number, number, 1] for number in range(2, 6)]
    actions = {"grip": np.float32([0]), "arm": np.float32([[6, 6]])}
    robot.add(**steps(1, 6) | {"actions": actions}, extras={"task": "open", "mission": "stop"})
    assert held(robot) == ["öffne 抽屉", "", "close", "open"] and held(robot, "actions")[-1] == [6, 6, 0]


def test_only_a_buffer_that_needs_format_3_is_stored_in_it(server, client, name):
    parts = {"actions": {"arm": np.zeros(1)}}
    for suffix, rows, version in [
        ("plain", steps(1), 2),
        ("text", told(1), 3),
        ("parts", steps(1) | parts, 3),
    ]:
        client.create_buffer(f"{name}-{suffix}", 4).add(**rows)
        # The server holds the journal's lock, so a copy is opened.
        copies = server.store.parent / f"{name}-{suffix}"
        copies.mkdir()
        for file in server.store.glob(f"buffers/{name}-{suffix}.sqlite*"):
            shutil.copy(file, copies)
        with closing(sqlite3.connect(copies / f"{name}-{suffix}.sqlite")) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (version,)


@pytest.mark.parametrize(
    ("change", "state", "cause"),
    [
        ("SELECT 1", "ok", ""),
        (
            "UPDATE texts SET strings = CAST(replace(strings, 'close', 'klose') AS BLOB)",
            "damaged",
            "checksum",
        ),
        ("DELETE FROM texts WHERE last_id = 5", "damaged", "text of step 5 is missing"),
        ("PRAGMA user_version = 2", "damaged", "tables"),
        ("PRAGMA user_version = 5", "unreadable", "format 5, from a later release"),
    ],
)
def test_verify_checks_the_text_of_a_journal(tmp_path, change, state, cause):
    shutil.unpack_archive(Path(__file__).with_name("journal-3.zip"), tmp_path)
    with closing(sqlite3.connect(tmp_path / "buffers/robot.sqlite")) as database, database:
        database.execute(change)
    found = states(tmp_path)["robot"]
    assert found[0] == state and cause in found[1]
