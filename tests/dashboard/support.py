"""What the tests of the dashboard share: small datasets, and ways to find things on a page."""

import h5py
import numpy as np
import pytest

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=60_000)

MARKUP = '<img src="x" onerror="document.title=1"><b>bold'


def steps(observations, **columns):
    """Episodes of 10 steps."""
    count = len(observations)
    return {
        "observations": observations,
        "actions": np.linspace(-1, 1, count, dtype=np.float32)[:, None],
        "rewards": np.arange(count, dtype=np.float32),
        "terminals": np.arange(count) % 10 == 9,
    } | columns


def write_d4rl(path, columns, **attributes):
    with h5py.File(path, "w") as file:
        file.update(columns)
        file.attrs.update(attributes)
    return path


def random_images(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tile(page, label):
    return page.locator(".tiles > div", has=page.get_by_text(label, exact=True)).locator("dd")


def enter_token(page, token):
    field = page.get_by_role("dialog", name="Token").locator("input")
    field.fill(token)
    field.press("Enter")


def pick_file(page, path):
    with page.expect_file_chooser() as chooser:
        button(page, "Upload").click()
    chooser.value.set_files(path)
    return page.get_by_role("dialog")


def go_to_step(page, step):
    page.get_by_label("Step", exact=True).fill(str(step))
    expect(page.locator(".position")).to_contain_text(f"step {step:,} /")


def pictures(page):
    """What is on each canvas of the player, as (height, width, 3)."""
    drawn = page.locator(".screen canvas").evaluate_all(
        "all => all.map(c => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]])"
    )
    return [np.reshape(pixels, (height, -1, 4))[..., :3] for height, pixels in drawn]


def readings(page, column):
    return page.locator(".plot", has=page.get_by_label(f"{column} over time", exact=True)).locator(".reading")


def download(page, label):
    with page.expect_download() as started:
        button(page, label).click()
    return started.value


def run_snippet(page):
    variables = {}
    exec(page.get_by_role("region", name="Train on it").locator("pre").inner_text(), variables)
    variables["client"].close()


def pasted_view(page):
    """The dataset that the page's line of Python gives."""
    variables = {}
    exec(page.get_by_role("region", name="View", exact=True).locator("pre").inner_text(), variables)
    return variables["dataset"]
