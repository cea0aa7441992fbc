"""What the pages show, and how they are reached."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from dashboard.support import (
    MARKUP,
    button,
    download,
    enter_token,
    expect,
    pasted_view,
    pick_file,
    readings,
    run_snippet,
    steps,
    tile,
    write_d4rl,
)
from harness import ROOT, Server, eventually, free_port
from scaling.isolation import PATH

NGINX = shutil.which("nginx", path=PATH)
TOKEN, READ_TOKEN = "s3cret-\N{KEY}", "s3cret-for-reading"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    tokens = {"REPLAYSERVE_TOKEN": TOKEN, "REPLAYSERVE_READ_TOKEN": READ_TOKEN}
    server = Server(tmp_path_factory.mktemp("guarded"), "--demo", **tokens).start()
    yield server
    server.stop()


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
    run_snippet(visit(server, "/#/datasets/pendulum-pixels"))
    assert capsys.readouterr().out.startswith("(32, 1)")


def test_a_read_token_is_offered_no_writes_and_every_page_fits_a_phone(visit, guarded):
    with guarded.client(token=TOKEN) as client:
        name = "a-long-name-" * 8
        client.create(name, **steps(np.zeros((20, 2)), extras={"task": ["a long task " * 30] * 20}))
        client.create_buffer(name, 10**6, complete_episodes_only=True)
    page = visit(guarded, viewport={"width": 320, "height": 600}, color_scheme="dark")
    enter_token(page, READ_TOKEN)
    for path, last_to_load in [
        ("", "table"),
        (f"buffers/{name}", "pre"),
        ("datasets/pendulum-pixels", ".screen canvas"),
        (f"datasets/{name}?excluded=1", ".plot canvas"),
    ]:
        page.goto(f"{guarded.url}/#/{path}")
        expect(page.locator(last_to_load).first).to_be_visible()
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        expect(button(page, "Forget token")).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("button", name=re.compile("Upload|Delete|Save|Choose a file"))).to_have_count(
            0
        )


def test_a_token_is_asked_for_and_used_everywhere(visit, guarded, tmp_path):
    page = visit(guarded, refusals=[401])
    enter_token(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("did not accept")
    enter_token(page, TOKEN)

    columns = steps(np.arange(40.0).reshape(20, 2))
    button(pick_file(page, write_d4rl(tmp_path / "run.hdf5", columns)), "Upload").click()
    expect(tile(page, "Episodes")).to_have_text("2")
    page.reload()
    exported = download(page, "d4rl")
    assert exported.suggested_filename == "run.hdf5"
    with h5py.File(exported.path()) as file:
        np.testing.assert_array_equal(file["observations"], columns["observations"])
    assert "s3cret" not in page.content() + page.url + guarded.log

    button(page, "Forget token").click()
    expect(page.get_by_role("dialog", name="Token")).to_be_visible()


@pytest.fixture
def nginx(guarded, tmp_path):
    """In front of `guarded`, with TLS and under a path prefix."""
    if not NGINX:
        pytest.skip("nginx is not installed")
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    certify += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(certify.split(), cwd=tmp_path, check=True, capture_output=True)
    port = free_port()
    location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/dashboard.md").read_text(), re.S)[1]
    temporary = "".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary}"
        f"server {{ listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;"
        f"{location.replace('http://127.0.0.1:8000', guarded.url)} }} }}"
    )
    with subprocess.Popen([NGINX, "-p", tmp_path, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as process:
        eventually((tmp_path / "nginx.pid").exists)
        yield SimpleNamespace(url=f"https://127.0.0.1:{port}/replayserve", certificate=tmp_path / "cert.pem")
        process.terminate()


def test_the_pages_work_behind_nginx(nginx, visit, name, tmp_path, monkeypatch):
    page = visit(nginx, ignore_https_errors=True)
    enter_token(page, TOKEN)
    columns = steps(np.zeros((30_000, 20), np.float32))  # more than nginx takes by default
    button(pick_file(page, write_d4rl(tmp_path / f"{name}.hdf5", columns)), "Upload").click()
    expect(tile(page, "Episodes")).to_have_text("3,000")

    # This view is longer than nginx lets an address be.
    page.goto(f"{page.url}?excluded={','.join(map(str, range(2, 2999)))}")
    expect(tile(page, "Episodes")).to_have_text("3 of 3,000")
    button(page, "Episode 1").click()
    expect(readings(page, "rewards")).to_have_text("10")
    rewards = columns["rewards"][np.r_[:20, -10:0]]
    with h5py.File(download(page, "d4rl").path()) as file:
        np.testing.assert_array_equal(file["rewards"], rewards)
    monkeypatch.setenv("REPLAYSERVE_TOKEN", READ_TOKEN)
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.certificate))
    view = pasted_view(page)
    assert view.url == nginx.url
    np.testing.assert_array_equal(view.rewards, rewards)

    page.once("dialog", lambda question: question.accept())
    button(page, "Delete").click()
    expect(page.get_by_role("link", name="pendulum", exact=True)).to_be_visible()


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
