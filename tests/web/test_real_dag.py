"""The page of a DAG that has failed on the real pool, in Chromium."""

import re

import pytest
from playwright.async_api import expect

from tests.support.browser import assert_usable, confirm

pytestmark = pytest.mark.timeout(900)


async def test_a_failed_dag_is_rerun_from_its_page(pool_user, open_web, browser_tab):
    user, tab = pool_user, browser_tab
    await user.write("node.sub", f"executable = /bin/ls\narguments = {user.workdir}/mended\nrequest_memory = 32\nqueue")
    await user.write("page.dag", "JOB only node.sub\n")
    dag = await user.submit("page.dag")
    await user.daemon.reaches(f"{dag}.0", "failed", 180)
    await user.client.refresh()
    await tab.goto(f"{await open_web(user.daemon)}/batch?dag={dag}")

    await expect(tab.locator("#dag-1")).to_contain_text(re.compile(r"page\.dag\.rescue001"))
    await assert_usable(tab)
    await user.run("touch mended")
    await tab.locator("#dag-1").get_by_role("button", name="Rerun…").click()
    await confirm(tab, "Rerun 1 job", f"jobtrail rerun ap/{dag}.0", "Reran 1 job")

    await user.daemon.reaches((await user.client.job(f"{dag}.0")).rerun_as, "completed", 180)
