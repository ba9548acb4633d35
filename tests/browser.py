"""Headless Chromium. conftest.py makes these fixtures known to every test."""

import pytest

from tests.programs import require

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Not for the whole session: while Playwright is open its event loop counts as running in the main thread,
# and `asyncio.run` would fail in every later test.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=FLAGS)


@pytest.fixture
def page(browser):
    """A new page. The test fails if `page.errors` holds a console error or an uncaught exception at its end.

    Chromium logs each 4xx reply there too. Name this fixture after the server's, so that the page closes first.
    """
    with browser.new_context(locale="en-GB", timezone_id="Europe/Paris") as context:
        page = context.new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
    assert page.errors == []
