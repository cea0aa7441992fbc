"""Which columns the player shows as pictures, with which pixels, and where."""

import numpy as np
import pytest

from dashboard.support import expect, go_to_step, pictures, random_images, steps


def grey(plane):
    return np.dstack([plane] * 3)


def screens(page):
    """The pictures of each observation, and what its caption says about them."""
    drawn, figures = iter(pictures(page)), page.locator(".screen")
    counts = figures.evaluate_all("all => all.map(s => s.querySelectorAll('canvas').length)")
    captions = figures.evaluate_all("all => all.map(s => [...s.lastChild.children].map(c => c.textContent))")
    return {
        name.removeprefix("observations/"): ([next(drawn) for _ in range(count)], note)
        for (name, note), count in zip(captions, counts, strict=True)
    }


def test_photos_are_drawn_exactly_in_every_layout(visit, server, client, name):
    layouts = {
        "channel-last": ((8, 6, 3), lambda image: [image]),
        "plain": ((8, 6), lambda image: [grey(image)]),
        "rgbd": ((8, 6, 4), lambda image: [image[..., :3], grey(image[..., 3])]),
        "grey-stack": ((4, 8, 6), lambda image: [grey(plane) for plane in image]),
        "colour-stack": ((6, 8, 7), lambda image: [np.dstack(image[:3]), np.dstack(image[3:])]),
        "stack-last": ((8, 8, 6), lambda image: [image[..., :3], image[..., 3:]]),
        "frames": ((2, 8, 6, 3), list),
        "dark": ((32, 32, 3), lambda image: [image]),
        "dark-grey": ((32, 32), lambda image: [grey(image)]),
    }
    images = {key: random_images(300, *shape) for key, (shape, _) in layouts.items()}
    images |= {key: images[key] % 11 for key in ("dark", "dark-grey")}
    client.create(name, **steps(np.zeros(300), terminals=np.arange(300) == 299) | {"observations": images})
    page = visit(server, f"/#/datasets/{name}")
    expect(page.locator(".position")).to_have_text("step 0 / 299")
    go_to_step(page, 280)
    shown = screens(page)
    for key, (_, expected) in layouts.items():
        np.testing.assert_array_equal(shown[key][0], expected(images[key][280]), key)
        assert shown[key][1] == ""


def test_depth_floats_grids_and_masks_are_made_visible(visit, server, client, name):
    photo = random_images(10, 16, 20, 3)
    grid = photo[:, :7, :7] % 11
    grid[5] //= 5  # a dim step keeps the scale of the others
    metres = np.broadcast_to(np.linspace(0.6, 2.4, 20, dtype=np.float32), (10, 16, 20)).copy()
    holed, sky = metres.copy(), metres.copy()
    holed[:, :3] = np.float32([0, np.nan, np.inf])[:, None]
    sky[:, :3] = 900
    depth = 40 + 215 * (metres[5] - 0.5) / 2
    rows = np.arange(16)[:, None]
    with_holes, with_sky = (grey(np.where(rows < 3, level, depth)) for level in (0, 255))
    millimetres = (np.nan_to_num(holed, posinf=65.535) * 1000).round().astype(np.uint16)
    is_set = photo[..., 0] > 200
    cases = {
        "grid": (grid, grid[5] * 25.5, "0 to 10"),
        "wide-grid": (grid.astype(np.int64), grid[5] * 25.5, "0 to 10"),
        "unit": (photo / np.float32(255), photo[5], "0 to 1"),
        "signed": ((photo / 127.5 - 1).astype(np.float16).transpose(0, 3, 1, 2), photo[5], "-1 to 1"),
        "levels": (photo.astype(np.float64), photo[5], None),
        "depth": (holed, with_holes, "0.5 to 2.5"),
        "far-depth": (sky[:, None], with_sky, "0.5 to 2.5"),
        "millimetres": (millimetres[..., None], with_holes, "500 to 2500"),
        "hits": (is_set, grey(is_set[5] * 255), "0 to 1"),
    }
    matrices = {"pose": np.ones((10, 4, 4)), "turn": np.ones((10, 3, 3)), "points": np.ones((10, 200, 3))}
    matrices["colours"] = random_images(10, 200, 3)
    observations = {key: given for key, (given, _, _) in cases.items()} | matrices
    client.create(name, **steps(photo) | {"observations": observations})
    page = visit(server, f"/#/datasets/{name}")
    go_to_step(page, 5)
    shown = screens(page)
    assert set(shown) == set(cases)
    for key, (_, expected, stretch) in cases.items():
        np.testing.assert_allclose(shown[key][0], [expected], atol=1, err_msg=key)
        assert shown[key][1] == (f"values {stretch}, stretched" if stretch else ""), key
    for key in matrices:
        expect(page.get_by_label(f"observations/{key} over time")).to_be_visible()
    expect(page.locator(".plot", has_text="observations/turn").locator(".dimension").last).to_have_text(
        "[2,1]"
    )


def test_cameras_fill_a_row_at_one_height(visit, server, client, name):
    sizes = {"a": (18, 32), "b": (24, 24), "c": (48, 36)}
    cameras = {key: random_images(10, *size, 3) for key, size in sizes.items()}
    extras = {key: random_images(10, 24, 32, 3) for key in "def"}
    client.create(name, **steps(np.zeros(10)) | {"observations": cameras}, extras=extras)
    page = visit(server, f"/#/datasets/{name}")
    go_to_step(page, 1)

    def boxes(selector):
        return page.locator(selector).evaluate_all("all => all.map(e => e.getBoundingClientRect().toJSON())")

    [room], row = boxes(".viewer"), boxes(".screen canvas")
    assert len({box["top"] for box in row}) == 1
    assert [box["height"] for box in row] == pytest.approx([row[0]["height"]] * 3, abs=1)
    assert sum(box["width"] for box in row) > 0.95 * room["width"]

    page.get_by_label("All 9 columns").check()
    expect(page.locator(".screen canvas")).to_have_count(6)
    assert len({box["top"] for box in boxes(".screen canvas")}) == 2
    page.set_viewport_size({"width": 320, "height": 600})
    assert all(box["width"] > 100 and box["right"] <= 320 for box in boxes(".screen canvas"))
