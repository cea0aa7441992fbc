"""How rates follow from requests and reports, on a clock that the tests set."""

from itertools import pairwise

import numpy as np
import pytest

from replayserve._meter import Meter, Run
from replayserve_app.runtime.rates import Flow, Rates

ANYONE = Flow("dataset", "data", "batches")


def rate_at(rates, now):
    return sum(entry["batches"] for entry in rates.listing(now))


def polled(times, polls, amount=1, flow=ANYONE):
    """The rate at each poll, with a request at each of `times`."""
    rates, found = Rates(), []
    for before, now in pairwise([-1, *polls]):
        for at in sorted(at for at in times if before < at <= now):
            rates.count(flow, at, amount, 0)
        rates.upkeep(now)
        found.append(rate_at(rates, now))
    return found


def steady(pace, start, stop):
    return np.arange(start, stop, 1 / pace)


@pytest.mark.parametrize("pace", [0.02, 0.2, 0.6, 1, 3.9, 10, 50, 2000])
def test_a_steady_client_has_its_rate_at_every_poll_and_none_once_it_stops(pace):
    warm, stop = max(3, 2 / pace), max(10, 6 / pace)
    times = steady(pace, 0, stop)
    polls = np.arange(0.1, stop, 0.7)
    for now, rate in zip(polls, polled(times, polls), strict=True):
        assert rate == pytest.approx(pace) or (now < warm and rate == 0)
    assert polled(times, [times[-1] + 1.25 * max(1 / pace, 0.6) + 2.6]) == [0]


@pytest.mark.parametrize("times", [[0], [0, 20], steady(1000, 0, 1), [0, 0.3, 20, 20.3]])
def test_single_requests_and_bursts_have_no_rate(times):
    assert set(polled(times, np.arange(0, 30, 0.5))) == {0}


def test_a_pause_is_left_out_of_the_rate_that_follows_it():
    found = polled([*steady(50, 0, 10), *steady(20, 16, 30)], np.arange(13, 30, 0.5))
    assert set(np.round(found, 6)) == {0, 20} and min(found[12:]) > 0


def test_bursts_at_a_steady_rhythm_are_averaged():
    times = [start + offset for start in range(0, 60, 5) for offset in np.linspace(0, 0.4, 10)]
    assert polled(times, np.arange(15.5, 59, 1)) == pytest.approx([2] * 44, rel=0.1)


def test_slow_clients_that_cannot_be_told_apart_add_up():
    times = [*steady(0.2, 0, 100), *steady(0.3, 1, 100)]
    assert polled(times, np.arange(30, 99, 1.5)) == pytest.approx([0.5] * 46, rel=0.1)


def test_a_client_that_fetches_ahead_without_reporting_settles_on_its_rate():
    """These are the times at which release 0.1.0 asks for 97 batches, if it hands out 10 a second."""
    times = [0, 0, 0.1, 0.5, 2.1, *steady(10 / 97, 8.5, 100)]
    found = polled(times, np.arange(0, 99, 1.5), amount=97, flow=ANYONE._replace(sender="seed"))
    assert max(found) < 12.5 and found[19:] == pytest.approx([10] * 47)


def test_trainers_add_up_and_a_killed_one_is_dropped():
    rates, slow = Rates(), Meter()
    for at in (0, 5, 10):
        slow.note(at, 1, 1000)
    rates.report(ANYONE._replace(sender="slow"), 11, slow.run().shifted(-11))
    rates.report(ANYONE._replace(sender="quick"), 12, Run(-3, 0, 3, 50, 10))
    (entry,) = rates.listing(12.5)
    assert (entry["batches"], entry["bytes"]) == pytest.approx((50.2, 210))
    assert (rate_at(rates, 14.5), rate_at(rates, 15.5)) == (50, 0)


def test_trainers_that_follow_each_other_do_not_add_up():
    """The workers of a DataLoader do so, here with epochs of a second."""
    rates = Rates()
    for now in range(1, 10):
        rates.report(ANYONE._replace(sender=str(now)), now, Run(-1, 0, 0, 40, 0))
        assert rate_at(rates, now + 0.5) == pytest.approx(40 if now > 1 else 0)


def test_workers_add_up_requests_and_keep_a_trainers_latest_report(tmp_path, monkeypatch):
    workers = []
    for pid in (1, 2):
        with monkeypatch.context() as patch:
            patch.setattr("os.getpid", lambda pid=pid: pid)
            workers.append(Rates(tmp_path))
    for number, at in enumerate(steady(20, 0, 5)):
        workers[number % 2].count(ANYONE, at, 1, 0)
    for worker, now, pace in zip(workers, (4, 5), (300, 100), strict=True):
        worker.report(ANYONE._replace(sender="trainer"), now, Run(-3, 0, 3, pace, 0))
        worker.upkeep(5)
    assert [rate_at(worker, 5.2) for worker in workers] == pytest.approx([120, 120])
    assert rate_at(workers[0], 9) == 0  # although the other worker has died, and left its file


def test_endless_new_senders_take_bounded_memory_and_still_count():
    rates = Rates()
    for number, at in enumerate(steady(1000, 0, 6)):
        rates.count(ANYONE._replace(sender=str(number)), at, 2, 0)
    assert rate_at(rates, 6) == pytest.approx(2000) and len(rates._meters) < 1100
    rates.upkeep(1000)
    assert not rates._meters
