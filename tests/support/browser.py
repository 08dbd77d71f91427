"""Real Chromium, and the web page as its user has it."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import async_playwright, expect

from monitor.web.server import serve
from tests.support.programs import need
from tests.support.sites import Site

HOSTILE = "<img src=x onerror=alert(1)>\x1b[31m\"'</pre><script>alert(2)</script>"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# To start a process for each tab, and a spare one, would take most of a test's time.
_THRIFTY = ["--process-per-site", "--renderer-process-limit=1"]
_PATIENCE_MS = 120_000


async def launch_chromium(playwright, *flags):
    return await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*_QUIET, *flags])


@pytest.fixture
async def browser():
    """One window of Chromium, whose tabs share their cookies and connections. An error of a script fails the test."""
    need("chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright:
        chromium = await launch_chromium(playwright, *_THRIFTY)
        window, errors = await chromium.new_context(timezone_id="Asia/Kolkata"), []
        window.set_default_timeout(_PATIENCE_MS)
        window.on("weberror", lambda error: errors.append(error.error))
        window.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield window
        await chromium.close()
    assert not errors


@pytest.fixture
async def browser_tab(browser):
    return await browser.new_page()


@pytest.fixture
async def local_site(daemon, folder):
    """A `Site` on the `local` back end alone."""
    site = Site("local", None, daemon, folder)
    await site.start()
    yield site
    await site.cli("remove", "--yes", "--source", "site")


@pytest.fixture
async def open_web(browser_tab):
    """`await open_web(daemon)` serves the page, opens it in `browser_tab`, and returns its origin."""
    async with contextlib.AsyncExitStack() as servers:

        async def start(daemon, **options):
            url = await servers.enter_async_context(serve(daemon.socket, port=0, **options))
            await browser_tab.goto(url)
            return f"http://{urlsplit(url).netloc}"

        yield start


async def assert_usable(tab):
    """Asserts that axe-core finds no fault and that nothing is too wide, on a light desktop and on a dark phone."""
    await tab.wait_for_load_state()
    for width, theme in (390, "dark"), (1440, "light"):
        await tab.set_viewport_size({"width": width, "height": 900})
        await tab.emulate_media(color_scheme=theme)
        assert await tab.evaluate("document.documentElement.scrollWidth") <= width
        found = await Axe().run(tab)
        assert not found.violations_count, found.generate_report()


async def confirm(tab, question, command, result):
    """Expects the dialog to ask this and to show this command. Says yes, expects this result, and closes it."""
    dialog = tab.get_by_role("dialog")
    await expect(dialog.get_by_role("heading")).to_have_text(f"{question}?")
    await expect(dialog.locator(".command")).to_have_text(command)
    await dialog.get_by_role("button", name=question).click()
    await expect(dialog.get_by_role("heading")).to_have_text(result)
    await dialog.get_by_text("Close").click()
