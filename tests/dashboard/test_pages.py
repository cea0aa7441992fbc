"""What the pages show, and how they are reached."""

import re

import h5py
import numpy as np
import pytest

from dashboard.support import (
    MARKUP,
    button,
    download,
    expect,
    pick_file,
    readings,
    steps,
    tile,
    write_d4rl,
)


def test_values_that_are_not_finite_show_as_missing(visit, server, client, name):
    gaps = np.full((10, 1), np.nan, np.float32)
    client.create(name, **steps(gaps, actions=gaps, rewards=np.full(10, np.inf)))
    page = visit(server, f"/#/datasets/{name}")
    expect(page.get_by_text("No finite values")).to_have_count(3)
    expect(page.locator(".notice.warn")).to_contain_text(["non_finite"])
    expect(readings(page, "rewards")).to_have_text("\N{EN DASH}")


def test_markup_in_a_file_stays_text(visit, server, client, name, tmp_path):
    columns = steps(np.zeros((10, 2))) | {f"infos/{MARKUP}": np.ones(10)}
    path = write_d4rl(tmp_path / f"{MARKUP}.hdf5", columns, **{f"key {MARKUP}": f"value {MARKUP}"})
    client.upload(name, path)
    page = visit(server, f"/#/datasets/{name}")
    page.get_by_label("All 5 columns").check()
    expect(page.locator("figcaption", has_text=MARKUP)).to_be_visible()
    expect(page.get_by_role("region", name="Attributes")).to_contain_text(f"key {MARKUP}value {MARKUP}")
    expect(page.get_by_role("region", name="Columns")).to_contain_text(f"infos/{MARKUP}")
    expect(pick_file(page, path)).to_contain_text(MARKUP)
    expect(page.locator("main img, dialog img, b")).to_have_count(0)
    expect(page).to_have_title(f"{name} · replayserve")


def test_the_snippet_runs(visit, server, capsys):
    page = visit(server, "/#/datasets/pendulum-pixels")
    variables = {}
    exec(page.get_by_role("region", name="Train on it").locator("pre").inner_text(), variables)
    variables["client"].close()
    assert capsys.readouterr().out.startswith("(32, 1)")


def test_episodes_are_paged_and_have_addresses(visit, server, client):
    page = visit(server, "/#/datasets/pendulum?episode=245")
    expect(page.get_by_text("240 to 249 of 250")).to_be_visible()
    expect(button(page, "Later episodes")).to_be_disabled()
    button(page, "Earlier episodes").press("Enter")
    expect(page).to_have_url(re.compile(r"\?episode=230$"))
    first_reward = client.dataset("pendulum")[230].rewards.flat[0]
    assert float(readings(page, "rewards").inner_text()) == pytest.approx(first_reward, 1e-3, 1e-4)


def test_a_dataset_is_deleted_after_a_question(visit, server, client, name):
    client.create(name, **steps(np.zeros((10, 2))))
    page = visit(server, f"/#/datasets/{name}", refusals=[404])
    page.once("dialog", lambda question: question.accept())
    button(page, "Delete").click()
    expect(page.get_by_role("link", name="pendulum", exact=True)).to_be_visible()
    page.go_back()
    expect(page.get_by_text(f"{name} is not on this server")).to_be_visible()


@pytest.mark.parametrize("path", ["/", "/#/datasets/pendulum", "/#/datasets/pendulum-pixels"])
def test_pages_fit_a_phone(visit, server, path):
    page = visit(server, path, viewport={"width": 360, "height": 700}, color_scheme="dark")
    expect(page.locator("tbody tr").first).to_be_visible()
    expect(page.locator(".loading")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_token_is_asked_for_and_used_everywhere(visit, serve, tmp_path):
    token = "s3cret-\N{KEY}"
    server = serve(REPLAYSERVE_TOKEN=token)
    page = visit(server, refusals=[401])
    field = page.get_by_role("dialog").locator("input")
    field.fill("wrong")
    field.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("did not accept")
    field.fill(token)
    field.press("Enter")
    expect(page.get_by_text("No datasets yet")).to_be_visible()

    columns = steps(np.arange(40.0).reshape(20, 2))
    button(pick_file(page, write_d4rl(tmp_path / "run.hdf5", columns)), "Upload").click()
    expect(tile(page, "Episodes")).to_have_text("2")
    page.reload()
    exported = download(page, "d4rl")
    assert exported.suggested_filename == "run.hdf5"
    with h5py.File(exported.path()) as file:
        np.testing.assert_array_equal(file["observations"], columns["observations"])
    assert "s3cret" not in page.content() + page.url + server.log

    button(page, "Forget token").click()
    expect(field).to_be_visible()


def test_the_front_page_rides_out_a_restart(visit, serve):
    server = serve()
    page = visit(server, refusals=["net::ERR_", 503])
    expect(page.get_by_text("No replay buffers")).to_be_visible()
    server.stop()
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    with server.start().client() as client:
        client.create_buffer("after", 10)
    expect(page.get_by_role("link", name="after")).to_be_visible()
    expect(page.get_by_text("Not up to date")).to_be_hidden()


def test_the_api_docs_need_nothing_from_outside(visit, server):
    page = visit(server, "/docs")
    page.get_by_text("List Datasets").click()
    button(page, "Try it out").click()
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("pendulum-pixels")


@pytest.mark.parametrize(("path", "kind"), [("/", "text/html"), ("/static/js/main.js", "javascript")])
def test_pages_forbid_inline_and_foreign_code(server, path, kind):
    headers = server.http("GET", path).headers
    assert kind in headers["content-type"]
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
