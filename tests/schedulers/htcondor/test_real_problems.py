"""Each problem that the real pool can be made to have: the printed advice is followed, and the job then succeeds.

The pool has no cgroups, so its limits on memory and disk are policies, as they are at many sites.
"""

import asyncio

from tests.support.daemon import eventually
from tests.support.problems import advised_flags, has_problem, run_as_printed, submit_again

TRANSFER = "should_transfer_files = YES"
# A job keeps what it has taken until the test has seen the hold, and after that for long enough to be held again.
WAIT = "until [ -e $1/enough ]; do sleep .3; done; sleep 6"
USE_MEMORY = f"#!/bin/sh\nhead -c 36M /dev/zero | tail | ({WAIT})\n"
USE_DISK = f"#!/bin/sh\nhead -c 15M /dev/zero >big; {WAIT}; rm big\n"
OVER_REQUEST = "periodic_hold = JobStatus == 2 && MemoryUsage > RequestMemory"


class Case:
    """One job that goes wrong, in a folder of its own."""

    def __init__(self, user, folder):
        self.pool, self.daemon, self.folder = user.pool, user.daemon, folder
        self.files = user.pool.root / folder.lstrip("/")

    async def submit(self, arguments, *lines, script=None):
        if script:
            (self.files / "work.sh").write_text(script)
        return f"{await self.pool.submit(arguments, *lines, folder=self.folder)}.0"

    async def mend(self, job, kind, remedy="true", **options):
        """Waits for the problem, runs the remedy and the advised command, and waits for the job to succeed."""
        problem = await has_problem(self.daemon, job, kind, **options)
        await self.pool.run(f"cd {self.folder}; {remedy}")
        await run_as_printed(self.daemon, problem.advice_command)
        assert (await self.daemon.reaches(job, "completed", 180)).problem is None
        return problem


async def memory(case):
    job = await case.submit(case.folder, OVER_REQUEST, script=USE_MEMORY)
    await case.mend(job, "out_of_memory", "touch enough", with_figure=True)


async def disk_in_a_sites_own_words(case):
    policy = "periodic_hold = DiskUsage > RequestDisk", 'periodic_hold_reason = "see the wiki"'
    lines = TRANSFER, "request_disk = 10M", "periodic_hold_subcode = 104", *policy
    await case.mend(
        await case.submit(case.folder, *lines, script=USE_DISK), "out_of_disk", "touch enough", with_figure=True
    )


async def time(case):
    await case.mend(await case.submit("12 0", "allowed_job_duration = 3"), "out_of_time")


async def time_by_a_sites_attribute(case):
    policy = "periodic_hold = JobStatus == 2 && time() - JobCurrentStartDate > MaxRuntime"
    job = await case.submit("12 0", "+MaxRuntime = 3", policy, 'periodic_hold_reason = "wall time exceeded"')
    await case.mend(job, "out_of_time", with_figure=True)


async def missing_input(case):
    job = await case.submit("0 0", TRANSFER, "transfer_input_files = in.dat")
    problem = await case.mend(job, "missing_input", "touch in.dat")
    assert problem.advice == f"Put {case.folder}/in.dat in place, and then release."


async def missing_output(case):
    job = await case.submit("0 0", TRANSFER, "transfer_output_files = result.txt")
    problem = await case.mend(job, "missing_output", "printf '#!/bin/sh\\ntouch result.txt' >work.sh")
    assert problem.advice == "Mend the job so that it makes result.txt, and then release."


async def cannot_start(case):
    job = await case.submit("0 0", script="#!/no/such/shell\n")
    await case.mend(job, "cannot_start", "echo '#!/bin/sh' >work.sh")


async def by_user(case):
    await case.mend(await case.submit("0 0", "hold = true"), "by_user")


async def exits(case):
    for arguments, kind, summary in [("0 3", "exit_code", "exit 3"), ("0 KILL", "signal", "signal 9")]:
        assert (await has_problem(case.daemon, await case.submit(arguments), kind)).summary == summary


async def removed_while_held(case):
    job = await case.submit(case.folder, OVER_REQUEST, script=USE_MEMORY)
    await has_problem(case.daemon, job, "out_of_memory", with_figure=True)
    await case.pool.run(f"condor_rm {job}; touch {case.folder}/enough")
    flags = advised_flags((await case.daemon.reaches(job, "removed")).problem)
    again = await submit_again(case.daemon, case.folder, *flags, "--", "./work.sh", case.folder)
    done = await case.daemon.reaches(f"{again}.0", "completed", 180)
    assert done.request.memory_bytes > (await case.daemon.jobs(job))[job].usage.memory_bytes


async def post_script(case):
    files = {
        "a.sub": "executable = work.sh\narguments = 0 0\nqueue\n",
        "a.dag": "JOB A a.sub\nSCRIPT POST A work.sh 0 2\n",
    }
    for name, text in files.items():
        (case.files / name).write_text(text)
    await case.pool.run(f"cd {case.folder}; condor_submit_dag a.dag")

    async def node():
        # The pool's history can hold the DAGs of earlier tests.
        failed = await case.daemon.jobs(problem="script_failed")
        return [name for name, job in failed.items() if job.workdir == case.folder]

    [job] = await eventually(node, 180, 0.3)
    assert (await has_problem(case.daemon, job, "script_failed")).summary == "POST script failed with exit 2"
    await case.daemon.reaches((await case.daemon.jobs(job))[job].dag, "failed", 180)
    await case.pool.run(f"cd {case.folder}; sed -i 's/0 2$/0 0/' a.dag")
    await case.daemon.reaches(f"{await submit_again(case.daemon, case.folder, 'a.dag')}.0", "completed", 180)


async def test_the_advice_for_each_problem_mends_the_job(pool_user):
    await pool_user.daemon.stop()
    await pool_user.daemon.start(*pool_user.pool.ssh_arguments, "--poll-interval", "2s")
    stories = [memory, disk_in_a_sites_own_words, time, time_by_a_sites_attribute, missing_input, missing_output]
    stories += [cannot_start, by_user, exits, removed_while_held, post_script]
    cases = [Case(pool_user, await pool_user.pool.workdir()) for _ in stories]

    async with asyncio.TaskGroup() as tasks:
        for story, case in zip(stories, cases, strict=True):
            tasks.create_task(story(case))
