"""Updates in Chromium: in many tabs, through restarts, and under the user's hands."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from monitor.web.server import serve
from tests.support.campaigns import over_memory
from tests.support.daemon import eventually
from tests.support.logs import append, execute, held, submit, terminated
from tests.support.relay import Relay

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


async def shows(tabs, text):
    for tab in tabs:
        await expect(tab.locator("#heading")).to_contain_text(text)


async def test_ten_tabs_stay_live_through_a_tunnel_a_restart_and_a_cut(daemon, log, browser):
    await daemon.follow(log)
    async with serve(daemon.socket, port=0) as url, Relay(urlsplit(url).port) as tunnel:
        url = url.replace(urlsplit(url).netloc, f"localhost:{tunnel.port}")
        tabs = [await browser.new_page() for _ in range(10)]
        for tab in tabs:
            await tab.goto(url)
        append(log, submit("1.0"))
        await shows(tabs, "1 job ")
        # The tab that came last has the stream, and another must take it over.
        await tabs.pop().close()
        append(log, submit("1.1"))
        await shows(tabs, "2 jobs")
        await eventually(lambda: tabs[0].evaluate("navigator.locks.query().then(all => all.held.length == 1)"), 120)
        while len(tabs) > 2:
            await tabs.pop().close()

        old, new = tabs
        await daemon.kill()
        await expect(old.get_by_role("alert")).to_contain_text(re.compile(r"daemon does not.*from \d+:\d\d:\d\d"))
        await shows([old], "2 jobs")
        assert (await new.reload()).status == 503
        append(log, submit("1.2"))
        await daemon.start()
        await shows(tabs, "3 jobs")
        await expect(old.locator("#away")).to_be_empty()
        await expect(old.locator("#warnings")).to_have_count(0)

        tunnel.cut()
        await expect(old.get_by_role("alert")).to_contain_text("SSH tunnel")
        append(log, submit("1.3"))
        tunnel.mend()
        await shows(tabs, "4 jobs")
        await expect(old.locator("#connection")).to_have_text("Live")


async def test_an_update_moves_nothing_that_is_read_selected_or_typed(daemon, log, open_web, browser_tab):
    tab = browser_tab
    append(log, *(submit(f"{cluster}.0") + execute(f"{cluster}.0") for cluster in range(10, 50)))
    await daemon.follow(log)
    await open_web(daemon)
    names, row = tab.locator("#batches tbody th"), tab.get_by_role("row", name="/30 ")

    async def top():
        return round((await row.bounding_box())["y"])

    await row.evaluate("row => row.scrollIntoView({block: 'center'})")
    await tab.get_by_role("searchbox").press_sequentially("ma")
    place = await top()
    append(log, over_memory("11.0"), held("12.0"))
    await expect(tab.locator("#attention li")).to_have_count(2)
    await tab.keyboard.type("ss")
    await expect(tab.get_by_role("searchbox")).to_have_value("mass")
    assert await top() == pytest.approx(place, abs=1)

    order = await names.all_text_contents()
    await row.locator(".share span").select_text()
    append(log, terminated("30.0", code=3), submit("1.0"))
    await expect(row).to_contain_text("ended")
    await expect(names).to_have_count(41)
    assert await tab.evaluate("getSelection().toString()") == "0%"
    assert (await names.all_text_contents())[:40] == order and await top() == pytest.approx(place, abs=1)

    await tab.evaluate("getSelection().empty()")
    await expect(row).to_contain_text("100%")
    await expect(names.first).to_have_text(re.compile("/1$"))
    await expect(names.last).to_have_text(re.compile("/30$"))

    await tab.get_by_role("button", name="Switch between light and dark").click()
    await tab.reload()
    await expect(tab.locator("html")).to_have_css("color-scheme", "dark")
    await tab.keyboard.press("/")
    await expect(tab.get_by_role("searchbox")).to_be_focused()
