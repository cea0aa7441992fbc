"""Exporting from the page."""

import h5py
import numpy as np

from dashboard.support import button, download, expect, steps


def test_a_lossy_export_is_refused_and_then_offered(visit, server, client, name):
    client.create(name, **steps(np.zeros((20, 2), np.float32)), extras={"costs": np.ones(20)})
    page = visit(server, f"/#/datasets/{name}", refusals=[422])
    button(page, "d3rlpy_legacy").click()
    expect(page.get_by_role("alert")).to_contain_text("costs")
    with h5py.File(download(page, "Export anyway (lossy)").path()) as file:
        assert "costs" not in file
        assert "episode_terminals" in file
