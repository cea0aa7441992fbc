"""Pages follow the server, say when they cannot, and act only on what they show."""

import signal

import numpy as np
import pytest

import replayserve
from dashboard.support import button, expect, readings, run_snippet, steps, tile
from harness import eventually

NO_RATE = "\N{EN DASH}"


def still(count):
    """Steps for a buffer, in which nothing moves."""
    return steps(np.zeros((count, 2)), next_observations=np.zeros((count, 2)), actions=np.zeros(count, int))


def delete(page):
    """Gives the question that was asked."""
    questions = []
    page.once("dialog", lambda question: (questions.append(question.message), question.accept()))
    button(page, "Delete").click()
    return eventually(lambda: page.title() and questions)[0]


def test_a_page_looks_stale_while_the_server_hangs_or_is_down_and_then_recovers(visit, serve):
    server = serve()
    with server.client() as client:
        dataset = client.create("first", **steps(np.zeros((20, 2))))
        client.create("second", **steps(np.zeros((30, 2))))
        page = visit(server, "/#/datasets/first", refusals=["net::ERR_", 503])
        eventually(lambda: dataset.sample(1) and tile(page, "Batches/s").inner_text() != NO_RATE, 60)
    stale = page.get_by_text("Not up to date")

    server.process.send_signal(signal.SIGSTOP)
    try:
        page.get_by_role("region", name="Attributes").scroll_into_view_if_needed()
        expect(stale).to_be_in_viewport()
        assert page.locator(".rate").all_inner_texts() == [NO_RATE] * 2
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(stale).to_be_hidden()

    other = visit(server, refusals=["net::ERR_", 503])
    expect(other.get_by_role("link", name="second")).to_be_visible()
    server.stop()
    other.get_by_role("link", name="second").click()
    expect(other.get_by_text("Not up to date")).to_contain_text("does not answer")
    button(page, "Episode 1").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(stale).to_be_in_viewport()
    server.start()
    expect(readings(page, "rewards")).to_have_text("10")
    expect(tile(other, "Episodes")).to_have_text("3")
    expect(stale).to_be_hidden()


def test_only_the_dataset_that_the_page_shows_is_deleted(visit, server, client, name):
    first = client.create(name, **steps(np.zeros((10, 2))))
    page = visit(server, f"/#/datasets/{name}", refusals=[404, 409])
    expect(tile(page, "Episodes")).to_have_text("1")
    second = client.create(name, **steps(np.ones((20, 2))), overwrite=True)
    assert first.fingerprint in delete(page)
    expect(page.get_by_text("was not deleted, because it has changed")).to_be_visible()
    button(page, "Show it as it is now").click()
    expect(tile(page, "Episodes")).to_have_text("2")

    second.append(**steps(np.ones((10, 2))))
    delete(page)
    expect(page.get_by_text("was not deleted")).to_be_visible()
    expect(page.get_by_text("has changed, and has 3 episodes now")).to_be_visible()
    button(page, "Show it as it is now").click()
    expect(tile(page, "Episodes")).to_have_text("3")
    assert second.fingerprint in delete(page)
    expect(page.get_by_role("link", name="pendulum", exact=True)).to_be_visible()
    page.go_back()
    expect(page.get_by_text(f"{name} is not on this server")).to_be_visible()


def test_a_damaged_dataset_is_shown_as_such_and_can_be_deleted(visit, server, client, name):
    client.create(name, **steps(np.zeros((10, 2))))
    (server.store / "datasets" / name / "manifest.json").write_text("{")
    page = visit(server, refusals=[422])
    expect(page.locator(".notice", has_text=name).locator(".badge")).to_have_text("damaged")
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("alert")).to_contain_text("manifest.json cannot be parsed")
    delete(page)
    expect(page.get_by_role("link", name="pendulum", exact=True)).to_be_visible()
    assert name not in [entry.name for entry in client.unavailable()]


def test_a_buffer_shows_its_present_settings_its_waiting_steps_and_its_warnings(
    visit, server, client, name, capsys
):
    client.create_buffer(name, 50)
    page = visit(server, f"/#/buffers/{name}", refusals=[404])
    settings = page.get_by_role("region", name="Settings")
    expect(settings).to_contain_text("capacity50")
    run_snippet(page)
    assert "it is empty" in capsys.readouterr().out

    client.delete_buffer(name)
    buffer = client.create_buffer(name, 70, complete_episodes_only=True, alpha=0.5)
    buffer.add(**still(7))
    expect(settings).to_contain_text("capacity70")
    expect(page.locator(".page-title")).to_contain_text("prioritized")
    expect(tile(page, "Waiting")).to_have_text("7")

    with pytest.warns(replayserve.BufferWarning):
        buffer.add(**still(25) | {"actions": np.full(25, -1)})
    expect(page.locator("main .notice.warn")).to_contain_text([buffer.info.warnings[0]["message"]])
    run_snippet(page)
    assert capsys.readouterr().out.startswith("(256, 1)")
    page.get_by_role("link", name="Replay buffers").click()
    expect(page.get_by_role("row", name=name)).to_contain_text("1 warning27 / 705 waiting")
