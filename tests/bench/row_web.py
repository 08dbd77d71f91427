"""The web page in Chromium at a million jobs: how soon a page and a change are shown, and ten tabs under load."""

import asyncio
import contextlib
import re
import time
from itertools import pairwise

from playwright.async_api import async_playwright

from tests.bench.catching_up import catch_up
from tests.bench.rows import Figure, at_most, cpu_seconds, percentile
from tests.support import logs, long_logs
from tests.support.api import sql
from tests.support.browser import launch_chromium
from tests.support.daemon import JOBTRAIL, Daemon

EVENTS_A_SECOND = 1000
# The cluster whose jobs come while the pages are open.
LIVE = 9_000_000
# Each page, with an element that says it is shown, and one for the last part to arrive.
PAGES = {
    "Overview": ("/", "#batches", "#timeline .chart"),
    "Batch of half the jobs": ("/batch?batch=half", "#progress", None),
    "Batch of 1,000": ("/batch?id=1", "#progress", "#run-times .chart"),
    "Jobs": ("/jobs", "tbody tr", None),
    "Jobs by status": ("/jobs?status=completed", "tbody tr", None),
    "Jobs by latest change": ("/jobs?sort=-since", "#list", "tbody tr"),
    "Jobs by memory": ("/jobs?sort=-memory", "#list", "tbody tr"),
    "Jobs, a search that finds none": ("/jobs?search=absent", "#list", ".toolbar ~ .empty"),
    "Job": ("/job/local/1.1", "#story", None),
    "Activity": ("/activity", "#alerts", None),
}
# The pages that count the live jobs, with where they do, and whether the others are in that count.
COUNTING = {
    "/": ("#heading p", True),
    "/jobs": ("#heading p", True),
    f"/batch?id={LIVE}": ("[data-key=share] dt", False),
}
OTHER_TABS = ["/batch?batch=half", "/jobs?sort=-memory", "/jobs?search=absent", "/job/local/1.1", "/activity"]
# From the start of the navigation to the first frame that has each element.
_TIME_UNTIL = """selectors => Promise.all(selectors.map(async selector => {
    do await new Promise(requestAnimationFrame); while (!document.querySelector(selector));
    return performance.now();
}))"""
_NOTE_UPDATES = """selector => {
    window.updates = [];
    const note = () => updates.push([Date.now() / 1000, document.querySelector(selector).textContent]);
    document.addEventListener("updated", note);
}"""


async def measure(bench):
    jobs, log, daemon = bench.size(1_000_000, least=1000), bench.folder / "job.log", Daemon(bench.folder)
    try:
        await catch_up(daemon, log, long_logs.uniform(log, jobs).counts)
        await daemon.stop()
        # Only a poll gives a job a batch name.
        sql(
            daemon.state_dir / "jobtrail.db",
            f"UPDATE categories SET batch = 'half' WHERE lowest_cluster <= {jobs // 2000 + 1}",
        )
        await daemon.start()
        async for figure in measure_daemon(bench, daemon.client, daemon.socket, daemon.process.pid):
            yield figure
    finally:
        await daemon.stop()
        await daemon.client.close()


async def measure_daemon(bench, client, socket, pid):
    jobs, live = (await client.summary()).total, _LiveLog(bench.folder / "live.log")
    live.add(1)
    await client.track(live.path)
    async with _serving(socket) as (url, web_pid), async_playwright() as playwright:
        window = await (await launch_chromium(playwright)).new_context()
        window.set_default_timeout(120_000)
        origin, tab = url.partition("/?")[0], await window.new_page()
        # The first page also pays for the browser's start.
        await tab.goto(url.replace("/?", "/activity?"))
        for name, (path, shown, whole) in PAGES.items():
            await tab.goto(origin + path, wait_until="commit")
            first, last = await asyncio.wait_for(tab.evaluate(_TIME_UNTIL, [shown, whole or shown]), 120)
            yield Figure(f"{name}, at {jobs:,} jobs: first shown", first, "ms", at_most(500))
            if whole:
                yield Figure("The same, with its slowest part", last, "ms")
        await tab.close()

        for path in COUNTING:
            tab = await _open(window, origin, path)
            for _ in range(10):
                live.add(1)
                await asyncio.sleep(1.13)
            age = max(live.ages(await tab.evaluate("updates"), jobs * COUNTING[path][1]))
            yield Figure(f"A change appears in {path}, slowest of 10", age * 1000, "ms", at_most(1000))
            await tab.close()

        paths = [*COUNTING, *list(COUNTING)[:2], *OTHER_TABS]
        tabs = [await _open(window, origin, path) for path in paths]
        used, began = [cpu_seconds(pid), cpu_seconds(web_pid)], time.time()
        await live.grow(bench.size(30, least=5))
        ended, shares = time.time(), [cpu_seconds(pid) - used[0], cpu_seconds(web_pid) - used[1]]
        while (await client.summary(LIVE)).counts != {"completed": len(live.written_at)}:
            await asyncio.sleep(0.02)
        stored = time.time()
        pauses, ages = [], []
        for path, tab in zip(paths, tabs, strict=True):
            updates = [each for each in await tab.evaluate("updates") if began < each[0] < ended]
            pauses += (later - earlier for earlier, later in pairwise([began, *(at for at, _ in updates), ended]))
            ages += live.ages(updates, jobs * COUNTING[path][1]) if path in COUNTING else []
        work = f"{len(tabs)} tabs at {EVENTS_A_SECOND:,} events/s"
        yield Figure(f"{work}: a tab's longest pause", max(pauses) * 1000, "ms", at_most(3000), at_most(1000))
        yield Figure("The same: a change appears, p95", percentile(ages, 95) * 1000, "ms", at_most(3000), at_most(1000))
        yield Figure("The same: the store's lag at the end", (stored - ended) * 1000, "ms", at_most(1000))
        for name, seconds in zip(("the daemon's", "`jobtrail web`'s"), shares, strict=True):
            yield Figure(f"The same: {name} CPU", 100 * seconds / (ended - began), "% of a core")


class _LiveLog:
    """A log that gains whole jobs, and remembers when each was written."""

    def __init__(self, path):
        self.path, self.written_at = path, []

    def add(self, count):
        first = len(self.written_at)
        logs.append(self.path, *(logs.whole_life(f"{LIVE}.{first + each}", logs.now() - 10) for each in range(count)))
        self.written_at += [time.time()] * count

    async def grow(self, seconds):
        """A job's life is three events."""
        began = time.monotonic()
        for events in range(0, seconds * EVENTS_A_SECOND, 30):
            await asyncio.sleep(began + events / EVENTS_A_SECOND - time.monotonic())
            self.add(10)

    def ages(self, updates, other_jobs):
        """For each update that showed more jobs, how long the first of them had waited to be shown."""
        counts = [(at, int(re.search(r"[\d,]+", text)[0].replace(",", "")) - other_jobs) for at, text in updates]
        ages = [at - self.written_at[before] for (_, before), (at, now) in pairwise(counts) if now > before]
        assert ages, "a page showed no change"
        return ages


async def _open(window, origin, path):
    """Opens a tab that notes each of its updates, and returns it after the first."""
    tab, (selector, _) = await window.new_page(), COUNTING.get(path, ("h1", False))
    await tab.goto(origin + path)
    await tab.locator(selector).filter(has_text=re.compile(r"\d" if path in COUNTING else "")).wait_for()
    await tab.evaluate(_NOTE_UPDATES, selector)
    while not await tab.evaluate("updates.length"):
        await asyncio.sleep(0.1)
    return tab


@contextlib.asynccontextmanager
async def _serving(socket):
    words = "web", "--port", "0", "--no-browser", "--socket", socket
    process = await asyncio.create_subprocess_exec(JOBTRAIL, *words, stdout=asyncio.subprocess.PIPE)
    try:
        yield (await process.stdout.readline()).decode().strip(), process.pid
    finally:
        process.terminate()
        await process.wait()
