"""When a connection polls, against a clock that the test moves."""

from types import SimpleNamespace

import pytest

from replayserve._http import polling

LIMIT = 0.001


@pytest.fixture
def wait(monkeypatch):
    """wait(seconds) waits that long for a message, and gives the time that was spent in polling."""
    clock, state = SimpleNamespace(now=0.0), polling.Polling(LIMIT)
    monkeypatch.setattr(polling, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def wait(seconds, poll_seconds=1e-5):
        start = clock.now
        if state.start_waiting():
            while clock.now < start + seconds and state.may_go_on():
                clock.now += poll_seconds
        polled, clock.now = clock.now - start, max(clock.now, start + seconds)
        state.note_arrival()
        return polled

    return wait


def test_a_prompt_peer_is_polled_for_despite_one_late_message(wait):
    assert not wait(LIMIT / 2) and all(wait(LIMIT / 2) for _ in range(100))
    assert wait(1) == pytest.approx(LIMIT, rel=0.02)
    assert wait(LIMIT / 2)


def test_a_slow_peer_is_soon_left_alone(wait):
    for _ in range(1000):
        wait(LIMIT / 2)
    assert sum(wait(2 * LIMIT) for _ in range(100)) < 5 * LIMIT


def test_polling_is_rare_while_other_work_takes_the_core(wait):
    assert sum(bool(wait(LIMIT / 2, poll_seconds=LIMIT / 4)) for _ in range(1000)) < 50
