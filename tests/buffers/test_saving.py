"""Draws and priority updates go on while a buffer's journal is synced, and adds wait for that."""

import asyncio
import threading

import numpy as np
import pytest

from buffers.support import steps
from replayserve_app.buffers.journal import Journal
from replayserve_app.buffers.options import AddOptions, BufferSettings
from replayserve_app.buffers.rings import ItemShape
from replayserve_app.buffers.served import ServedBuffers
from replayserve_app.datasets.placement import LocalPlacement
from replayserve_app.runtime.settings import Settings


@pytest.mark.parametrize("updates", [1, 5], ids=["appended to the log", "replacing the log"])
def test_an_update_during_a_save_is_in_the_next_one(tmp_path, monkeypatch, updates):
    buffers = ServedBuffers(Settings(data_dir=tmp_path), LocalPlacement("cpu"))
    shared = buffers.create("saved", BufferSettings(capacity=4, alpha=1.0), None)
    buffer, ids = shared.buffer, np.arange(4)
    buffer.add(buffer.check(steps(4), []), AddOptions())
    buffer.catch_up()
    for _ in range(updates):
        buffer.update_priorities(ids, np.full(4, 2.0))
    has_begun, may_end, save = threading.Event(), threading.Event(), Journal.save

    def slow_save(*arguments, **options):
        has_begun.set()
        assert may_end.wait(60)
        save(*arguments, **options)

    async def write():
        async with shared.turn(writes=True):
            return may_end.is_set()

    async def meanwhile():
        loop = asyncio.get_running_loop()
        saving = asyncio.create_task(shared.save(lambda: loop.run_in_executor(None, buffer.upkeep)))
        await asyncio.to_thread(has_begun.wait, 60)
        writing = asyncio.create_task(write())
        await asyncio.sleep(0)
        async with shared.turn():
            buffer.update_priorities(ids[:1], np.full(1, 7.0))
        may_end.set()
        assert (await asyncio.gather(saving, writing))[1], "the write did not wait"

    monkeypatch.setattr(Journal, "save", slow_save)
    asyncio.run(meanwhile())
    assert buffer.has_unsaved
    buffers.close()

    restored = ServedBuffers(Settings(data_dir=tmp_path), LocalPlacement("cpu"))
    assert restored.open("saved").buffer.contents.priorities.steps.priorities(ids).tolist() == [7, 2, 2, 2]
    restored.close()


def test_a_strided_draw_is_saved_such_that_earlier_releases_open_the_buffer(tmp_path):
    settings, shape = Settings(data_dir=tmp_path), ItemShape(0, 0, 2, stride=2, crosses=True)
    buffer = (
        ServedBuffers(settings, LocalPlacement("cpu"))
        .create("saved", BufferSettings(capacity=4, alpha=1.0), None)
        .buffer
    )
    buffer.add(buffer.check(steps(4), []), AddOptions())
    buffer.catch_up()
    buffer.contents.priorities.note_draw(shape)
    buffer.sampled += 1
    buffer.upkeep()
    state = buffer._journal.state()
    buffer.close()
    assert state["drawn_shape"] == [0, 0, 2] and ItemShape.from_state(state) == shape
    assert ItemShape.from_state(state | {"drawn_shape": [0, 1, 2]}) == ItemShape(0, 1, 2)
