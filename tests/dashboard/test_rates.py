"""The rates that pages show, beside what paced trainers and actors really did."""

import threading
import time
from bisect import bisect
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from dashboard.support import expect, steps, tile
from harness import eventually

NO_RATE = "\N{EN DASH}"
TEN_STEPS = steps(np.zeros((10, 2)), next_observations=np.zeros((10, 2)), terminals=np.zeros(10, bool))


class Paced:
    """Calls `work` in a thread `pace` times a second, or as often as a loaded machine lets it."""

    def __init__(self, work, pace):
        self._times, self._stopped = [], threading.Event()
        self._thread = threading.Thread(target=self._repeat, args=(work, pace))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def is_shown_by(self, text, scale=1):
        """Whether that is within a tenth of its real rate, in some three seconds that ended lately."""
        ends = time.monotonic() - np.arange(0, 2, 0.25)
        real = [scale * (bisect(self._times, end) - bisect(self._times, end - 3)) / 3 for end in ends]
        return text != NO_RATE and 0.9 * min(real) <= float(text.replace(",", "")) <= 1.1 * max(real)

    def _repeat(self, work, pace):
        due = time.monotonic()
        while not self._stopped.wait(due - time.monotonic()):
            work()
            self._times.append(time.monotonic())
            due = max(due + 1 / pace, time.monotonic())


def live_cells(page):
    """The texts of each row's rates, by its name."""
    return dict(
        page.locator("tr:has(td.live)").evaluate_all(
            """rows => rows.map(row => [
                row.querySelector("a").textContent,
                [...row.querySelectorAll(".live")].map(cell => cell.textContent),
            ])"""
        )
    )


def at_next_poll(page):
    """The cells as the poll before it left them, since a page asks again only once it has shown an answer."""
    with page.expect_request("**/v1/rates"):
        pass
    return live_cells(page)


def test_rates_match_steady_trainers_and_end_with_them(visit, server, client, name):
    pytest.importorskip("torch")
    source = client.dataset("pendulum").view(episodes=range(5))
    served, planned, resident, called = (source.copy(f"{name}-{number}") for number in range(4))
    buffer = client.create_buffer(name, 40)
    buffer.add(**TEN_STEPS)
    writer = buffer.writer()
    work = [
        (served, served.batches(256, gather="server").__next__, 10),
        (planned, planned.view(top_fraction=0.5).batches(256, gather="trainer").__next__, 50),
        (resident, resident.batches(256, gather="device", device="cpu").__next__, 25),
        (called, partial(called.sample, 8), 10),
        (buffer, buffer.batches(8, prefetch=64).__next__, 20),
    ]
    for _, step, _ in work:
        step()  # so that no trainer waits for another's libraries to load
    with ExitStack() as running:
        trainers = {handle.name: running.enter_context(Paced(step, pace)) for handle, step, pace in work}
        actor = running.enter_context(Paced(partial(writer.add, **TEN_STEPS), 20))
        page, polls = visit(server), []

        def has_been_right_for_three_polls():
            cells = at_next_poll(page)
            polls.append(
                trainers.keys() <= cells.keys()
                and all(trainer.is_shown_by(cells[key][-2]) for key, trainer in trainers.items())
                and actor.is_shown_by(cells[name][0], scale=10)
            )
            return polls[-3:] == [True] * 3

        eventually(has_been_right_for_three_polls, 120)
        rates = {rate["name"]: rate for rate in server.http("GET", "/v1/rates").json["rates"]}

    for dataset, plan in ((served, False), (planned, True)):
        options = {"batch_size": 256, "n_batches": 64, "plan": plan}
        reply = server.http("POST", "/v1/datasets/pendulum/sample", options)
        rate = rates[dataset.name]
        assert rate["bytes"] / rate["batches"] == pytest.approx(len(reply.body) / 64, rel=0.1)

    # The iterators are still open, and hold batches that they have fetched.
    eventually(lambda: {text for key in trainers for text in live_cells(page)[key]} == {NO_RATE})
    page.get_by_role("link", name=name, exact=True).press("Enter")
    expect(tile(page, "Full")).to_have_text("100%")
    expect(page.get_by_role("region", name="Columns")).to_contain_text("observations")


def test_a_restart_gives_an_idle_buffer_no_rate_and_a_trainer_its_own(visit, serve):
    server = serve()
    with server.client(timeout=180) as client:
        rows = np.zeros((20_000, 2))
        client.create_buffer("idle", len(rows)).add(
            **steps(rows, next_observations=rows, terminals=rows[:, 0] > 0)
        )
        batches = client.create("used", **steps(rows[:100])).batches(256)
        with Paced(batches.__next__, 10) as trainer:
            page = visit(server, refusals=["ERR_", 503])
            expect(page.get_by_role("row", name="idle")).to_contain_text("20,000")
            server.restart()
            client.create_buffer("later", 10)

            def has_recovered():
                cells = live_cells(page)
                assert cells["idle"] == [NO_RATE] * 3
                return "later" in cells and trainer.is_shown_by(cells["used"][0])

            eventually(has_recovered, 120)
            assert at_next_poll(page)["idle"] == [NO_RATE] * 3
