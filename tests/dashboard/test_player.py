"""The player of an episode: its plots and text, its controls, and how it fetches and plays."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import numpy as np

from dashboard.support import (
    MARKUP,
    button,
    expect,
    go_to_step,
    pictures,
    random_images,
    readings,
    steps,
    write_d4rl,
)

# A viewer by itself, so that a test can call `show` and see what `onStep` is told.
MOUNT = """async ([name, attributes]) => {
  const { getJson, pinned } = await import("./static/js/api.js");
  const { episodeViewer } = await import("./static/js/player/viewer.js");
  const info = await getJson(`v1/datasets/${name}`);
  Object.assign(info.attributes, attributes);
  window.leaving?.abort();
  window.leaving = new AbortController();
  window.told = [];
  window.viewer = episodeViewer(pinned(info, leaving.signal), (step) => told.push(step));
  const field = document.createElement("input");
  document.querySelector("main").replaceChildren(viewer.controls, viewer.element, field);
  await viewer.show(0, 0);
}"""

# Playwright does not hear from Firefox that a request which it holds was cancelled.
NOTE_CANCELLED = """() => {
  const send = fetch;
  window.cancelled = [];
  window.fetch = (url, options) => send(url, options).catch((error) => {
    if (error.name === "AbortError") cancelled.push(new URL(url, location).href);
    throw error;
  });
}"""


def blank_page(visit, server, *refusals):
    page = visit(server, "/#/datasets/none", refusals=[404, *refusals])
    expect(page.get_by_text("is not on this server")).to_be_visible()
    return page


def mount(page, name, **attributes):
    page.evaluate(MOUNT, [name, attributes])


def at_step(page, step):
    expect(page.locator(".position")).to_contain_text(f"step {step:,} /")


def stop_clock(page):
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def steps_of(request):
    query = parse_qs(urlsplit(request.url).query)
    return range(int(query["start"][0]), int(query["stop"][0]))


def test_nested_wide_and_long_columns_are_plotted(visit, server, client, name):
    count = 6000
    clock = np.arange(count)
    nested = {"arm": (clock[:, None] + np.arange(10), (clock % 8 / -4).astype(np.float16))}
    columns = steps(clock, terminals=clock == count - 1) | {"observations": nested}
    client.create(name, **columns, extras={"costs": clock * 2.0})
    page = visit(server, f"/#/datasets/{name}")
    go_to_step(page, 5501)
    expect(readings(page, "observations/arm/1")).to_have_text("-1.25")
    expect(page.locator(".plot .note").first).to_have_text("steps 5,000 to 5,999")
    page.get_by_label("Dimensions of observations/arm/0").select_option("8 to 9")
    expect(readings(page, "observations/arm/0")).to_have_text(["5,509", "5,510"])
    expect(page.get_by_role("row", name="observations/arm/0")).to_contain_text("6,008")

    expect(readings(page, "costs")).to_have_count(0)
    page.get_by_label("All 6 columns").check()
    expect(readings(page, "costs")).to_have_text("11,002")


def test_text_is_shown_for_each_step_beside_encoded_images(visit, server, client, name):
    images, tasks = random_images(20, 8, 8, 3), [MARKUP, "", *(f"öffne {step}" for step in range(2, 20))]
    columns = steps(images, actions={"arm": np.zeros((20, 2)), "grip": np.ones(20)})
    client.create(name, **columns, extras={"task": tasks}, image_storage="zstd")
    page = visit(server, f"/#/datasets/{name}")
    for step, shown in [(0, MARKUP), (1, "empty"), (9, "öffne 9")]:
        go_to_step(page, step)
        expect(page.locator(".text p")).to_have_text(shown)
        expect(page.locator("main img, b")).to_have_count(0)
    np.testing.assert_array_equal(pictures(page), [images[9]])
    expect(page.locator(".histograms canvas")).to_have_count(4)
    expect(page.get_by_role("region", name="Columns")).to_contain_text("uint8 (zstd)")
    expect(page.get_by_role("region", name="Attributes")).to_contain_text("action part gripactions[2:3]")
    expect(page.get_by_label("task over time")).to_have_count(0)


def test_a_files_rate_names_and_odd_columns_are_shown(visit, server, client, name, tmp_path):
    odd = {"x,y": np.arange(10.0) + 100, " padded ": np.arange(10.0) + 200}
    path = write_d4rl(tmp_path / "a.hdf5", steps(np.zeros((10, 2)), **odd), fps=29.97)
    client.upload(name, path)
    page = visit(server, f"/#/datasets/{name}")
    go_to_step(page, 3)
    expect(page.locator(".position")).to_have_text("step 3 / 9 · 0.10 s")
    expect(page.get_by_label("Speed").locator(":checked")).to_have_text("29.97 fps")
    page.get_by_label("All 6 columns").check()
    expect(readings(page, "x,y")).to_have_text("103")
    expect(page.locator(".plot", has_text="padded").locator(".reading")).to_have_text("203")
    expect(page.get_by_label("All 6 columns")).to_be_focused()
    at_step(page, 3)


def test_dimensions_have_their_names_and_junk_is_ignored(visit, server, client, name):
    actions = {"arm": np.zeros((10, 2)), "base": np.zeros((10, 2)), "grip": np.ones(10)}
    client.create(name, **steps(np.zeros((10, 10)), actions=actions))
    page = blank_page(visit, server)
    joints, numbers = [MARKUP, *"bcdefghij"], [f"[{i}]" for i in range(8)]
    sides = {"left": list("abcde"), "right": list("abcde")}
    for given, expected in [
        ({"motors": joints}, joints[:8]),
        ({joint: joints.index(joint) for joint in reversed(joints)}, joints[:8]),
        (sides, [f"{side} {joint}" for side in sides for joint in "abcde"][:8]),
        (["state"], numbers),
        ([None] * 10, numbers),
        ("abcdefghij", numbers),
        (joints, joints[:8]),
    ]:
        mount(page, name, names={"observations": given, "actions/arm": ["x", "y"]}, fps=given)
        parts = ["arm x", "arm y", "base[0]", "base[1]", "grip"]
        expect(page.locator(".dimension")).to_have_text(expected + parts)
        expect(page.locator(".position")).to_have_text("step 0 / 9")
    page.get_by_label("Dimensions of observations").select_option(label="i to j")
    expect(page.locator(".dimension")).to_have_text(["i", "j", *parts])


def test_buttons_keys_and_links_move_the_player(visit, server, client, name):
    client.create(name, **steps(np.arange(61.0), terminals=np.isin(np.arange(61), [29, 59, 60])))
    page = blank_page(visit, server)
    stop_clock(page)
    mount(page, name)
    heading = page.locator(".episode-title")
    expect(heading).to_have_text("Episode 0 30 steps · return 435 · terminated")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate("viewer.step()")

    def told():
        page.clock.run_for(400)
        return page.evaluate("told.splice(0)")

    assert press("ArrowLeft", "ArrowRight", "Shift+ArrowRight", "ArrowRight", "ArrowLeft") == 11
    assert press("Control+ArrowRight", "Alt+ArrowRight", "ArrowDown", "j", "End") == 11
    at_step(page, 11)
    assert told() == [11]
    for field in (page.get_by_label("Speed"), page.locator("main > input")):
        field.focus()
        assert press("ArrowRight", "ArrowLeft", "ArrowLeft") == 11
    button(page, "Previous step").click()
    button(page, "Next step").click()
    assert press("Space") == 12  # which is that button's own key
    assert [press("End"), press("ArrowRight"), press("Home")] == [29, 29, 0]
    page.get_by_label("Step", exact=True).focus()
    assert press("ArrowRight", "Shift+ArrowRight", "Space") == 11
    expect(button(page, "Pause")).to_be_visible()
    page.evaluate("viewer.show(0, 11)")
    expect(button(page, "Pause")).to_be_visible()

    page.evaluate("viewer.show(1, 500)")
    at_step(page, 29)
    expect(heading).to_contain_text("Episode 1 ")
    expect(readings(page, "observations")).to_have_text("59")
    expect(button(page, "Play")).to_be_visible()
    expect(page.get_by_label("Step", exact=True)).to_be_focused()
    page.evaluate("viewer.show(1, 4)")
    at_step(page, 4)
    assert told() == []

    for index in ("3", "-1", "0.5", "NaN"):
        page.evaluate(f"viewer.show(0, 0), viewer.show({index}, 0)")
        expect(page.locator(".viewer")).to_have_text("No such episodeThis dataset has episodes 0 to 2.")
    page.evaluate("viewer.show(2, NaN)")
    press("Space", "ArrowRight")
    expect(page.locator(".position")).to_have_text("step 0 / 0")
    expect(readings(page, "observations")).to_have_text("60")
    expect(button(page, "Play")).to_be_visible()

    page.evaluate("viewer.show(0, 0).then(() => leaving.abort())")
    assert press("ArrowRight") == 0


def test_playback_keeps_time_and_streams_what_is_wanted(visit, server, client, name):
    count = 3000
    images = random_images(count, 16, 16, 3)
    client.create(name, **steps(images, terminals=np.arange(count) == count - 1))
    page = blank_page(visit, server, 503)
    stop_clock(page)
    page.evaluate(NOTE_CANCELLED)
    held = []
    for_pictures = re.compile("field_list=%5B%22observations")
    page.route(
        for_pictures, lambda route: held.append(route) if steps_of(route.request).start else route.continue_()
    )

    def until(condition):
        for _ in range(600):
            if condition():
                return
            page.wait_for_timeout(100)
        raise AssertionError("the condition never held")

    mount(page, name, fps=50)
    np.testing.assert_array_equal(pictures(page), [images[0]])
    until(lambda: held)
    assert steps_of(held[0].request) == range(64, 256)

    button(page, "Play").click()
    page.clock.run_for(500)
    assert 24 <= page.evaluate("viewer.step()") <= 25
    page.clock.fast_forward(500)  # as if one frame took this long to draw
    assert 49 <= page.evaluate("viewer.step()") <= 50
    page.clock.run_for(1000)
    at_step(page, 63)
    held[0].continue_()
    at_step(page, 64)
    page.get_by_label("Speed").select_option(label="2\N{MULTIPLICATION SIGN}")
    page.clock.run_for(200)
    assert 82 <= page.evaluate("viewer.step()") <= 84  # the wait is not made up for
    button(page, "Pause").click()

    until(lambda: len(held) == 3)
    page.get_by_label("Step", exact=True).fill("2900")
    until(lambda: len(held) == 4 and len(page.evaluate("cancelled")) == 2)
    assert set(page.evaluate("cancelled")) == {route.request.url for route in held[1:3]}
    assert steps_of(held[3].request) == range(2880, 2944)
    held[3].fulfill(status=503, body=json.dumps({"detail": "too busy"}))
    expect(page.locator(".viewer").get_by_role("alert")).to_contain_text("too busy")
    button(page, "Try again").click()
    until(lambda: len(held) == 5)
    held[4].continue_()
    at_step(page, 2900)
    np.testing.assert_array_equal(pictures(page), [images[2900]])

    until(lambda: len(held) == 6)
    held[5].continue_()
    go_to_step(page, 2990)
    button(page, "Play").click()
    page.clock.run_for(600)
    at_step(page, 2999)
    expect(button(page, "Play")).to_be_visible()
    assert page.evaluate("told.at(-1)") == 2999


def test_text_too_long_for_one_reply_comes_in_smaller_pages(visit, server, client, name):
    logs = [f"{step} " + "x " * 18_000 for step in range(100)]
    client.create(name, **steps(np.zeros(100), terminals=np.arange(100) == 99), extras={"log": logs})
    page = visit(server, f"/#/datasets/{name}", refusals=[413])
    go_to_step(page, 77)
    assert page.locator(".text p").text_content() == logs[77]
