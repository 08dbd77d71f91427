"""What a rerun does that is the same on every scheduler, shown with real jobs of the local queue."""

import asyncio
import contextlib
import shlex
import time

import pytest

from tests.support.daemon import eventually

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("scheduler", ["local"])]
FAILS_ONCE = 'echo >>"runs.$0.$JOBTRAIL_INDEX"; runs=$(wc -l <"runs.$0.$JOBTRAIL_INDEX"); echo run $runs; [ $runs = 2 ]'


async def test_the_advised_command_works_as_printed_and_then_is_gone(site):
    # Only a job of the second cluster can end, and only if it is sampled.
    script = "until [ -s .jobtrail/*/2.$JOBTRAIL_INDEX.journal ]; do sleep 0.2; done"
    first = await site.submit("--count", "11", "--time", "1s", "--sample", "1s", "--", "sh", "-c", script)
    jobs = await site.reach(first, *["failed"] * 11)
    assert jobs[0].problem.advice_command == "jobtrail rerun site/1.0 --time 1m"
    [event] = [each for each in await site.daemon.events("1.0") if each.to == "failed"]
    assert event.problem.advice_command == jobs[0].problem.advice_command

    unconfirmed = await site.cli("rerun", first)
    assert unconfirmed.code == 2 and "11 jobs would be rerun. Add --yes" in unconfirmed.stderr
    [cause] = (await site.client.report(first)).failures
    done = await site.cli(*shlex.split(cause.advice_command)[1:])

    assert (done.code, done.stdout) == (0, "2\n")
    new = await site.reach("2", *["completed"] * 11)
    assert {job.request.wall_seconds for job in new} == {60}
    assert {job.problem.advice_command for job in await site.jobs(first)} == {None}


async def test_nothing_is_submitted_unless_every_job_can_be(site):
    await site.run("printf '#!/bin/sh\\nexit 1\\n' >gone.sh")
    ids = [await site.submit("gone.sh"), await site.submit("--time", "1h", "--stdout", "out", "--", "false")]
    await site.reach(ids, "failed", "failed")

    no_figure = await site.cli("rerun", *ids, "--time", "2x")
    (site.files / "gone.sh").unlink()
    no_script = await site.cli("rerun", *ids)

    assert "1.0 not rerun: it has no known time request to multiply" in no_figure.stderr
    assert "1.0 not rerun: There is no file gone.sh" in no_script.stderr
    assert (no_figure.code, no_script.code, no_figure.stdout + no_script.stdout) == (1, 1, "")
    assert len(await site.daemon.jobs()) == 2 and not list(site.files.rglob("*.try1"))


async def test_no_output_is_lost_from_a_file_that_is_shared_or_has_a_try_already(site):
    await site.run("echo older >real.try1; ln -s real link")
    flags = "--stdout", "link", "--stderr", "/dev/null", "--", "sh", "-c"
    [other] = await site.reach(await site.submit(*flags, "true"), "completed")
    [old] = await site.reach(await site.submit(*flags, FAILS_ONCE, "x"), "failed")

    report = await site.client.rerun(old.job)

    [new] = await site.reach(report.ids, "completed")
    assert [(site.files / name).read_text() for name in ("real.try1", "real.try2")] == ["older\n", "run 1\n"]
    assert [await site.output(job) for job in (other, old, new)] == [b"run 1\n", b"run 1\n", b"run 2\n"]
    assert (site.files / "link").is_symlink()


async def test_a_job_that_waited_for_another_runs_only_when_that_has_succeeded(site):
    script = "until [ -e go ]; do sleep 0.1; done; rm go; [ -e mended ]"
    first = await site.submit("--", "sh", "-c", script)
    second = await site.submit("--after-ok", first, "--", "true")
    await site.run("touch go")
    await site.reach(first, "failed")
    await site.client.remove(second)
    await site.reach(second, "removed")

    async def reason(*ids):
        return next(each.detail for each in (await site.client.rerun(*ids)).jobs if each.job == "2.0")

    assert (await reason(first, second)).startswith("it has to wait for 1.0. Rerun it")
    assert await reason(first, second) == "it has to wait for 3.0, which has not ended"
    await site.run("touch go")
    await site.reach("3", "failed")
    assert await reason(first, second) == "it has to wait for 3.0, which has not succeeded"
    await site.run("touch go mended")
    await site.reach((await site.client.rerun("3")).ids, "completed")
    await site.reach((await site.client.rerun(first, second)).ids, "completed")


async def test_a_report_gives_one_request_for_a_pack_and_its_reruns(site):
    first = await site.submit(
        "--count",
        "2",
        "--pack",
        "2",
        "--batch",
        "b",
        "--",
        "sh",
        "-c",
        f"[ $JOBTRAIL_INDEX = 0 ] || {{ {FAILS_ONCE}; }}",
    )
    await site.reach(first, "completed", "failed")
    [second] = (await site.client.rerun(first)).ids
    await site.reach(second, "completed")

    assert [(each.pack, each.total) for each in (await site.client.report(batch="b")).batches] == [(first, 2)]
    assert [each.pack for each in (await site.client.report(second)).batches] == [second]


async def test_a_read_only_source_refuses(site):
    [job] = await site.reach(await site.submit("--", "false"), "failed")
    await site.daemon.stop()
    await site.daemon.start_with('[sources.site]\nscheduler = "local"\nread_only = true')

    done = await site.cli("rerun", job.job)

    assert done.code == 2 and "read-only" in done.stderr


@pytest.mark.parametrize("flags", [(), ("--pack", "2")], ids=["jobs", "tasks"])
async def test_a_daemon_that_is_killed_at_any_moment_doubles_no_job(site, flags):
    names = [f"kill{number}" for number in range(4)]
    ids = [await site.submit("--count", "2", *flags, "--", "sh", "-c", FAILS_ONCE, name) for name in names]
    await site.reach(ids, *["failed"] * 2 * len(ids))
    began = time.monotonic()
    await site.client.rerun(ids[0])
    seconds = time.monotonic() - began

    for number, id in enumerate(ids[1:], 1):
        rerunning = asyncio.create_task(site.client.rerun(id))
        # The moments are spread over the time that a rerun takes. Any of them must do.
        await asyncio.sleep(seconds * number / len(ids))
        await site.daemon.kill()
        with contextlib.suppress(ConnectionError):
            await rerunning
        await site.daemon.start()

        async def is_settled(id=id):
            return all(entry.rerun_as for entry in (await site.client.rerun(id)).jobs)

        await eventually(is_settled, 120, 0.5)

    async def new_tries():
        found = [job.rerun_as for job in await site.jobs(ids)]
        return all(found) and found

    new = await site.reach(await eventually(new_tries, 120), *["completed"] * 2 * len(ids))
    await site.client.wait(source="site", timeout=120)
    assert len({job.rerun_of for job in new}) == len(new)
    assert [path.read_text() for path in site.files.glob("runs.*")] == ["\n\n"] * len(new)
    assert {await site.output(job) for job in await site.jobs(ids)} == {b"run 1\n"}
