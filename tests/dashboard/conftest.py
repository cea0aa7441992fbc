"""Real headless Chromium."""

import shutil

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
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
