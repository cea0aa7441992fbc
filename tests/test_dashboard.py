"""The dashboard, in real headless Chromium."""

import re
import shutil

import h5py
import numpy as np
import pytest

from harness import eventually

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=60_000)

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = '<img src="x" onerror="document.title=1"><b>bold'


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def visit(browser):
    """visit(server, path) gives a page. It must log no error but for `refusals`, and stay on that server."""
    complaints, pages = [], []

    def open_page(server, path="/", refusals=(), **options):
        def on_console(message):
            if message.type == "error" and not any(str(known) in message.text for known in refusals):
                complaints.append(message.text)

        def on_request(request):
            if not request.url.startswith((f"{server.url}/", f"blob:{server.url}/", "data:")):
                complaints.append(f"a request left the server: {request.url}")

        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(60_000)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.goto(server.url + path)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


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


def test_a_lossy_export_is_refused_and_then_offered(visit, server, client, name):
    client.create(name, **steps(np.zeros((20, 2), np.float32)), extras={"costs": np.ones(20)})
    page = visit(server, f"/#/datasets/{name}", refusals=[422])
    button(page, "d3rlpy_legacy").click()
    expect(page.get_by_role("alert")).to_contain_text("costs")
    with h5py.File(download(page, "Export anyway (lossy)").path()) as file:
        assert "costs" not in file
        assert "episode_terminals" in file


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
