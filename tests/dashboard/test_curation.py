"""Finding episodes, choosing among them, and taking the result elsewhere."""

import json
import re

import h5py
import numpy as np
import pytest

from dashboard.support import (
    MARKUP,
    button,
    download,
    expect,
    go_to_step,
    pasted_view,
    readings,
    run_snippet,
    steps,
    tile,
)
from harness import eventually

COUNT = 1240
NUMBERS = np.arange(COUNT)
LENGTHS = 2 + NUMBERS % 7
RETURNS = 5000 + np.random.default_rng(0).permutation(COUNT) / 100  # they differ only far behind the point
IS_TERMINAL = NUMBERS % 2 == 0
UNSEEN = "\N{RIGHT-TO-LEFT OVERRIDE}\N{NO-BREAK SPACE}\r\n"
AWKWARD_TASK = f'{MARKUP}"); raise SystemExit #\\{UNSEEN}\N{ROBOT FACE} a,b&c=%2C '
TASKS = np.array(["lift", AWKWARD_TASK, ""], object)[NUMBERS % 3]
VALID = NUMBERS[NUMBERS % 5 == 0]


@pytest.fixture(scope="module")
def many(server, tmp_path_factory):
    """The page of a dataset in which each observation is the number of its episode."""
    path = tmp_path_factory.mktemp("many") / "many.hdf5"
    with server.client() as client:
        is_last = np.isin(np.arange(LENGTHS.sum()), LENGTHS.cumsum() - 1)
        observations = NUMBERS.repeat(LENGTHS).astype(np.float32)
        client.create(
            "curated-many",
            observations=observations,
            next_observations=observations,
            actions=np.zeros((len(is_last), 1), np.float32),
            rewards=RETURNS.repeat(LENGTHS) * is_last,
            terminals=is_last & IS_TERMINAL.repeat(LENGTHS),
            timeouts=is_last & ~IS_TERMINAL.repeat(LENGTHS),
            extras={"task": list(TASKS.repeat(LENGTHS))},
        ).dump(path)
        with h5py.File(path, "a") as file:  # only a file can name splits
            notes = json.loads(file.attrs["replayserve"]) | {"splits": {MARKUP: VALID.tolist()}}
            file.attrs["replayserve"] = json.dumps(notes)
        client.upload("curated-many", path, overwrite=True)
    return "/#/datasets/curated-many"


def expect_listed(page, numbers):
    expect(page.get_by_role("button", name=re.compile(r"^Episode \d"))).to_have_text(
        [*map(str, numbers[:10])]
    )


def expect_open(page, number):
    expect(readings(page, "observations")).to_have_text(f"{number:,}")


def expect_view(page, numbers):
    """The page counts these episodes, and its line of Python gives just them."""
    expect(tile(page, "Episodes")).to_have_text(f"{len(numbers):,} of 1,240")
    expect(tile(page, "Transitions")).to_contain_text(f"{LENGTHS[numbers].sum():,} of")
    np.testing.assert_array_equal(
        pasted_view(page).observations.ravel(), np.repeat(numbers, LENGTHS[numbers])
    )


def test_the_best_and_the_worst_episode_are_a_click_away(visit, server, many):
    page, worst_first = visit(server, many), np.argsort(RETURNS)
    button(page, "Return").click()
    expect_listed(page, worst_first[::-1])
    expect_open(page, worst_first[-1])
    expect(page.locator(".episode-list tbody tr").first).to_contain_text("5,012.39")
    button(page, "Return").click()
    expect_listed(page, worst_first)
    button(page, "Later episodes").click()
    expect_listed(page, worst_first[10:])
    page.keyboard.press("k")
    expect_open(page, worst_first[9])
    expect_listed(page, worst_first)

    page.get_by_label("Go to").press("ControlOrMeta+a")
    page.keyboard.type(f"{worst_first[-3]}\n")
    expect(page.get_by_text("1,230 to 1,239 of 1,240")).to_be_visible()
    expect(button(page, "Later episodes")).to_be_disabled()
    button(page, "Steps").click()
    expect_listed(page, np.argsort(-LENGTHS, kind="stable"))


def test_keys_wait_for_a_list_that_is_on_its_way(visit, server, many):
    page, held = visit(server, f"{many}?episode=8", refusals=[422]), []
    expect_listed(page, NUMBERS)

    def while_the_list_is_held(act):
        page.route(re.compile("limit=10"), lambda route: held.append(route), times=1)
        act()
        eventually(lambda: page.title() and held)
        held.pop().continue_()

    while_the_list_is_held(lambda: page.keyboard.type("jxjxjx"))
    expect(page).to_have_url(re.compile(r"episode=11&excluded=9,10,11&"))
    while_the_list_is_held(lambda: (button(page, "Return").click(), page.keyboard.press("j")))
    second_best = np.argsort(-RETURNS)[1]
    expect_open(page, second_best)

    button(page, f"Episode {second_best}").click()
    page.keyboard.press("Space")
    expect(page).to_have_url(re.compile(f"step={LENGTHS[second_best] - 1}"))
    page.get_by_label("Ending").select_option("unfinished")
    page.get_by_text("No episode matches").click()
    page.keyboard.press("x")
    expect(page.get_by_text("3 excluded", exact=True)).to_be_visible()


def test_filters_and_exclusions_make_a_view_for_python_and_back_retraces_them(visit, server, many, capsys):
    page = visit(server, many, refusals=[422])
    expect(page.locator(".histograms canvas")).to_have_count(4)
    chart = page.get_by_role("region", name="Returns").locator(".u-over").bounding_box()
    page.mouse.move(chart["x"] + chart["width"] / 4, chart["y"] + 20)
    page.mouse.down()
    page.mouse.move(chart["x"] + chart["width"] * 3 / 4, chart["y"] + 20, steps=3)
    page.mouse.up()
    expect(page).to_have_url(re.compile("min_return.*max_return"))
    low, high = (float(page.get_by_label(f"{end} return").input_value()) for end in ("Lowest", "Highest"))
    assert (low, high) == pytest.approx((5003.1, 5009.3), abs=0.2)
    middle = (low <= RETURNS) & (high >= RETURNS)
    expect_view(page, NUMBERS[middle])

    page.get_by_label("Ending").select_option("truncated")
    page.get_by_label("Split").select_option(index=1)
    page.get_by_label("Task", exact=True).select_option(index=2)
    passing = NUMBERS[middle & ~IS_TERMINAL & np.isin(NUMBERS, VALID) & (TASKS == AWKWARD_TASK)]
    expect_listed(page, passing)
    button(page, f"Exclude episode {passing[1]}").click()
    page.keyboard.press("x")  # the first is open
    page.reload()
    expect_view(page, passing[2:])
    expect_listed(page, passing)
    expect(page.locator("tr.excluded")).to_have_count(2)
    shortest, longest = LENGTHS[passing[2:]].min(), LENGTHS[passing[2:]].max()
    expect(page.get_by_label(f"Histogram of lengths: {shortest} to {longest}")).to_be_visible()
    expect(page.get_by_role("row", name="observations")).to_contain_text(f"{passing[2]}{passing[-1]:,}")
    expect(page.locator("main img, b")).to_have_count(0)
    run_snippet(page)
    assert capsys.readouterr().out.startswith("(256, 1)")

    page.get_by_label("Ending").select_option("unfinished")
    expect(page.get_by_text("No episode matches")).to_be_visible()
    expect(tile(page, "Episodes")).to_have_text("0 of 1,240")
    for numbers in (passing[2:], np.delete(passing, 1), passing):
        page.go_back()
        expect_view(page, numbers)
    button(page, "Clear filters").click()
    expect(tile(page, "Episodes")).to_have_text("1,240")


def test_ticked_episodes_are_copied_saved_and_exported(visit, server, client, name, many):
    page = visit(server, f"{many}?task=", refusals=[409])
    page.get_by_label("Tick episode 5", exact=True).check()
    page.get_by_label("Task", exact=True).select_option("lift")
    page.get_by_label("Tick episode 3", exact=True).check()
    expect_view(page, [3, 5])
    observations = np.repeat([3, 5], LENGTHS[[3, 5]])
    with h5py.File(download(page, "d4rl").path()) as file:
        np.testing.assert_array_equal(np.ravel(file["observations"]), observations)

    button(page, "Copy as Python").click()
    expect(button(page, "Copied")).to_be_visible()
    field = page.get_by_label("New dataset's name")
    field.clear()
    field.press("ControlOrMeta+v")
    expect(field).to_have_value(re.compile(r"^import replayserve.*\.view\(episodes=\[3, 5\]\)$"))

    field.fill("pendulum")
    field.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("read-only")
    field.fill(name)
    button(page, "Save as dataset").click()
    page.get_by_role("link", name=name).click()
    expect(tile(page, "Episodes")).to_have_text("2")
    np.testing.assert_array_equal(client.dataset(name).observations.ravel(), observations)


def test_episodes_have_addresses_that_back_retraces(visit, server, many):
    page = visit(server, f"{many}?episode=245&step=1", viewport={"width": 1200, "height": 500})
    expect_open(page, 245)
    expect(page.locator(".position")).to_contain_text("step 1 / 1")
    expect(page.locator(".position")).to_be_in_viewport()
    expect(page.get_by_text("240 to 249 of 1,240")).to_be_visible()

    page.goto(server.url + many)
    button(page, "Episode 3").click()
    expect_open(page, 3)
    go_to_step(page, 2)
    expect(page).to_have_url(re.compile(r"\?episode=3&step=2$"))
    button(page, "Episode 7").click()
    expect_open(page, 7)
    page.go_back()
    expect_open(page, 3)
    expect(page.locator(".position")).to_contain_text("step 2 /")

    for missing in ("1240", "-1", "x"):
        page.goto(f"{server.url}{many}?episode={missing}")
        expect(page.get_by_text("No such episode")).to_be_in_viewport()
        expect(page.locator(".plot")).to_have_count(0)


def test_a_warning_links_to_its_step_and_marks_know_their_data(visit, server, client, name):
    observations = np.arange(400.0)
    observations[273] = np.nan
    client.create(name, **steps(observations))
    page = visit(server, f"/#/datasets/{name}", refusals=[409])
    button(page, "Exclude episode 1").click()
    page.get_by_role("link", name="episode 27, step 3").click()
    expect(readings(page, "rewards")).to_have_text("273")
    expect(page.locator(".position")).to_be_in_viewport()
    expect(tile(page, "Episodes")).to_have_text("39 of 40")

    client.create(name, **steps(np.zeros(400)), overwrite=True)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("made before the dataset was replaced")
    expect(page.locator(".position")).to_be_in_viewport()
    expect(page.get_by_role("alert")).to_be_in_viewport()
    button(page, "Keep them").click()
    expect(page.get_by_role("alert")).to_have_count(0)
