import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

WRITERS, EPISODE, WIDTH, RING = 8, 13, 32, 3000


def rows(stream, start, stop):
    """Every number of a step follows from its stream and its count, so a torn row shows."""
    counts = np.arange(start, stop)
    observations = (counts + stream / 16).astype(np.float32)[:, None].repeat(WIDTH, axis=1)
    ends = counts % EPISODE == EPISODE - 1
    following = np.where(ends[:, None], -observations, observations + 1)
    return {
        "observations": observations,
        "actions": observations[:, :2],
        "rewards": observations[:, 0],
        "next_observations": following,
        "terminals": ends,
    }


def test_twenty_kills_lose_no_acknowledged_step_and_store_none_twice(serve):
    server = serve()
    client = server.client(timeout=120)
    buffer, done = (
        client.create_buffer("shared", WRITERS * RING, n_streams=WRITERS, min_size=200),
        threading.Event(),
    )

    def write(stream):
        ids, rng = [], random.Random(stream)
        while not done.is_set():
            ids += buffer.add(
                **rows(stream, len(ids), len(ids) + rng.randint(1, 40)), streams=stream
            ).ids.tolist()
            time.sleep(0.002)
        return ids

    def sample():
        count = 0
        while not done.is_set():
            batch = buffer.sample(128, n_steps=3, gamma=0.0)
            first, k = batch.observations[:, :1], batch.intervals
            assert (
                (batch.observations == first).all()
                and (batch.actions == first).all()
                and (batch.rewards == first).all()
            )
            assert (first // 1 % EPISODE + k <= EPISODE).all()
            assert (batch.next_observations == np.where(batch.terminals, -(first + k - 1), first + k)).all()
            count += 1
        return count

    with ThreadPoolExecutor(WRITERS + 2) as pool:
        writers, samplers = (
            [pool.submit(write, stream) for stream in range(WRITERS)],
            [pool.submit(sample) for _ in range(2)],
        )
        try:
            for pause in np.random.default_rng(0).uniform(0.05, 0.4, 20):
                added = buffer.info.total_added
                # Enough that the rings wrap around, however slow the machine is.
                while buffer.info.total_added <= added + WRITERS * RING // 20:
                    time.sleep(0.02)
                time.sleep(pause)
                server.kill()
                server.start()
        finally:
            done.set()
    assert all(sampler.result() > 20 for sampler in samplers)
    acknowledged = [writer.result() for writer in writers]
    # Ids count stored steps, so a step that was lost or stored twice would leave a repeat or a gap.
    assert sorted(step_id for ids in acknowledged for step_id in ids) == list(range(buffer.info.total_added))
    assert max(map(len, acknowledged)) > RING
    for stream, ids in enumerate(acknowledged):
        held = buffer.take(ids[-RING:]).as_dict()
        for field, expected in rows(stream, max(0, len(ids) - RING), len(ids)).items():
            assert (held[field].reshape(expected.shape) == expected).all()
