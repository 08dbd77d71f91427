"""The pages Overview, Job and Activity, and the actions, in Chromium on `local` jobs."""

import re
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from tests.support.browser import HOSTILE, SHOWN, assert_usable, confirm
from tests.support.recorded_schedd import ad

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# The second line ends in half of an "é", and the rest comes when the test says.
TALKS = r"""printf '%s\nfirst \303' "$1"; until [ -e go ]; do sleep 0.1; done; printf '\251 last\n'
[ -e mended ] || { echo "ValueError: $1" >&2; exit 3; }"""
CONFIG = """
[sources.site]
scheduler = "local"
poll_interval = "1s"
[sources.ap]
poll_interval = "1s"
[policies.again]
source = "site"
problem = "out_of_memory"
memory = "4x"
[sinks.broken]
type = "command"
command = ["false"]
[alerts]
held_too_long = "1s"
"""
NEEDS_MEMORY = "exec python3 -c \"import time; held = b'x' * 70_000_000; time.sleep(600)\""


async def test_from_an_empty_page_to_the_line_that_says_why_and_a_rerun(local_site, open_web, browser_tab):
    site, tab = local_site, browser_tab
    origin = await open_web(site.daemon)
    assert tab.url == f"{origin}/"
    await expect(tab.get_by_text("No jobs yet")).to_be_visible()
    await site.program("talk", TALKS)
    options = {"each": [{"label": HOSTILE}], "batch": "<b>scan*", "workdir": site.workdir, "sample": "1s"}
    await site.client.submit("./talk", "{label}", **options)
    await expect(tab.get_by_role("row", name="<b>scan*")).to_contain_text("0%")

    await tab.goto(f"{origin}/job/1.0")
    await expect(tab.locator("#stdout pre")).to_have_text(f"{SHOWN}\nfirst ")
    await expect(tab.locator("#stderr").get_by_text("Download")).to_be_hidden()
    await expect(tab.locator(".params")).to_have_text(f"label{SHOWN}")
    await expect(tab.get_by_role("img", name="Memory over time")).to_be_visible()
    (site.files / "go").touch()
    await expect(tab.locator("#stdout pre")).to_have_text(f"{SHOWN}\nfirst é last")
    refused = await (await tab.request.get(f"{origin}/job/site/1.0/stdout?offset=1,2")).json()
    assert refused["note"] == 'offset must be a whole number of bytes, not "1,2".'
    await expect(tab.locator("#stderr pre")).to_have_text(f"ValueError: {SHOWN}")
    async with tab.expect_download() as saving:
        await tab.locator("#stdout").get_by_text("Download").click()
    assert (await (await saving.value).path()).read_text() == f"{HOSTILE}\nfirst é last\n"

    await tab.get_by_role("link", name="Overview").click()
    await expect(tab.locator("#attention li")).to_contain_text(re.compile(r"1\s+failed\s+exit 3: ValueError: <img"))
    await expect(tab.get_by_role("img", name="Jobs by status over time")).to_be_visible()
    await assert_usable(tab)
    await tab.get_by_role("link", name="See it").click()
    await expect(tab.locator("#problem samp")).to_contain_text("ValueError: <img src=x")
    [job] = await site.jobs("1")
    await expect(tab.locator("#heading time")).to_contain_text(f"{job.since.astimezone(ZoneInfo('Asia/Kolkata')):%X}")
    assert await tab.locator("main :is(img, script, b)").count() == 0
    await assert_usable(tab)

    (site.files / "mended").touch()
    await tab.get_by_role("button", name="Rerun…").click()
    await confirm(tab, "Rerun 1 job", "jobtrail rerun site/1.0", "Reran 1 job")
    await expect(tab.locator("#story")).to_contain_text(re.compile(r"Try 1.*Failed.*Try 2: 2\.0.*Completed", re.DOTALL))


async def test_actions_ask_first_and_touch_just_the_jobs_that_were_counted(
    local_site, open_web, browser_tab, monkeypatch
):
    site, tab = local_site, browser_tab
    await site.program("needs", NEEDS_MEMORY)
    await site.submit("--memory", "50M", "--", "./needs")
    [failed] = await site.reach("1", "failed")
    origin = await open_web(site.daemon)
    await tab.get_by_role("button", name=re.compile(r"Rerun with \d+ MB")).click()
    await expect(tab.get_by_role("dialog")).to_contain_text(failed.problem.advice_command)
    await tab.get_by_text("Change the request").click()
    await tab.get_by_label("Memory").fill("4x")
    await expect(tab.get_by_role("button", name="Rerun 1 job")).to_be_disabled()
    await tab.keyboard.press("Enter")
    await expect(tab.get_by_role("dialog")).to_contain_text("--memory 4x")
    await assert_usable(tab)
    await confirm(tab, "Rerun 1 job", "jobtrail rerun site/1.0 --memory 4x", "Reran 1 job")
    assert (await site.reach("2", "running"))[0].request.memory_bytes == 200 * 1024**2

    await tab.goto(f"{origin}/job/site/2.0")
    await tab.get_by_role("button", name="Remove…").press("Enter")
    await expect(tab.get_by_role("heading", name="Remove 1 job?")).to_be_visible()
    # The keyboard starts on Cancel.
    await tab.keyboard.press("Enter")
    await expect(tab.get_by_role("dialog")).to_be_hidden()
    for action, done, status in ("Hold", "Held", "held"), ("Release", "Released", "running"):
        await tab.get_by_role("button", name=f"{action}…").first.click()
        await confirm(tab, f"{action} 1 job", f"jobtrail {action.lower()} site/2.0", f"{done} 1 job")
        await expect(tab.get_by_role("heading", level=1)).to_have_text(f"Job 2.0 {status}")
    await tab.get_by_role("button", name="Remove…").click()
    await confirm(tab, "Remove 1 job", "jobtrail remove site/2.0", "Removed 1 job")
    await site.reach("2", "removed")
    await expect(tab.get_by_role("button", name="Remove…")).to_have_count(0)
    await expect(tab.locator("main:focus-within")).to_be_visible()

    async def post(step, **form):
        return await (await tab.request.post(f"{origin}/actions/{step}", form=form, headers={"Origin": origin})).text()

    await site.submit("--count", "3", "--", "sleep", "600")
    await site.client.hold("3.1")
    await site.reach("3", "running", "held", "running")
    asked = await post("ask", action="remove", selector="status=held")
    await site.submit("--", "sleep", "600")
    await site.client.hold("3.0", "4", reason=HOSTILE)
    await site.reach(["3", "4"], "held", "held", "running", "held")
    question = re.search(r'name="question" value="(.+?)"', asked)[1]
    assert "Remove 1 job?" in asked and "Removed 1 job" in await post("confirm", question=question)
    await site.reach(["3", "4"], "held", "removed", "running", "held")
    assert "answered already" in await post("confirm", question=question)
    assert "No job is selected" in await post("ask", action="remove")
    assert "Remove 1 job?" in await post("ask", action="remove", selector="id=3", id="site/3.2")

    # Too many jobs to name are counted once more.
    monkeypatch.setattr("monitor.web.actions._MOST_IDS", 0)
    question = re.search(r'name="question" value="(.+?)"', await post("ask", action="remove", selector="status=held"))
    await site.client.hold("3.2")
    await site.reach("3.2", "held")
    assert "Remove 3 jobs?" in await post("confirm", question=question[1])

    read_only = await open_web(site.daemon, read_only=True)
    await tab.goto(f"{read_only}/job/4.0")
    await expect(tab.locator("#heading")).to_contain_text("<img src=x onerror=alert(1)>")
    assert await tab.locator("form[method=post], main img").count() == 0
    refused = await tab.request.post(f"{read_only}/actions/ask", form={"action": "hold"}, headers={"Origin": read_only})
    assert refused.status == 404
    # The second page's cookie has not replaced the first's.
    assert (await tab.goto(origin)).status == 200


async def test_activity_and_a_source_that_goes_away(daemon, schedd, folder, open_web, browser_tab):
    tab = browser_tab
    await daemon.start_with(CONFIG)
    await tab.goto(f"{await open_web(daemon)}/activity")
    await expect(tab.locator("#actions")).to_contain_text("No policy has acted")
    await expect(tab.locator("#policies")).to_contain_text("It has had nothing to do.")

    schedd.answer(queue=[ad("7.0", status=5, HoldReason=HOSTILE, HoldReasonCode=13)])
    script = f"[ -e ran ] || {{ touch ran; {NEEDS_MEMORY}; }}"
    await daemon.client.submit("sh", "-c", script, source="site", workdir=str(folder), memory="50M")
    await expect(tab.locator("#alerts")).to_contain_text(re.compile(r"Held too long\s+ap/7\.0"))
    await expect(tab.locator("#actions")).to_contain_text("site/1.0 rerun as 2.0 with --memory 200M")
    await expect(tab.locator("#policies")).to_contain_text(re.compile(r"1 rerun,\s+1 since succeeded"))
    await expect(tab.locator("#finished")).to_contain_text("Succeeded")
    await expect(tab.locator("#sinks")).to_contain_text(re.compile(r"failing\s+command · lag [1-9]"))

    schedd.script("condor_q", "echo 'Failed to fetch ads' >&2; exit 1")
    await expect(tab.locator("#warnings")).to_contain_text(re.compile(r"ap is down.*came at .* ago", re.DOTALL))
    await assert_usable(tab)
    schedd.mend()
    await expect(tab.locator("#warnings")).to_have_count(0)
    await expect(tab.locator("#alerts")).to_contain_text("ap is up again")

    await tab.locator("#actions").get_by_role("link", name="site/1.0").click()
    await expect(tab.locator("#story")).to_contain_text("Try 2: 2.0, by the policy again")
