import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f
from harness import eventually
from replayserve import frame


def steps(*values, **changes):
    """Each goes from its value to the next higher one."""
    column = np.float32(values)[:, None]
    rows = {
        "observations": column,
        "actions": column,
        "rewards": column[:, 0],
        "next_observations": column + 1,
    }
    return rows | {"terminals": np.zeros(len(values), bool)} | changes


def shares(buffer, count=20_000):
    return np.bincount(buffer.sample(count, seed=0, step=0).indices) / count


def test_the_successor_at_a_time_limit_is_the_true_one(any_client, name):
    buffer = any_client.create_buffer(name, 8)
    buffer.add(**steps(1, 100, timeouts=[True, False]))
    batch = buffer.take([0, 1], n_steps=2)
    assert (batch.next_observations.ravel().tolist(), batch.terminals.any()) == ([2, 101], False)


def test_windows_cross_the_seam_but_not_the_write_head(any_client, name):
    buffer = any_client.create_buffer(name, 4)
    for value in range(6):
        buffer.add([value], [0.0], 0.0, terminals=False, next_observations=[value + 1])
    assert set(map(tuple, buffer.sample_windows(200, 2).observations[..., 0])) == {(2, 3), (3, 4), (4, 5)}
    padded, counts = np.unique(
        buffer.sample_windows(10_000, 3, pad_before=2, seed=0, step=0).observations[..., 0],
        axis=0,
        return_counts=True,
    )
    assert padded.tolist() == [[0, 0, 2], [0, 2, 3], [2, 3, 4], [3, 4, 5]] and counts == pytest.approx(
        2500, rel=0.08
    )


def test_a_huge_priority_leaves_no_trace(client, name):
    buffer = client.create_buffer(name, 8, alpha=1.0)
    buffer.add(**steps(0, 1))
    buffer.update_priorities([0], [1e20])
    assert shares(buffer).tolist() == [1]
    buffer.update_priorities([0], [1])
    assert shares(buffer) == pytest.approx([1 / 2] * 2, abs=0.02)
    buffer.add(**steps(2))
    assert shares(buffer) == pytest.approx([1 / 3] * 3, abs=0.02)


def test_draws_follow_priority_to_the_alpha(client, name):
    buffer = client.create_buffer(name, 8, alpha=0.5)
    buffer.add(**steps(0, 1, 2, 3, priorities=[1, 0, 4, 49]))
    assert shares(buffer) == pytest.approx([0.1, 0, 0.2, 0.7], abs=0.015)


def test_an_update_to_an_evicted_step_is_stale(client, name):
    buffer = client.create_buffer(name, 2, alpha=1.0)
    a, _ = buffer.add(**steps(0, 1)).ids
    buffer.add(**steps(2))
    assert buffer.update_priorities([a], [100.0]) == (0, 1)
    assert buffer.take([1, 2], beta=1.0).weights.ravel().tolist() == [1, 1]


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_bad_priority_refuses_the_whole_update(client, name, bad, wait):
    buffer = client.create_buffer(name, 2, alpha=1.0)
    buffer.add(**steps(0, 1))
    with pytest.raises(replayserve.InvalidRequest, match="row 1"):
        buffer.update_priorities([0, 1], [5, bad], wait=wait)
    assert buffer.take([0, 1], beta=1.0).weights.ravel().tolist() == [1, 1]


@pytest.mark.parametrize("prefetch", [0, 1, 4])
@pytest.mark.parametrize("is_busy", [False, True])
def test_an_update_rides_on_the_next_draw_and_prefetch_bounds_staleness(
    server, client, name, prefetch, is_busy, monkeypatch
):
    monkeypatch.setattr("replayserve._iterators.groups.Pace.is_busy", lambda _: is_busy)
    buffer = client.create_buffer(name, 2, alpha=1.0)
    buffer.add(**steps(0, 1))
    with buffer.batches(64, prefetch=prefetch) as batches:
        for wanted in [0, 1] * 5:
            buffer.update_priorities([wanted, 1 - wanted], [1, 0], wait=False)
            fresh = next(islice(batches, prefetch, None))
            assert set(fresh.indices) == {wanted}
        buffer.update_priorities([0, 1], [1, 0], wait=False)
    assert shares(server.client().buffer(name)).tolist() == [1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"observations": np.zeros((2, 2), np.float32)}, "shape"),
        ({"actions": np.zeros((2, 1))}, "float64"),
        ({"rewards": [0, np.nan]}, "row 1 has nan"),
        ({"rewards": [0]}, "one row per step"),
        ({"streams": [0, 2]}, "from 0 to 1"),
        ({"priorities": [1, -1]}, "row 1"),
        ({"terminals": [0, 2]}, "0 or 1"),
        ({"extras": {"costs": [0, 0]}}, "costs"),
    ],
)
def test_a_bad_add_is_refused_whole(client, name, change, cause):
    buffer = client.create_buffer(name, 8, n_streams=2, alpha=1.0)
    buffer.add(**steps(0, 10))
    before = buffer.info
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        buffer.add(**steps(1, 11) | change)
    assert buffer.info == before
    assert buffer.prev(buffer.add(**steps(1, 11)).ids).tolist() == [0, 1]


def test_a_capacity_that_cannot_fit_is_refused(client, name):
    with pytest.raises(replayserve.TooLarge, match="capacity"):
        client.create_buffer(name, 10**13)
    buffer, wide = client.create_buffer(name, 10**7), np.zeros((1, 10**6), np.float32)
    with pytest.raises(replayserve.TooLarge, match="capacity"):
        buffer.add(**steps(0, observations=wide, next_observations=wide))
    assert buffer.add(**steps(0)).ids.tolist() == [0]
    buffer.delete()
    with pytest.raises(replayserve.NotFound):
        len(buffer)


def test_restarts_keep_ids_evictions_priorities_and_receipts(serve):
    server = serve()
    client = server.client()
    buffer, _ = client.create_buffer("ring", 5, alpha=1.0), client.create_buffer("volatile", 5, durable=False)
    body = frame.encode({"writer": "actor", "sequence": 1}, steps(0, 1, 2))
    first = server.http("POST", "/v1/buffers/ring/steps", body).body
    for values, held in [((), range(3)), ((3, 4), range(5)), ((5, 6), range(2, 7))]:
        for value in values:
            buffer.add(**steps(value))
        server.restart(signal.SIGKILL)
        assert server.http("POST", "/v1/buffers/ring/steps", body).body == first
        assert buffer.ids().tolist() == buffer.take(buffer.ids()).rewards.ravel().tolist() == list(held)
    buffer.update_priorities([6], [4])
    time.sleep(2.5)
    server.restart(signal.SIGKILL)
    assert buffer.add(**steps(7)).episode_start_ids.tolist() == [0]
    assert buffer.take(buffer.ids(), beta=1.0).weights.ravel().tolist() == [1, 1, 1, 0.25, 0.25]
    assert [info.name for info in client.buffers()] == ["ring"]


def test_disk_use_is_a_small_multiple_of_the_capacity(server, client, name):
    buffer, wide = client.create_buffer(name, 4000), np.ones((200, 256), np.float32)
    for _ in range(600):
        buffer.add(**steps(*range(200), observations=wide, next_observations=wide))
    assert sum(path.stat().st_size for path in server.store.glob(f"buffers/{name}*")) < 3 * buffer.info.nbytes


def test_sampling_waits_for_min_size(client, name):
    buffer = client.create_buffer(name, 8, min_size=2)
    buffer.add(**steps(0))
    with pytest.raises(replayserve.Timeout, match="min_size is 2"):
        buffer.sample(1, timeout=0.05)
    with ThreadPoolExecutor(60) as pool:  # more than the server has threads
        waiting = [pool.submit(buffer.sample, 4) for _ in range(60)]
        time.sleep(0.3)
        assert not any(future.done() for future in waiting)
        buffer.add(**steps(1))
        assert [len(future.result()) for future in waiting] == [4] * 60


def test_samples_per_insert_holds_back_whichever_side_is_ahead(client, name):
    buffer = client.create_buffer(name, 100, samples_per_insert=2, slack=4)
    buffer.add(**steps(0, 1, 2))
    with pytest.raises(replayserve.Timeout, match="fallen behind"):
        buffer.add(**steps(3), timeout=0.05)
    buffer.sample(10)
    with pytest.raises(replayserve.Timeout, match="samples_per_insert"):
        buffer.sample(1, timeout=0.05)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(buffer.sample, 40)
        for value in range(3, 23):
            buffer.add(**steps(value))
        assert len(large.result()) == 40


def test_a_rate_limit_lets_a_waiting_trainer_have_each_batch_as_it_is_due(client, name, monkeypatch):
    monkeypatch.setattr("replayserve._iterators.groups.Pace.is_busy", lambda _: False)
    buffer = client.create_buffer(name, 100, samples_per_insert=8, slack=4)
    with buffer.batches(8, prefetch=1, timeout=10) as batches:
        for value in range(10):
            buffer.add(**steps(value))
            assert len(next(batches)) == 8


def test_a_step_that_starts_no_window_is_refused_with_a_remedy_that_applies(client, name):
    buffer = client.create_buffer(name, 10)
    buffer.add(**steps(0, 1, 2))
    with pytest.raises(replayserve.InvalidRequest, match=r"step 1;.* on the stride of 2"):
        buffer.take_windows([0, 1], 1, stride=2)
    with pytest.raises(replayserve.InvalidRequest, match="step 2; give an earlier step"):
        buffer.take_windows([2], 3, cross_episodes=True)


def test_a_writer_copies_batches_and_flushes(server, client, name):
    buffer, reused = client.create_buffer(name, 2000, n_streams=2), np.zeros(1, np.float32)
    with buffer.writer(stream=1, flush_seconds=60) as writer:
        for value in range(700):
            reused[0] = value
            writer.add(reused, 0, 1.0, terminals=False, next_observations=reused + 1)
    assert buffer.to_dataset(name)[0].observations.ravel().tolist() == list(range(700))
    idle = buffer.writer(stream=0)
    idle.add(reused, 0, 1.0, terminals=True, next_observations=reused)
    eventually(lambda: len(buffer) == 701)
    with pytest.raises(replayserve.Closed):
        writer.add(reused, 0, 1.0, terminals=False, next_observations=reused)


def test_a_writer_raises_what_failed(client, name):
    buffer = client.create_buffer(name, 8)
    with pytest.raises(replayserve.InvalidRequest, match="finite"), buffer.writer() as writer:
        writer.add(**steps(0, rewards=[np.inf]))
    assert len(buffer) == 0


def test_extend_keeps_episodes_apart(client, name):
    dataset = client.create(
        name, **file_f(), extras={"costs": np.arange(8.0), "infos": {"qpos": np.zeros(8)}}
    )
    first, second = (
        client.create_buffer(name, 20, n_streams=2),
        client.create_buffer(f"{name}-2", 20, complete_episodes_only=True),
    )
    first.extend(dataset)
    second.extend(first)
    options = {
        "n_steps": 3,
        "fields": [
            "observations",
            "next_observations",
            "actions",
            "rewards",
            "terminals",
            "intervals",
            "costs",
        ],
    }
    for buffer in (first, second):
        oracle.assert_same(buffer.take(buffer.ids(), **options), dataset.take(range(6), **options))
    assert first.take([1])[0].next_transition.next_transition is None


def test_links_agree_with_tianshou(client, name):
    data = pytest.importorskip("tianshou.data")
    theirs, ours = data.VectorReplayBuffer(21, 3), client.create_buffer(name, 21, n_streams=3)
    rng, values, id_at = np.random.default_rng(0), np.float32([0, 1000, 2000]), np.zeros(21, int)
    for _ in range(80):
        streams = np.flatnonzero(rng.random(3) < 0.7)
        if not len(streams):
            continue
        rows = steps(
            *values[streams],
            terminals=rng.random(len(streams)) < 0.12,
            timeouts=rng.random(len(streams)) < 0.08,
        )
        values[streams] += 1
        keys = {
            "obs": "observations",
            "act": "actions",
            "rew": "rewards",
            "obs_next": "next_observations",
            "terminated": "terminals",
            "truncated": "timeouts",
        }
        slots, returns, lengths, _ = theirs.add(
            data.Batch({key: rows[own] for key, own in keys.items()}, info={}), streams
        )
        added = ours.add(**rows, streams=streams)
        id_at[slots], held = added.ids, theirs.sample_indices(0)
        assert (added.episode_returns.tolist(), added.episode_lengths.tolist()) == (
            returns.tolist(),
            lengths.tolist(),
        )
        assert ours.prev(id_at[held]).tolist() == id_at[theirs.prev(held)].tolist()
        assert ours.next(id_at[held]).tolist() == id_at[theirs.next(held)].tolist()
        assert ours.unfinished().tolist() == id_at[theirs.unfinished_index()].tolist()


def test_waiting_steps_count_against_memory_and_a_buffer_that_no_longer_fits_can_be_deleted(serve):
    server = serve("--set=max_buffer_bytes=200kB")
    buffer = server.client().create_buffer("waiting", 1000, n_streams=50, complete_episodes_only=True)
    with pytest.raises(replayserve.TooLarge, match="waiting steps"):
        for stream in range(50):
            buffer.add(**steps(*range(900)), streams=stream)
    server.arguments.append("--set=max_buffer_bytes=10kB")
    assert server.restart().client().buffers() == []
    buffer.delete()
    assert len(server.client().create_buffer("waiting", 10)) == 0


def test_a_timeout_names_the_setting_that_held_the_call_back(client, server, name):
    with pytest.raises(replayserve.Timeout) as empty:
        client.create_buffer(f"{name}-empty", 10).sample(1, timeout=0)
    with pytest.raises(replayserve.Timeout) as small:
        client.create_buffer(name, 10, min_size=5).sample(1, timeout=0)
    assert (empty.value.setting, small.value.setting) == (None, "min_size")
    answer = server.http("POST", f"/v1/buffers/{name}/sample", {"batch_size": 1, "timeout": 0})
    assert (answer.status, answer.json["code"], answer.json["setting"]) == (408, "timeout", "min_size")
