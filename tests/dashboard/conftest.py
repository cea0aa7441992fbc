"""A real headless browser: Chromium or, with DASHBOARD_BROWSER=firefox, Firefox."""

import os
import shutil

import pytest

from harness import free_port

BROWSER = os.environ.get("DASHBOARD_BROWSER", "chromium")
PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox", "firefox-esr"),
}


def launch_options():
    """They keep the browser from calling its maker."""
    if BROWSER == "chromium":
        return {"args": ["--disable-gpu", "--disable-quic", "--disable-background-networking"]}
    # All but loopback goes to a proxy that is not there. The channel is that of a Firefox as users have it.
    nowhere = {"type": 1, "socks": "127.0.0.1", "socks_port": free_port(), "failover_direct": False}
    preferences = {f"network.proxy.{key}": value for key, value in nowhere.items()}
    preferences["browser.download.alwaysOpenPanel"] = False  # that panel would take the focus from the page
    return {"channel": "moz-firefox", "firefox_user_prefs": preferences}


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, PROGRAMS[BROWSER])), None)
    if not program:
        pytest.skip(f"there is no {BROWSER} on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield getattr(playwright, BROWSER).launch(executable_path=program, **launch_options())


@pytest.fixture
def visit(browser):
    """visit(server, path) gives a page. It must log no error but for `refusals`, and stay on that server."""
    complaints, pages = [], []

    def open_page(server, path="/", refusals=(), **options):
        def on_console(message):
            if message.type == "error" and not any(str(known) in message.text for known in refusals):
                complaints.append(message.text)

        def on_request(request):
            if not request.url.startswith((f"{server.url}/", "data:")):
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
