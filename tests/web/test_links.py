"""That a link or a form reaches the jobs that it stands beside, with no browser."""

import html
import re

import aiohttp
import pytest

from monitor.web.server import serve
from tests.support.daemon import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


async def test_links_and_forms_reach_no_other_jobs_than_they_say(local_site):
    site = local_site
    for batch, command in (None, "exit 3"), ("site/3", "exit 4"), ("other", "sleep 600"):
        await site.client.submit("sh", "-c", command, batch=batch, workdir=site.workdir)
    await site.reach(["1", "2", "3"], "failed", "failed", "running")
    jar = aiohttp.CookieJar(unsafe=True)
    async with serve(site.daemon.socket, port=0) as url, aiohttp.ClientSession(cookie_jar=jar) as session:
        origin = url.partition("/?")[0]

        async def overview():
            text = html.unescape(await (await session.get(url)).text())
            return text if "/batch?batch=site/3" in text and "exit 3" in text and "exit 4" in text else None

        # The batch that is named site/3 is not the cluster site/3.
        page = await eventually(overview, timeout=120)
        assert re.findall(r'href="/batch\?id=(.*?)"', page) == ["site/1"]
        # Each cause has one job, and the list of their kind has both.
        assert page.count("List all of this kind") == 2 and '<a class="count"' not in page

        form = {"action": "remove", "selector": "batch=&source=site"}
        asked = await (await session.post(f"{origin}/actions/ask", data=form, headers={"Origin": origin})).text()
        assert "No job matches" in asked


async def test_the_link_to_a_problems_example_names_its_source(daemon, folder):
    await daemon.start_with("".join(f'[sources.{name}]\nscheduler = "local"\n' for name in ("one", "two")))
    await daemon.client.submit("false", source="two", batch="bad", workdir=str(folder))
    jar = aiohttp.CookieJar(unsafe=True)
    async with serve(daemon.socket, port=0) as url, aiohttp.ClientSession(cookie_jar=jar) as session:
        await session.get(url)

        async def examples(query):
            page = await (await session.get(f"{url.partition('/?')[0]}/batch?{query}")).text()
            return re.findall(r'href="(.*?)">See it', page)

        for query in ("id=two/1", "batch=bad&source=two"):
            assert await eventually(lambda query=query: examples(query), timeout=60) == ["/job/two/1.0"]


async def test_every_link_leads_to_a_page_whatever_the_jobs_are_doing(local_site):
    site = local_site
    for batch, command in ("good", "true"), ("bad", "exit 3"), ("busy", "sleep 600"), ("stopped", "sleep 600"):
        await site.client.submit("sh", "-c", command, batch=batch, workdir=site.workdir)
    await site.client.submit("true", batch="waiting", after_ok="3", workdir=site.workdir)
    await site.client.submit("true", "{n}", each=[{"n": 1}], batch="packed", pack=1, workdir=site.workdir)
    await site.client.remove("4")
    await site.reach(["1", "2", "3", "4", "p1"], "completed", "failed", "running", "removed", "completed")
    jar = aiohttp.CookieJar(unsafe=True)
    async with serve(site.daemon.socket, port=0) as url, aiohttp.ClientSession(cookie_jar=jar) as session:
        origin = url.partition("/?")[0]
        await session.get(url)

        async def links_of(path):
            answer = await session.get(origin + path)
            assert answer.status == 200, path
            text = await answer.text()
            is_whole = "will appear here in a moment" not in text and 'id="reporting"' not in text
            return is_whole and {html.unescape(link) for link in re.findall(r'href="(/[^"#]*)', text)}

        seen, unseen = set(), {"/"}
        while unseen:
            seen.add(path := unseen.pop())
            # The ways to sort and filter a list are too many to follow.
            found = await eventually(lambda path=path: links_of(path), timeout=60)
            unseen |= {link for link in found - seen if re.match(r"/(activity|batch\?|job/[^/]+/[^/]+$|jobs$)", link)}

    assert {f"/batch?batch={name}" for name in ("good", "bad", "busy", "stopped", "waiting", "packed")} <= seen
    assert {f"/job/site/{cluster}.0" for cluster in range(1, 6)} <= seen
