"""Uploading from the page."""

import numpy as np

from dashboard.support import (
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
    page = visit(server, f"/#/datasets/{name}", refusals=[422])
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
