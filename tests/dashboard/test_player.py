"""The player of an episode."""

import re

import numpy as np
import pytest

from dashboard.support import (
    MARKUP,
    expect,
    go_to_step,
    pictures,
    random_images,
    readings,
    steps,
)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((8, 6, 3), lambda image: [image]),
        ((8, 6), lambda image: [np.dstack([image] * 3)]),
        ((8, 6, 4), lambda image: [image[..., :3], image[..., [3, 3, 3]]]),
        ((4, 8, 6), lambda image: [np.dstack([plane] * 3) for plane in image]),
        ((6, 8, 7), lambda image: [np.dstack(image[:3]), np.dstack(image[3:])]),
    ],
    ids=["channel-last", "2-D", "with depth", "grey stack", "colour stack"],
)
def test_images_are_drawn_exactly_and_fetched_in_pages(visit, server, client, name, shape, expected):
    images = random_images(300, *shape)
    client.create(name, **steps(images, terminals=np.arange(300) == 299))
    page = visit(server, f"/#/datasets/{name}")
    expect(page.locator(".position")).to_have_text("step 0 / 299")
    with page.expect_request(re.compile("start=256&stop=300&fields=observations")):
        go_to_step(page, 280)
    np.testing.assert_array_equal(pictures(page), expected(images[280]))


def test_nested_wide_and_long_columns_are_plotted(visit, server, client, name):
    count = 6000
    clock = np.arange(count)
    nested = {"arm": (clock[:, None] + np.arange(10), (clock % 8 / -4).astype(np.float16))}
    columns = steps(clock, terminals=clock == count - 1) | {"observations": nested}
    client.create(name, **columns, extras={"costs": clock * 2.0})
    page = visit(server, f"/#/datasets/{name}")
    go_to_step(page, 5501)
    expect(readings(page, "observations/arm/1")).to_have_text("-1.25")
    page.get_by_label("Dimensions of observations/arm/0").select_option("8 to 9")
    expect(readings(page, "observations/arm/0")).to_have_text(["5,509", "5,510"])
    expect(page.get_by_role("row", name="observations/arm/0")).to_contain_text("6,008")

    expect(readings(page, "costs")).to_have_count(0)
    page.get_by_label("All 6 columns").check()
    expect(readings(page, "costs")).to_have_text("0")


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
