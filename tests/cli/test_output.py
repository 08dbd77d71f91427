"""`jobtrail output` with a selector, and with a spool that the login can't reach."""

import asyncio
import time

import pytest

from tests.support.api import assert_refused
from tests.support.daemon import eventually
from tests.support.recorded_schedd import ad

IDENTITY = ("QDate", "GlobalJobId")


@pytest.mark.slow
async def test_each_selected_job_has_a_header_and_one_job_by_its_id_has_none(failures):
    daemon = failures.daemon
    failures.add("1.0", "no newline", JobBatchName="scan")
    failures.add("1.1", "two\nlines\n", JobBatchName="scan")
    failures.add("2.0", "alone\n", ExitCode=0)
    failures.add("3.0")
    failures.schedd.answer(queue=[ad("1.2", JobBatchName="scan")])
    await failures.poll()

    async def output(*selector):
        return await daemon.cli("output", "--stderr", *selector)

    scan = "==> ap/1.0 <==\nno newline\n\n==> ap/1.1 <==\ntwo\nlines\n"
    assert await output("2") == (0, "alone\n", "")
    assert await output("--status", "completed") == (0, "==> ap/2.0 <==\nalone\n", "")
    assert await output("--batch", "scan", "--problem", "exit_code") == (0, scan, "")
    assert await output("1") == (0, scan, "jobtrail: Left out 1 of 3 jobs, for not having started.\n")

    for lacking, why in [("3.0", "1 of 2 jobs could not be read"), ("9", "No job matches 9")]:
        partly = await output(lacking, "2.0")
        assert (partly.code, partly.stdout) == (4, "==> ap/2.0 <==\nalone\n")
        assert why in partly.stderr
    assert_refused(await output("--batch", "other"), 4, "No job matches")
    assert_refused(await output(), 2, "Say which jobs")


@pytest.mark.slow
async def test_several_running_jobs_are_followed_side_by_side(failures, folder):
    # The stand-in gives every ad, so only the times of submission tell these two apart.
    submitted = {"1.0": int(time.time()) - 7200, "2.0": int(time.time())}
    queue = [ad(job, 2, at, NumJobStarts=1, Iwd=str(folder), Err=f"{job}.err") for job, at in submitted.items()]
    for job in ("1.0", "2.0"):
        (folder / f"{job}.err").write_text(f"{job} began\n")
    failures.schedd.answer(queue=queue)
    await failures.poll()
    following = asyncio.create_task(failures.daemon.cli("output", "1", "2", "--stderr", "--follow"))
    await eventually(lambda: sum("SUBMIT_Iwd" in call for call in failures.schedd.calls) >= 2)

    failures.schedd.answer(queue=[])
    for job, queued in zip(("1.0", "2.0"), queue, strict=True):
        failures.add(job, f"{job} began\n{job} ended\n", ExitCode=0, **{key: queued[key] for key in IDENTITY})
    await failures.poll()
    code, printed, _ = await following
    sections = [section.split() for section in printed.split("==> ap/")[1:]]
    for job in ("1.0", "2.0"):
        assert [word for name, _, *words in sections if name == job for word in words] == [job, "began", job, "ended"]
    assert code == 0


@pytest.mark.slow
async def test_a_spool_out_of_reach_is_not_fetched_and_the_user_is_told_how_to(failures, folder):
    daemon, schedd = failures.daemon, failures.schedd
    schedd.script("condor_transfer_data", "")
    places = {"Iwd": "/elsewhere/spool/5/0/cluster5.proc0.subproc0", "SUBMIT_Iwd": str(folder), "Out": "a.out"}
    spooled = ad("5.0", 4, ExitCode=0, NumJobStarts=1, **places)
    schedd.answer(queue=[spooled])
    await failures.poll()
    assert_refused(await daemon.cli("output", "5.0"), 4, "`condor_transfer_data", " 5.0`", folder / "a.out")
    assert not [call for call in schedd.calls if call.startswith("condor_transfer_data")]

    (folder / "a.out").write_text("fetched\n")
    schedd.answer(queue=[spooled | {"StageOutFinish": int(time.time())}])
    assert await daemon.cli("output", "5.0") == (0, "fetched\n", "")
