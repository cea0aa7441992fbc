"""Uploading from the page."""

import csv
import signal

import numpy as np
import psutil
import pytest

from dashboard.support import (
    MARKUP,
    button,
    expect,
    pick_file,
    pictures,
    random_images,
    readings,
    steps,
    tile,
    write_d4rl,
)
from harness import Server, eventually, suspending_parsers


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """A test decides how long this server reads a file."""
    folder = tmp_path_factory.mktemp("slow")
    server = Server(folder, "--set=max_upload_bytes=1MB", **suspending_parsers(folder))
    yield server.start()
    assert server.stop() == 0 and "Traceback" not in server.log


def waiting_parser(server):
    (parser,) = eventually(psutil.Process(server.process.pid).children)
    eventually(lambda: parser.status() == psutil.STATUS_STOPPED)
    return parser


def warns_of_leaving(page):
    return page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def test_a_file_is_uploaded_and_an_episode_played(visit, server, name, tmp_path):
    images = random_images(30, 3, 8, 6)
    page = visit(server)
    form = pick_file(page, write_d4rl(tmp_path / f"{name}.hdf5", steps(images)))
    button(form, "Upload").click()

    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(tile(page, "Episodes")).to_have_text("3")
    expect(page.locator(".histograms canvas")).to_have_count(4)
    expect(page.get_by_label("Histogram of returns: 45 to 245")).to_be_visible()

    button(page, "Episode 2").click()
    expect(readings(page, "rewards")).to_have_text("20")
    np.testing.assert_array_equal(pictures(page), [images[20].transpose(1, 2, 0)])
    button(page, "Play").click()
    expect(page.locator(".position")).to_have_text("step 9 / 9")
    expect(button(page, "Play")).to_be_visible()
    expect(readings(page, "rewards")).to_have_text("29")
    np.testing.assert_array_equal(pictures(page), [images[29].transpose(1, 2, 0)])


def test_a_dropped_file_is_read_with_the_chosen_options(visit, server, client, name, tmp_path):
    columns = steps(np.zeros((20, 2), np.float32), actions=np.arange(20.0) % 3)
    content = list(write_d4rl(tmp_path / "file.hdf5", columns).read_bytes())
    page = visit(server)
    expect(button(page, "Upload")).to_be_visible()
    dragged = page.evaluate_handle(
        """content => {
            const dragged = new DataTransfer();
            dragged.items.add(new File([new Uint8Array(content)], "my run (2).hdf5"));
            return dragged;
        }""",
        content,
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dragged})
    form = page.get_by_role("dialog")
    expect(form.get_by_label("Name", exact=True)).to_have_value("my-run--2-")
    form.get_by_label("Name", exact=True).fill(name)
    form.get_by_text("Reader options").click()
    form.get_by_label("discrete_action").select_option("true")
    form.get_by_label("action_size").fill("5")
    button(form, "Upload").click()

    expect(tile(page, "Actions")).to_have_text("5 discrete")
    expect(page.get_by_role("region", name="Actions")).to_contain_text("3 in use")
    assert client.dataset(name).get_action_size() == 5


def test_refused_uploads_are_explained_and_a_name_is_replaced_only_on_request(
    visit, server, client, name, tmp_path
):
    client.create(name, **steps(np.zeros((10, 2))))
    page = visit(server, f"/#/datasets/{name}", refusals=[409, 422])
    (tmp_path / "notes.txt").write_text("not a dataset")
    form = pick_file(page, tmp_path / "notes.txt")
    button(form, "Upload").click()
    expect(form.get_by_role("alert")).to_contain_text("notes.txt is not")
    page.keyboard.press("Escape")

    form = pick_file(page, write_d4rl(tmp_path / f"{name}.hdf5", steps(np.zeros((40, 2)))))
    button(form, "Upload").click()
    expect(form.get_by_role("alert")).to_contain_text(f"{name} exists")
    form.get_by_label("Replace").check()
    button(form, "Upload").click()
    expect(tile(page, "Episodes")).to_have_text("4")


def test_cancel_stops_an_upload_while_it_is_sent_and_while_it_is_parsed(visit, slow, name, tmp_path):
    path = write_d4rl(tmp_path / f"{name}.hdf5", steps(np.zeros((1000, 100))))
    page = visit(slow)
    form = pick_file(page, path)
    button(form, "Upload").click()
    parser = waiting_parser(slow)
    expect(form).to_contain_text("The server is reading the file")
    assert warns_of_leaving(page)
    button(form, "Cancel").click()
    eventually(lambda: not parser.is_running() and not slow.scratch_folders())
    assert not warns_of_leaving(page)

    if page.context.browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can slow an upload down")
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    crawl = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 10_000}
    network.send("Network.emulateNetworkConditions", crawl)
    button(pick_file(page, path), "Upload").click()
    eventually(lambda: list((slow.store / "scratch").glob("*/work/body")))
    page.keyboard.press("Escape")
    button(page.get_by_role("group", name=f"Upload of {path.name}"), "Cancel").click()
    eventually(lambda: not slow.scratch_folders())
    assert slow.http("GET", f"/v1/datasets/{name}").status == 404


def test_the_outcome_is_shown_after_the_dialog_was_closed(visit, slow, name, tmp_path):
    (path := tmp_path / "run.csv").write_text("obs,push,reward,done\n0,1,0,0\n1,0,1,1\n")
    page = visit(slow, refusals=[404, 422])
    form, notice = pick_file(page, path), page.get_by_role("group", name="Upload of run.csv")
    form.get_by_label("Name", exact=True).fill(name)
    button(form, "Upload").click()
    parser = waiting_parser(slow)
    page.keyboard.press("Escape")
    expect(notice).to_contain_text("The server is reading the file")
    parser.send_signal(signal.SIGCONT)
    expect(notice.get_by_role("alert")).to_contain_text("run.csv is missing 'actions'")

    button(notice, "Back to the form").click()
    expect(form.get_by_label("Name", exact=True)).to_have_value(name)
    expect(form.get_by_role("group", name="actions")).to_contain_text("push")
    button(form, "Upload").click()
    parser = waiting_parser(slow)
    button(form, "Close").click()
    page.goto(f"{slow.url}/#/datasets/elsewhere")
    parser.send_signal(signal.SIGCONT)
    expect(notice).to_contain_text(f"stored as {name}, with 1 episode and 2 warnings.")
    assert "done_as_terminal" in slow.http("GET", f"/v1/datasets/{name}").body.decode()  # nobody chose `done`
    expect(notice).to_be_in_viewport()
    assert page.url.endswith("elsewhere")
    notice.get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def test_bad_options_and_a_file_over_the_limit_are_refused_before_it_is_sent(visit, slow, tmp_path):
    (tmp_path / "large.csv").write_bytes(bytes(1_000_001))
    page, methods = visit(slow, refusals=[413, 422]), []
    page.on("request", lambda request: methods.append(request.method))
    form = pick_file(page, tmp_path / "large.csv")
    folding = form.get_by_text("Reader options")
    folding.click()
    form.get_by_role("combobox", name="format", exact=True).select_option("logs")
    for option, value, words in [
        ("action_size", "0", "action_size: "),
        ("columns", "{", "give a JSON object"),
        ("observation_size", "3", "observation_size=3 does not apply"),
    ]:
        field = form.get_by_label(option, exact=True)
        field.fill(value)
        folding.click()
        button(form, "Upload").click()
        expect(form.get_by_role("alert")).to_contain_text(words)
        expect(field).to_be_focused()
        expect(field).to_be_in_viewport()
        field.clear()
    button(form, "Upload").click()
    expect(form.get_by_role("alert")).to_contain_text("max_upload_bytes is 1,000,000")
    assert "PUT" not in methods


def test_the_columns_of_a_log_are_offered_for_its_roles(visit, server, client, name, tmp_path):
    odd = ["a*", "ab", 'x, "y"', MARKUP, "__proto__", "over"]
    columns = [*(f"joint_angle_{i}" for i in range(376)), *odd, "reward"]
    rows = np.arange(4 * len(columns)).reshape(4, -1)
    rows[:, columns.index("over")] = [0, 1, 0, 1]
    with (tmp_path / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    page, addresses = visit(server, refusals=[422]), []
    page.on("request", lambda request: addresses.append(request.url))
    form = pick_file(page, tmp_path / f"{name}.csv")
    button(form, "Upload").click()
    expect(form.get_by_role("alert")).to_contain_text("is missing 'observations'")
    expect(form.get_by_role("group", name="rewards")).to_contain_text("reward (auto)")

    def role(name):
        (picker := form.get_by_role("group", name=name, exact=True)).locator("summary").click()
        return picker

    observations = role("observations")
    button(observations, "None").click()
    observations.get_by_role("checkbox", name="joint_angle_0 … joint_angle_375").check()
    observations.get_by_role("checkbox", name="a*").check()
    observations.get_by_role("searchbox").fill("_217")
    observations.get_by_role("checkbox", name="joint_angle_217").uncheck()
    actions = role("actions")
    for column in odd[2:5]:
        actions.get_by_role("checkbox", name=column).check()
    role("terminals").get_by_role("checkbox", name="over").check()  # it was the guess for the actions
    button(form, "Upload").click()

    expect(tile(page, "Episodes")).to_have_text("2")
    episode = client.dataset(name)[0]
    np.testing.assert_array_equal(episode.observations[:2], np.delete(rows[:2, :377], 217, axis=1))
    np.testing.assert_array_equal(episode.actions, rows[:2, 378:381])
    assert max(map(len, addresses)) < 2000
