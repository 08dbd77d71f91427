"""Real jobs on the real pool, with no log named, over SSH and on the access point itself."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.daemon import Daemon, assert_unbroken, eventually
from tests.support.pool import CONDORBED

RAN = ["idle", "running"]


@contextlib.contextmanager
def shared_folder():
    """Makes a folder under /dev, which is shared with the testbed, so that it has one name on both sides."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as path:
        os.chmod(path, 0o777)
        yield path


@pytest.fixture
def workdir():
    with shared_folder() as path:
        yield path


async def start_watching(daemon, pool, folder, where):
    """Starts the daemon with no log named, either over SSH or as if it were on the access point."""
    if where == "ssh":
        await daemon.start(*pool.ssh_arguments, "--poll-interval", "1s")
    else:
        # The testbed has no Python, so its HTCondor tools and its users are brought to the daemon.
        for tool in ("condor_q", "condor_history"):
            as_alice = f"{CONDORBED} root setpriv --reuid=alice --regid=alice --clear-groups"
            (folder / tool).write_text(f'#!/bin/sh\nTESTBED={pool.folder} exec {as_alice} {tool} "$@"\n')
            (folder / tool).chmod(0o755)
        users = f'for file in passwd group; do mount --bind {pool.root}/etc/$file /etc/$file; done; exec "$@"'
        daemon.prefix = ("unshare", "--mount", "sh", "-ec", users, "sh")
        daemon.env = {"PATH": f"{folder}:{os.environ['PATH']}"}
        await daemon.start_with('[sources.local]\nowners = ["alice"]\npoll_interval = 1')
    await daemon.client.refresh()


class Scenarios:
    """Each method that SCENARIOS names submits one kind of job, and asserts what the daemon says of it."""

    def __init__(self, pool, daemon, workdir):
        self.pool, self.daemon, self.workdir = pool, daemon, workdir

    async def folder(self):
        made = await self.pool.workdir()
        return await self.pool.run(f"cp -r {made} {self.workdir}; echo {self.workdir}/$(basename {made})")

    async def submit(self, *arguments, **options):
        return await self.pool.submit(*arguments, folder=await self.folder(), **options)

    async def submit_until_told(self, *lines, count=1):
        """Submits jobs that run until a file exists. Returns their cluster, and the command that makes the file."""
        folder = await self.folder()
        await self.pool.run(f"printf '#!/bin/sh\\nuntil [ -e $1 ]; do sleep .3; done\\n' >{folder}/work.sh")
        return await self.pool.submit(f"{folder}/done", *lines, count=count, folder=folder), f"touch {folder}/done"

    async def when(self, cluster, status, command):
        await self.daemon.reaches(f"{cluster}.0", status, timeout=120)
        await self.pool.run(f"{command} {cluster}")

    async def ends(self, cluster, verdict, statuses, **fields):
        assert (await self.daemon.cli("wait", cluster, timeout=240)).code == verdict
        jobs = await self.daemon.jobs(cluster)
        for job in jobs.values():
            assert await self.daemon.statuses(job.job) == statuses
            assert {name: getattr(job, name) for name in fields} == fields
        return jobs

    async def success(self):
        cluster = await self.submit("1 0", "batch_name = scan", count=2)
        jobs = await self.ends(cluster, 0, [*RAN, "completed"], exit_code=0, owner="alice", batch="scan", starts=1)
        assert len(jobs) == 2
        assert {event.batch for event in await self.daemon.events(cluster)} == {"scan"}

    async def exit_7(self):
        await self.ends(await self.submit("1 7"), 1, [*RAN, "failed"], exit_code=7, signal=None)

    async def killed(self):
        await self.ends(await self.submit("1 KILL"), 1, [*RAN, "failed"], exit_code=None, signal=9)

    async def removed_while_running(self):
        cluster = await self.submit("600 0")
        await self.executing(cluster)
        await self.when(cluster, "running", "condor_rm")
        await self.ends(cluster, 1, [*RAN, "removed"])

    async def held_and_released(self):
        cluster, finish = await self.submit_until_told()
        await self.executing(cluster)
        await self.when(cluster, "running", "condor_hold")
        await self.when(cluster, "held", "condor_release")
        await self.daemon.reaches(f"{cluster}.0", "running", timeout=120)
        await self.pool.run(finish)
        await self.ends(cluster, 0, [*RAN, "held", *RAN, "completed"], starts=2)

    async def suspended_and_continued(self):
        cluster, finish = await self.submit_until_told()
        await self.executing(cluster)
        await self.when(cluster, "running", "condor_suspend")
        await self.when(cluster, "suspended", "condor_continue")
        await self.daemon.reaches(f"{cluster}.0", "running", timeout=120)
        await self.pool.run(finish)
        await self.ends(cluster, 0, [*RAN, "suspended", "running", "completed"], starts=1)

    async def submitted_on_hold(self):
        cluster = await self.submit("1 0", "hold = true")
        assert (await self.daemon.reaches(f"{cluster}.0", "held")).hold_code == 15
        await self.when(cluster, "held", "condor_release")
        await self.ends(cluster, 0, ["idle", "held", *RAN, "completed"])

    async def no_log(self):
        cluster = await self.submit("3 $(Process)", count=2, log=None)
        assert (await self.daemon.cli("wait", cluster, timeout=240)).code == 1
        jobs = (await self.daemon.jobs(cluster)).values()
        assert [(job.status, job.exit_code, job.log) for job in jobs] == [("completed", 0, None), ("failed", 1, None)]

    async def odd_log_name(self):
        cluster = await self.submit("1 0", log="it's a $HOME.log")
        await self.ends(cluster, 0, [*RAN, "completed"])
        assert (await self.daemon.events(cluster))[0].via == "log"

    async def dag_with_a_retry(self):
        script = f"""cd {await self.folder()}
            printf '#!/bin/sh\\n[ -e again ] || {{ touch again; exit 1; }}\\n' >flaky.sh; chmod +x flaky.sh
            printf 'executable = flaky.sh\\nshould_transfer_files = no\\nqueue\\n' >node.sub
            printf 'JOB A node.sub\\nRETRY A 1\\nJOB B node.sub\\nPARENT A CHILD B\\n' >job.dag
            condor_submit_dag job.dag | sed -n 's/.*submitted to cluster \\([0-9]*\\).*/\\1/p'"""
        dag = await self.pool.run(script)
        assert (await self.daemon.cli("wait", "--dag", dag, timeout=240)).code == 0
        jobs = (await self.daemon.jobs(dag=dag)).values()
        assert [(job.node, job.status) for job in jobs] == [
            (None, "completed"),
            ("A", "failed"),
            ("A", "completed"),
            ("B", "completed"),
        ]
        for job in jobs:
            assert await self.daemon.statuses(job.job) == [*RAN, job.status]

    async def factory(self):
        cluster, finish = await self.submit_until_told("max_materialize = 1", count=3)
        await self.executing(cluster)
        await self.daemon.client.refresh()
        summary = await self.daemon.client.summary(cluster)
        assert (summary.total, summary.open_factories) == (3, 1)
        assert summary.counts["unmaterialized"] == 2
        await self.pool.run(finish)
        assert len(await self.ends(cluster, 0, [*RAN, "completed"])) == 3
        assert (await self.daemon.client.summary(cluster)).counts == {"completed": 3}

    async def executing(self, cluster):
        async def has_started():
            return any(job.starts for job in (await self.daemon.jobs(cluster)).values())

        await eventually(has_started, timeout=120)


SCENARIOS = (
    Scenarios.success,
    Scenarios.exit_7,
    Scenarios.killed,
    Scenarios.removed_while_running,
    Scenarios.held_and_released,
    Scenarios.suspended_and_continued,
    Scenarios.submitted_on_hold,
    Scenarios.no_log,
    Scenarios.odd_log_name,
    Scenarios.dag_with_a_retry,
    Scenarios.factory,
)


class SharedRun(NamedTuple):
    """What came of running all of the scenarios under one daemon."""

    # For each scenario, its exception, or None if it passed.
    failures: dict
    events: list
    daemon_output: str


async def run_scenarios(pool, folder, workdir, where):
    daemon = Daemon(folder)
    try:
        await start_watching(daemon, pool, folder, where)
        scenarios, tasks = Scenarios(pool, daemon, workdir), []
        for scenario in SCENARIOS:
            tasks.append(asyncio.create_task(scenario(scenarios)))
            # They start apart to stay under sshd's MaxStartups.
            await pool.run("true")
        failures = await asyncio.gather(*tasks, return_exceptions=True)
        events = await daemon.events()
    finally:
        await daemon.client.close()
        await daemon.stop()
    return SharedRun(dict(zip(SCENARIOS, failures, strict=True)), events, daemon.output)


@pytest.fixture(scope="module", params=["ssh", "local"])
def shared_run(request, pool):
    """The scenarios run side by side, and only once, as each spends most of its time waiting for the pool."""
    with (
        tempfile.TemporaryDirectory(prefix="jt") as home,
        shared_folder() as workdir,
        pytest.MonkeyPatch.context() as patch,
    ):
        # The fixture that keeps a test from the user's own config is set up later than this one.
        for name in [name for name in os.environ if name.startswith(("XDG_", "JOBTRAIL_", "SSH_AUTH_SOCK"))]:
            patch.delenv(name)
        patch.setenv("HOME", home)
        patch.setenv("TZ", "UTC")
        return asyncio.run(run_scenarios(pool, Path(home), workdir, request.param))


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_a_job_ends_right(shared_run, scenario):
    if failure := shared_run.failures[scenario]:
        raise failure


def test_each_transition_of_those_jobs_is_reported_once(shared_run):
    assert_unbroken(shared_run.events)
    assert {event.type for event in shared_run.events} == {"job.transition"}
    assert "Traceback" not in shared_run.daemon_output


async def test_a_restarted_daemon_repeats_nothing_and_reports_what_happened_meanwhile(pool, daemon):
    await daemon.start(*pool.ssh_arguments)
    before = await pool.submit("0 3", "hold = true")
    await daemon.client.refresh()
    told = await daemon.events()
    await daemon.stop()

    await pool.run(f"condor_release {before}")
    with_log, without = await pool.submit("0 0"), await pool.submit("0 4", log=None)
    await pool.run(f'while [ -n "$(condor_q {before} {with_log} {without} -af ClusterId)" ]; do sleep 0.5; done')
    await daemon.start()
    await daemon.client.refresh()

    events = await daemon.events()
    assert_unbroken(events)
    assert events[: len(told)] == told
    assert await daemon.statuses(before) == ["idle", "held", *RAN, "failed"]
    assert await daemon.statuses(with_log) == [*RAN, "completed"]
    assert await daemon.statuses(without) == ["failed"]
    assert not any(event.backfill for event in await daemon.events(with_log, without))


async def removed_while_the_daemon_is_down(pool, daemon):
    """A held job with no log, so that only the history has its end."""
    await daemon.start(*pool.ssh_arguments)
    cluster = await pool.submit("0 0", "hold = true", log=None)
    await daemon.client.refresh()
    await daemon.stop()
    await pool.run(f'condor_rm {cluster}; while [ -n "$(condor_q {cluster} -af ClusterId)" ]; do sleep 0.2; done')
    return cluster


async def test_a_job_that_leaves_no_trace_is_missing_until_its_history_is_back(pool, daemon):
    cluster = await removed_while_the_daemon_is_down(pool, daemon)
    await pool.as_root("mv /var/spool/condor/history /var/spool/condor/hidden")
    try:
        await daemon.start(*pool.ssh_arguments, "--poll-interval", "1s")
        assert (await daemon.cli("wait", f"{cluster}.0")).code == 1
        assert await daemon.statuses(cluster) == ["held", "missing"]
    finally:
        await pool.as_root("mv /var/spool/condor/hidden /var/spool/condor/history")
    await daemon.reaches(f"{cluster}.0", "removed")


async def test_an_end_in_a_rotated_history_file_is_found(pool, daemon):
    cluster = await removed_while_the_daemon_is_down(pool, daemon)
    await pool.as_root("cd /var/spool/condor; mv history history.$(date +%Y%m%dT%H%M%S); condor_reconfig -schedd")
    await daemon.start()
    await daemon.client.refresh()
    assert await daemon.statuses(cluster) == ["held", "removed"]


async def test_another_owners_job_in_a_followed_log_is_not_taken_for_missing(pool, daemon):
    folder = await pool.workdir("ap-bob")
    await pool.run("chmod 755 ~", "ap-bob")
    cluster = await pool.submit("0 0", "requirements = false", folder=folder, host="ap-bob")
    await daemon.start(f"{folder}/job.log", *pool.ssh_arguments)
    for _ in range(5):
        await daemon.client.refresh()
    job = (await daemon.jobs(cluster))[f"{cluster}.0"]
    assert (job.owner, await daemon.statuses(cluster)) == ("bob", ["idle"])
    await pool.run(f"condor_rm {cluster}", "ap-bob")
    await daemon.reaches(job.job, "removed")


async def test_a_log_that_two_owners_share_speaks_only_for_the_one_who_is_watched(pool, daemon, workdir):
    log = f"{workdir}/shared.log"
    await pool.run(f"touch {log}; chmod 666 {log}")
    bobs = await pool.submit("0 3", log=log, host="ap-bob")
    alices = await pool.submit("0 0", log=log)
    await daemon.start(*pool.ssh_arguments)
    assert (await daemon.cli("wait", alices)).code == 0
    assert await daemon.statuses(alices) == [*RAN, "completed"]
    assert not await daemon.jobs(bobs)


@pytest.mark.parametrize("log", ["job.log", None])
async def test_a_factory_that_is_removed_part_way_fails_the_wait(pool, daemon, log):
    await daemon.start(*pool.ssh_arguments, "--poll-interval", "1s")
    # HTCondor 25.14 runs a factory's jobs even if they are submitted on hold.
    cluster = await pool.submit("0 0", "max_materialize = 1", "requirements = false", count=5, log=log)
    await eventually(lambda: pool.run(f"condor_q {cluster} -af ProcId"))
    await pool.run(f"condor_qedit {cluster} JobMaterializePaused 1; condor_qedit {cluster}.0 Requirements true")
    assert (await daemon.cli("wait", f"{cluster}.0", "--timeout", "90")).code == 0
    assert (await daemon.cli("wait", cluster, "--timeout", "0")).code == 124
    await pool.run(f"condor_rm {cluster}")
    finished = await daemon.cli("wait", cluster)
    assert (finished.code, finished.stdout) == (1, "1 job: 1 completed\n")
