"""The report's page, in Chromium."""

import pytest

from tests.support.campaigns import ran
from tests.support.daemon import jobtrail
from tests.support.logs import append, execute, held, submit

HOSTILE = "<script>document.title='run'</script><img src=x> $\\frac{$ " + "w" * 300


async def page_of(log):
    path = log.with_suffix(".html")
    assert (await jobtrail("report", log, "--html", path)).stdout == f"Wrote {path}.\n"
    return path


@pytest.mark.slow
async def test_it_draws_three_plots_needs_nothing_else_and_shows_hostile_text_as_text(log, browser_tab):
    append(log, *(ran(f"1.{n}", seconds=10 + n, memory=60 * n + 5, code=int(n == 3)) for n in range(20)))
    append(log, submit("2.0"), execute("2.0", host="<b>x"), held("2.0", reason=HOSTILE))
    path, requests_and_messages = await page_of(log), []
    browser_tab.on("request", lambda request: requests_and_messages.append(request.url))
    browser_tab.on("console", lambda message: requests_and_messages.append(message.text))

    await browser_tab.goto(path.as_uri())

    assert requests_and_messages == [path.as_uri()] and await browser_tab.title() == "job.log: jobtrail report"
    assert await browser_tab.locator("script, img, td b").count() == 0
    assert "<script>document.title='run'</script>" in await browser_tab.inner_text("body")
    assert " ".join((await browser_tab.inner_text(".key")).split()) == "19 completed 1 failed 1 held"
    plots = [await each.text_content() for each in await browser_tab.locator(".chart").all()]
    assert [word in plot for word, plot in zip(("running", "run time", "request"), plots, strict=True)] == [True] * 3
    for width in 1280, 390:
        await browser_tab.set_viewport_size({"width": width, "height": 800})
        assert await browser_tab.evaluate("document.documentElement.scrollWidth") == width
        assert all(
            [(await each.bounding_box())["height"] > 80 for each in await browser_tab.locator("[role=img]").all()]
        )


async def test_it_says_when_there_is_nothing_to_draw(log):
    append(log, submit())
    assert (await page_of(log)).read_text().count("Too little is known") == 3


@pytest.mark.slow
async def test_its_size_does_not_grow_with_jobs_hosts_or_causes(log):
    jobs = (ran(f"1.{n}", n, 1 + n**2 % 9973, f"node{n}", code=n % 200, memory=1 + n % 2000) for n in range(5000))
    append(log, *jobs)
    assert (await page_of(log)).stat().st_size < 250_000
