"""A user's waits and finished groups, while a real policy reruns their jobs and the daemon is killed."""

import asyncio

import pytest

from tests.support.daemon import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CONFIG = """[sources.lab]
scheduler = "local"
cpus = 4
[policies.again]
problem = "exit_code"
exit_code = 75
[alerts]
idle_too_long = "off"
"""
# Row 0 succeeds, row 1 has a bug, and row 2 succeeds at its third try.
SCRIPT = """echo >>runs.$JOBTRAIL_INDEX
case $JOBTRAIL_INDEX in 1) exit 3 ;; 2) [ $(wc -l <runs.2) = 3 ] || exit 75; esac"""


@pytest.mark.parametrize(("flags", "id"), [(["--count", "3"], "1"), (["--count", "3", "--pack", "3"], "p1")])
async def test_a_cluster_or_a_pack_ends_with_its_last_try(daemon, folder, flags, id):
    await daemon.start_with(CONFIG)
    await daemon.submit("--batch", "scan", "--workdir", folder, *flags, "--", "sh", "-c", SCRIPT)
    selectors = [id], ["--batch", "scan"], [f"{id}.2", "--any"]
    waits = asyncio.gather(*(daemon.cli("wait", *words, timeout=600) for words in selectors))

    async def is_rerun():
        return (await daemon.jobs(id))[f"{id}.2"].rerun_as

    await eventually(is_rerun, 600)
    await daemon.kill()
    await daemon.start()
    of_id, of_batch, of_job = await waits

    for done in of_id, of_batch:
        assert (done.code, done.stdout) == (1, f"{id}.1 failed  exit 3\n3 jobs: 2 completed, 1 failed\n"), done
    assert of_job.code == 0 and "(try 3) completed" in of_job.stdout, of_job
    assert [len((folder / f"runs.{row}").read_text()) for row in range(3)] == [1, 1, 3]

    async def groups():
        found = [(each.name, each.counts) for each in await daemon.announced() if each.kind]
        return found if len(found) > 1 else None

    counts = {"completed": 2, "failed": 1}
    assert await eventually(groups, 600) == [(id, counts), ("scan", counts)]
    report = await daemon.client.report(id)
    assert report.counts == (await daemon.client.board(batch="scan")).counts == counts
    assert sorted(each.pack for each in report.packs) == (["p1", "p2", "p3"] if id == "p1" else [])
