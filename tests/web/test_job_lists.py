"""The pages Jobs and Batch in Chromium, and the CSV."""

import csv
import re

import pytest
from playwright.async_api import expect

from monitor.model.job_columns import COLUMN_NAMES
from monitor.web.pages import jobs, jobs_csv
from tests.support.browser import HOSTILE, SHOWN, assert_usable, confirm
from tests.support.dags import DESCRIPTION, node
from tests.support.logs import append, execute, held, submit, whole_life

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


async def lists(tab, ids):
    await expect(tab.locator("tbody tr:not(.gone) .id")).to_have_text(ids.split())
    # The rows can be shown before the script has come, and a form that is sent then opens no dialog.
    await tab.wait_for_load_state()


async def test_search_sort_page_download_and_act(local_site, open_web, browser_tab, monkeypatch):
    site, tab = local_site, browser_tab
    monkeypatch.setattr(jobs, "_PAGE_SIZE", 3)
    await tab.goto(f"{await open_web(site.daemon)}/jobs")
    await expect(tab.get_by_text("No jobs yet")).to_be_visible()
    rows = [{"tag": tag} for tag in ("red", "blue", "red", "red", "=1+1", "red", HOSTILE)]
    await site.client.submit("sh", "-c", "sleep 600", "{tag}", each=rows, batch="<b>scan*", workdir=site.workdir)
    await site.reach("1", *["running"] * 7)
    await lists(tab, "1.6 1.5 1.4")
    await expect(tab.locator("tbody tr").first).to_contain_text("tag='<img src=x")
    assert await tab.locator("main :is(img, script), tbody b").count() == 0
    await assert_usable(tab)

    await tab.get_by_role("link", name="Next").click()
    await lists(tab, "1.3 1.2 1.1")
    await tab.get_by_role("link", name="Previous").click()
    await lists(tab, "1.6 1.5 1.4")
    await tab.get_by_role("link", name="Job", exact=True).click()
    await lists(tab, "1.0 1.1 1.2")
    async with tab.expect_download() as saving:
        await tab.get_by_text("Download CSV").click()
    saved = list(csv.DictReader((await (await saving.value).path()).read_text().splitlines()))
    assert list(saved[0]) == [*COLUMN_NAMES, "param_tag"]
    assert [row["param_tag"] for row in saved] == ["red", "blue", "red", "red", "'=1+1", "red", SHOWN]

    await expect(tab.get_by_role("button", name="Hold…")).to_be_disabled()
    await tab.get_by_label("Select site/1.1").check()
    await tab.get_by_role("button", name="Hold…").click()
    await confirm(tab, "Hold 1 job", "jobtrail hold site/1.1", "Held 1 job")
    await expect(tab.get_by_label("Select site/1.1")).not_to_be_checked()

    await tab.keyboard.press("/")
    await tab.keyboard.type("TAG=red\n")
    await lists(tab, "1.0 1.2 1.3")
    assert tab.url.endswith("/jobs?search=TAG%3Dred&sort=id")
    await tab.get_by_label("All 4 that match").check()
    await tab.get_by_role("button", name="Remove…").click()
    await confirm(tab, "Remove 4 jobs", "jobtrail remove --search TAG=red", "Removed 4 jobs")
    await site.reach("1", "removed", "held", "removed", "removed", "running", "removed", "running")

    await tab.go_back()
    await expect(tab.get_by_role("searchbox")).to_have_value("")
    await tab.get_by_role("combobox", name="Status").select_option("held")
    await lists(tab, "1.1")
    await tab.get_by_label("This page").check()
    await tab.get_by_role("button", name="Release…").click()
    await confirm(tab, "Release 1 job", "jobtrail release site/1.1", "Released 1 job")
    await tab.mouse.move(0, 0)
    await expect(tab.get_by_text("No job matches")).to_be_visible()

    await tab.goto(f"{tab.url.partition('?')[0]}?id=<i>")
    await expect(tab.locator("#list")).to_contain_text('"<i>" is not a job id')
    await tab.get_by_role("link", name="Drop the filter id <i>").click()
    await lists(tab, "1.6 1.5 1.4")

    # In a long file, a parameter that comes late has no column of its own.
    monkeypatch.setattr(jobs_csv, "_JOBS_BEFORE_HEADINGS", 2)
    await site.client.submit("true", "{n}", each=[{"n": "-3"}], workdir=site.workdir)
    text = await (await tab.request.get(f"{tab.url}.csv?sort=id")).text()
    assert [row["other_params"] for row in csv.DictReader(text.splitlines())] == [""] * 7 + ["n=-3"]


async def test_a_batch_from_empty_to_its_failures_by_parameter_and_a_rerun(local_site, open_web, browser_tab):
    site, tab = local_site, browser_tab
    origin = await open_web(site.daemon)
    await tab.goto(f"{origin}/batch?batch=<b>scan[*]")
    await expect(tab.get_by_text("This batch has no jobs")).to_be_visible()
    await site.program("fit", '[ -e mended ] || [ "$1" = good ] || { echo "ValueError: $1" >&2; exit 3; }')
    rows = [{"label": label, "n": n} for label in ("good", HOSTILE) for n in range(10)]
    await site.client.submit("./fit", "{label}", each=rows, batch="<b>scan*", workdir=site.workdir)
    await site.client.submit("false", batch="<b>scan2", workdir=site.workdir)

    await expect(tab.get_by_role("heading", level=1)).to_have_text("<b>scan*")
    await expect(tab.locator("#progress")).to_contain_text(re.compile(r"10\s+completed\s+10\s+failed.*100%", re.DOTALL))
    await expect(tab.locator("#attention")).to_contain_text("ValueError: <img")
    await expect(tab.locator("#params h3")).to_have_text(f"label={SHOWN}")
    await expect(tab.locator("#hosts tbody td.failed")).to_have_text("10")
    await expect(tab.get_by_role("img", name="Run times, from")).to_be_visible()
    assert await tab.locator("main :is(img, script), h1 b").count() == 0
    await assert_usable(tab)

    (site.files / "mended").touch()
    await tab.locator("#heading").get_by_role("button", name="Rerun…").click()
    await confirm(tab, "Rerun 10 jobs", "jobtrail rerun --batch '<b>scan[*]' --status failed,removed", "Reran 10 jobs")
    await expect(tab.locator("#progress .totals")).to_have_text(re.compile(r"^\s*20\s+completed\s*$"))
    await tab.get_by_role("link", name="List the jobs").click()
    await expect(tab.locator("#heading")).to_contain_text("20 jobs match")
    await tab.get_by_role("link", name="Drop the filter Latest tries").click()
    await expect(tab.locator("#heading")).to_contain_text("30 jobs match")

    await site.client.submit(commands=["true"] * 3, pack=3, workdir=site.workdir)
    await tab.goto(f"{origin}/job/p1")
    await expect(tab.locator("#heading")).to_contain_text(re.compile(r"Pack\s+p1"))
    await expect(tab.locator("#allocations")).to_contain_text("1 allocation: 1 completed")
    await tab.goto(f"{origin}/jobs")
    await expect(tab.locator("#heading")).to_contain_text("35 jobs, counting packs' allocations")


async def test_a_running_dag_shows_which_failure_blocks_which_nodes(daemon, folder, log, open_web, browser_tab):
    tab, own, nodes = browser_tab, folder / "a.dag.dagman.log", folder / "a.dag.nodes.log"
    (folder / "a.dag").write_text(DESCRIPTION.replace("plot", "<i>plot"))
    append(own, submit("1.0"), execute("1.0"))
    append(log, whole_life("8.0"), submit("8.0", at=9000))
    append(nodes, node("flaky", "2.0", 7), node("bad", "3.0", 1), node("checked", "4.0", 0, post=2))
    append(nodes, node("flaky", "6.0", 0, at=20), submit("7.0", 21, notes="DAG Node: early"), held("7.0", 22))
    await daemon.follow(own, nodes, log)
    origin = await open_web(daemon)
    await tab.goto(f"{origin}/batch?id=1")

    blockers = [
        r"bad failed\s+Job 3.0: exit 1\s+It blocks 2 nodes\s+merge\s*<i>plot",
        "checked failed.*blocks no other",
    ]
    await expect(tab.locator(".blockers > li")).to_have_text([re.compile(each, re.DOTALL) for each in blockers])
    states = [r"1 completed\s+flaky", r"2 failed\s+bad\s*checked", r"1 held\s+early", r"2 blocked\s+merge\s*<i>plot"]
    await expect(tab.locator(".states > li")).to_have_text(list(map(re.compile, states)))
    await assert_usable(tab)
    await tab.locator(".states").get_by_role("link", name="flaky").click()
    await expect(tab.get_by_role("heading", level=1)).to_contain_text("Job 6.0")

    await tab.goto(f"{origin}/jobs?batch=+&search=+")
    await expect(tab.get_by_text("No job matches")).to_be_visible()

    # To tick the older of two jobs with one id would act on the newer.
    await tab.goto(f"{origin}/jobs?search=/8.0")
    await lists(tab, "8.0 8.0")
    await expect(tab.locator("tbody tr:has(input) .state")).to_have_text("idle")
