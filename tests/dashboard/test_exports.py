"""Exporting from the page."""

import json
import shlex

import h5py
import numpy as np
import pytest

from dashboard.support import button, download, enter_token, expect, steps
from harness import Server, eventually

WRITE, READ = "write-secret", "read-secret"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """No other test runs jobs on it, so its scratch folder shows what these leave behind."""
    tokens = {"REPLAYSERVE_TOKEN": WRITE, "REPLAYSERVE_READ_TOKEN": READ}
    server = Server(tmp_path_factory.mktemp("guarded"), **tokens).start()
    yield server
    assert server.stop() == 0 and "Traceback" not in server.log


def episodes(count):
    return steps(np.zeros((10 * count, 2), np.float32))


def steps_in(downloaded):
    with h5py.File(downloaded.path()) as file:
        return len(file["rewards"])


def test_a_lossy_export_is_refused_and_then_offered_by_keyboard(visit, server, client, name):
    client.create(name, **episodes(2), extras={"costs": np.ones(20)})
    page = visit(server, f"/#/datasets/{name}", refusals=[422])
    notice = page.get_by_role("group", name=f"Export of {name}")
    button(page, "d3rlpy_legacy").press("Enter")
    expect(notice.get_by_role("alert")).to_contain_text("costs")
    page.keyboard.press("Tab")
    expect(button(page, "Export anyway (lossy)")).to_be_focused()
    with page.expect_download() as started:
        page.keyboard.press("Enter")
    with h5py.File(started.value.path()) as file:
        assert "costs" not in file
        assert "episode_terminals" in file

    expect(notice).to_contain_text("The d3rlpy_legacy export loses")
    expect(notice).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(notice).to_have_count(0)
    expect(button(page, "d3rlpy_legacy")).to_be_focused()


def test_an_export_tells_of_an_append_and_refuses_a_replaced_dataset(visit, server, client, name):
    dataset = client.create(name, **episodes(2))
    page = visit(server, f"/#/datasets/{name}", refusals=[409])
    notice = page.get_by_role("group", name=f"Export of {name}")
    expect(page.get_by_role("region", name="Export")).to_contain_text("the whole dataset, 2 episodes")
    dataset.append(**episodes(3))
    for choice, length in [("Export the first 2 episodes", 20), ("Export all 5 episodes", 50)]:
        button(page, "d4rl").click()
        expect(notice).to_contain_text("has grown from 2 episodes to 5 episodes")
        assert steps_in(download(page, choice)) == length
    client.create(name, **episodes(1), overwrite=True)
    button(page, "d4rl").click()
    expect(notice.get_by_role("alert")).to_contain_text("it was replaced")


def test_the_card_follows_the_view_and_exports_a_long_one(visit, server, client, name):
    info = server.http("GET", f"/v1/datasets/{client.create(name, **episodes(2)).name}").json
    page = visit(server, "/#/datasets/none", refusals=[404])
    choose = page.evaluate_handle(
        """async (info) => {
            const { exportCard } = await import("./static/js/transfers/exports.js");
            let view = null;
            const events = new EventTarget();
            document.body.append(exportCard({ info, events }, ["d4rl"], () => view));
            return (recipe) => ((view = recipe), events.dispatchEvent(new Event("viewchange")));
        }""",
        info,
    )
    card, view = page.get_by_role("region", name="Export", exact=True), {"task": 'it\'s $(a) `b` "c"\n'}
    choose.evaluate("(choose, view) => choose(view)", view)
    expect(card).to_contain_text("only the view")
    *_, flag, recipe = shlex.split(card.locator("pre").text_content())
    assert (flag, json.loads(recipe)) == ("--view", view)
    choose.evaluate("(choose, view) => choose(view)", {"episodes": [1] * 3000})
    expect(card.locator("pre")).to_have_count(0)
    assert steps_in(download(page, "d4rl")) == 10


def test_with_a_token_the_browser_downloads_the_file_and_cancel_stops_the_server(visit, guarded, name):
    count = 400_000  # Minari's episodes are written one by one, so these would take minutes.
    with guarded.client(token=WRITE) as client:
        client.create(name, **steps(np.zeros((count, 1), np.float32), terminals=np.arange(count) % 2 == 1))
    page = visit(guarded, f"/#/datasets/{name}", refusals=[422])
    enter_token(page, READ)
    downloaded = download(page, "d4rl")
    assert downloaded.url.startswith(f"{guarded.url}/v1/download?") and READ not in downloaded.url
    assert (downloaded.suggested_filename, steps_in(downloaded)) == (f"{name}.hdf5", count)
    eventually(lambda: not guarded.scratch_folders())
    assert guarded.log.count(f"{name}/export") == 1

    button(page, "minari").click()
    button(page, "Export anyway (lossy)").click()
    eventually(lambda: list((guarded.store / "scratch").glob("*/work/export/*")))
    page.get_by_role("link", name="replayserve").click()
    expect(page.get_by_role("link", name=name)).to_be_visible()
    page.go_back()
    button(page, "Cancel").click()
    eventually(lambda: "export-link 408" in guarded.log and not guarded.scratch_folders())
