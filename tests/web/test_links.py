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
