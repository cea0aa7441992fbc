"""The rates that pages show."""

import re

import numpy as np

from dashboard.support import (
    expect,
    steps,
    tile,
)
from harness import eventually


def test_rates_and_buffers_are_live(visit, server, client, name):
    page = visit(server)
    rate = page.get_by_role("row", name="pendulum-pixels").locator(".live").first
    expect(rate).to_be_visible()
    dataset = client.dataset("pendulum-pixels")
    eventually(lambda: dataset.sample(1) and re.search("[1-9]", rate.inner_text()), 60)

    buffer = client.create_buffer(name, 40)
    row = page.get_by_role("row", name=name)
    expect(row).to_contain_text("0 / 40")
    batch = steps(np.zeros((10, 2)), next_observations=np.zeros((10, 2)))
    added = row.locator(".live").first
    eventually(
        lambda: buffer.add(**batch) and len(buffer) == 40 and re.search("[1-9]", added.inner_text()), 60
    )
    row.get_by_role("link").press("Enter")
    expect(tile(page, "Full")).to_have_text("100%")
    expect(page.get_by_role("region", name="Columns")).to_contain_text("observations")
