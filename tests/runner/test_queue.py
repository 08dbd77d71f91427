"""The local queue through the runner's own commands, with no daemon, on each Python that a machine may have."""

import asyncio
import json
import os
import signal

import pytest

from monitor.runner.processes import read_process
from monitor.runner.queue_records import JobRecord
from tests.support.daemon import eventually, run_command
from tests.support.local_queue import (
    ESCAPING_TREE,
    UNTIL_GO,
    end_queue,
    escaping_pids,
    kill_runner,
    runner_processes,
    states,
)
from tests.support.runner import journal_lines

pytestmark = pytest.mark.slow


class Queue:
    def __init__(self, python, runner, workdir):
        self.python, self.runner, self.workdir, self.folder = python, runner, workdir, workdir / "queue"
        self.prefix = ()

    async def attempt(self, command, **given):
        words = *self.prefix, self.python, "-IS", self.runner, "queue_client", command, self.folder
        return await run_command(*words, stdin=json.dumps(given).encode(), env=os.environ | {"LC_ALL": "C"})

    async def call(self, command, **given):
        done = await self.attempt(command, **given)
        assert done.code == 0, done
        return json.loads(done.stdout)

    def submission(self, command, cpus=1, source_cpus=2, limits={}, **changes):  # noqa: B006
        words = ["sh", "-c", command] if isinstance(command, str) else command
        spec = {"folder": str(self.workdir), "workdir": str(self.workdir), "labels": {"owner": "me"}, "count": 1}
        spec |= {"row": [words, {}, None, None], "env": {}, "request": {"cpus": cpus} | limits}
        spec |= {"max_running": None, "after_ok": [], "sample_seconds": 0}
        return {"spec": spec | changes, "cpus": source_cpus, "rows": None, "withheld": []}

    async def submit(self, *arguments, **options):
        return (await self.call("submit", **self.submission(*arguments, **options)))["number"]

    async def act(self, action, *names, **request):
        targets = dict.fromkeys(names, 2**32)
        return await self.call("act", action=action, targets=targets, reason="", request=request)

    async def jobs(self, may_restart=True):
        listing = await self.call("poll", known={}, after=0, since=0, may_restart=may_restart)
        return {job["job"]: job for cluster in listing["clusters"] for job in cluster["jobs"]}

    def story(self, job):
        lines = journal_lines(self.folder / "clusters" / job.partition(".")[0] / "journal")
        return [line for line in lines if line.get("job") == job]

    async def reaches(self, job, status):
        await eventually(lambda: self.story(job) and self.story(job)[-1]["status"] == status, 60)
        return self.story(job)[-1]

    def read(self, name):
        return (self.workdir / name).read_text()

    def go(self):
        (self.workdir / "go").touch()


@pytest.fixture
async def queue(node_python, runner, folder):
    queue = Queue(node_python, runner, folder)
    yield queue
    await end_queue(queue.folder)


async def test_each_kind_of_end_is_told_and_the_runner_then_leaves(queue):
    (queue.workdir / "no-first-line").write_text('echo "$1 $T_WORD"')
    (queue.workdir / "no-first-line").chmod(0o755)

    await queue.submit(["./no-first-line", "größe"], env={"T_WORD": "née"})
    await queue.submit("exit $JOBTRAIL_INDEX", count=4)
    await queue.submit("kill -USR1 0")
    await queue.submit(["./nöwhere"])

    assert (await queue.reaches("1.0", "completed"))["exit_code"] == 0
    assert queue.read("1.0.out") == "größe née\n"
    assert (await queue.reaches("2.3", "failed"))["exit_code"] == 3
    assert (await queue.reaches("3.0", "failed"))["signal"] == signal.SIGUSR1
    assert (await queue.reaches("4.0", "failed"))["reason"] == "could not start: ./nöwhere: No such file or directory"
    await eventually(lambda: not runner_processes(queue.folder))
    assert await queue.submit("true") == 5


async def test_a_job_inherits_no_ignored_signal_no_open_file_and_nothing_of_the_unit(queue):
    queue.prefix = "sh", "-c", 'trap "" HUP INT TERM; umask 027; NOTIFY_SOCKET=/x exec "$@" 7</dev/zero', "sh"

    await queue.submit(["grep", "-E", "^Sig(Ign|Blk)|^Umask", "/proc/self/status"])
    await queue.submit('echo "${NOTIFY_SOCKET-none}"; readlink /proc/self/fd/0; ls /proc/self/fd')

    await queue.reaches("1.0", "completed")
    await queue.reaches("2.0", "completed")
    umask, blocked, ignored = queue.read("1.0.out").split()[1::2]
    # Signals 32 and 33 are the C library's own, and stay as `make` leaves them.
    assert (umask, int(blocked, 16), int(ignored, 16) & ~(3 << 31)) == ("0027", 0, 0)
    assert queue.read("2.0.out").split() == ["none", "/dev/null", "0", "1", "2", "3"]


async def test_jobs_start_in_order_and_none_passes_one_that_waits_for_cpus(queue):
    await queue.submit(f"{UNTIL_GO}; echo first >>order")
    await queue.submit("echo large >>order", cpus=2)
    await queue.submit("echo small >>order")

    assert [job["status"] for _, job in sorted((await queue.jobs()).items())] == ["running", "idle", "idle"]
    refused = await queue.attempt("submit", **queue.submission("true", cpus=3))
    assert refused.code == 1 and "asks for 3 CPUs, but this source has 2" in refused.stderr
    queue.go()
    await queue.reaches("3.0", "completed")
    assert queue.read("order").split() == ["first", "large", "small"]


async def test_actions_reach_the_processes_that_have_left_the_jobs_session_or_lost_their_parent(queue):
    await queue.submit(ESCAPING_TREE)
    pids = await escaping_pids(queue.workdir)

    await queue.act("suspend", "1.0")
    await eventually(lambda: states(pids) == ["T"] * 4)
    await queue.act("resume", "1.0")
    await eventually(lambda: states(pids) == ["S"] * 4)
    await queue.act("suspend", "1.0")
    assert await queue.act("hold", "1.0") == {"1.0": ["done", None]}
    await queue.reaches("1.0", "held")
    assert not states(pids)

    (queue.workdir / "pids").unlink()
    await queue.act("release", "1.0")
    pids = await escaping_pids(queue.workdir)
    await queue.act("remove", "1.0")
    await queue.reaches("1.0", "removed")
    assert not states(pids)
    assert await queue.act("remove", "1.0") == {"1.0": ["skipped", "it has ended"]}


async def test_what_a_job_leaves_running_is_ended_even_if_it_ignores_sigterm(queue):
    await queue.submit("trap '' TERM; setsid sleep 600 & echo $! >left")

    await queue.reaches("1.0", "completed")
    assert not states([int(queue.read("left"))])


async def test_the_limits_count_an_orphans_memory_and_not_the_time_of_a_suspension(queue):
    greedy = f"(setsid {queue.python} -c 'import time; x = b\"x\" * 200_000_000; time.sleep(600)' &); sleep 600"
    await queue.submit(greedy, limits={"memory_bytes": 100_000_000})
    end = await queue.reaches("1.0", "failed")
    assert end["reason"] == "out of memory" and end["usage"]["memory_bytes"] > 100_000_000

    # It takes a free moment to suspend a job within its limit, so on a busy machine the limit is raised.
    for seconds in (2, 10, 40):
        job = f"{await queue.submit('sleep 600', limits={'wall_seconds': seconds})}.0"
        await queue.act("suspend", job)
        await queue.reaches(f"{await queue.submit('sleep 600', limits={'wall_seconds': seconds + 1})}.0", "failed")
        if queue.story(job)[-1]["status"] == "suspended":
            break
    await queue.act("resume", job)
    assert (await queue.reaches(job, "failed"))["reason"] == "timeout"
    assert [line["event"] for line in queue.story(job)][-3:] == ["suspended", "resumed", "ended"]


async def test_the_cpu_time_of_an_orphan_is_the_jobs_and_its_samples_are_written(queue):
    busy = f"{queue.python} -c 'import time\nwhile time.process_time() < 1: pass'"

    await queue.submit(f"(({busy}; touch go) &); {UNTIL_GO}", sample_seconds=1)

    usage = (await queue.reaches("1.0", "completed"))["usage"]
    assert usage["cpu_seconds"] >= 1 and usage["wall_seconds"] >= 1 and usage["memory_bytes"] > 1_000_000
    header, *samples = journal_lines(queue.workdir / "1.0.journal")
    assert header["every"] == 1 and {line["event"] for line in samples} == {"sample"}


@pytest.mark.parametrize("victim", ["runner", "slot", "both"])
async def test_a_job_that_loses_its_runner_fails_with_no_process_left_and_the_next_one_runs(queue, victim):
    await queue.submit(f"echo >>runs; {ESCAPING_TREE}", cpus=2)
    await queue.submit("true")
    pids = await escaping_pids(queue.workdir)

    if victim == "slot":
        os.kill(runner_processes(queue.folder)[1].pid, signal.SIGKILL)
    else:
        await kill_runner(queue.folder, with_slots=victim == "both")
        assert (await queue.jobs(may_restart=False))["1.0"]["reason"] == "node failure"
        assert queue.story("2.0")[-1]["status"] == "idle"
        await queue.jobs()

    assert (await queue.reaches("1.0", "failed"))["reason"] == "node failure"
    await eventually(lambda: not states(pids))
    await queue.reaches("2.0", "completed")
    assert queue.read("runs") == "\n"


@pytest.mark.parametrize("differs", ["start", "boot"])
async def test_a_process_that_has_a_lost_jobs_pid_is_not_taken_for_it(queue, differs):
    await queue.submit("echo $$ >pid; exec sleep 600")
    await eventually(lambda: (queue.workdir / "pid").exists() and queue.read("pid"))
    await kill_runner(queue.folder)
    stranger = await asyncio.create_subprocess_exec("sleep", "600", start_new_session=True)
    records = queue.folder / "clusters/1/records"
    job = JobRecord(0, records.read_bytes())
    job.pid, job.pid_started = stranger.pid, read_process(stranger.pid).start - (differs == "start")
    records.write_bytes(job.pack())
    if differs == "boot":
        (queue.folder / "runner.lock").write_text(f"{stranger.pid:<10} {'0' * 36}\n")

    try:
        await queue.jobs()
        assert (await queue.reaches("1.0", "failed"))["reason"] == "node failure"
        assert states([stranger.pid]) not in ([], ["T"])
    finally:
        stranger.kill()
        await stranger.wait()


async def test_a_runner_that_is_killed_again_and_again_runs_no_job_twice(queue):
    await queue.submit("echo $JOBTRAIL_INDEX >>runs; sleep 0.02; [ $JOBTRAIL_INDEX -lt 198 ] || sleep 600", count=200)

    for ran in range(20, 200, 40):
        await eventually(lambda: (queue.workdir / "runs").exists() and len(queue.read("runs").split()) > ran)  # noqa: B023
        await kill_runner(queue.folder)
        await queue.jobs()

    await eventually(lambda: queue.story("1.199")[-1]["status"] != "idle")
    runs, jobs = queue.read("runs").split(), (await queue.jobs()).values()
    completed = {job["job"][2:] for job in jobs if job["status"] == "completed"}
    assert len(runs) == len(set(runs)) and completed <= set(runs) and len(completed) >= 188


async def test_submits_at_one_moment_get_a_number_each_and_are_found_again(queue):
    folders = [str(queue.workdir / name) for name in "abcdef"]

    numbers = await asyncio.gather(*(queue.submit("true", folder=folder) for folder in folders))

    assert sorted(numbers) == [1, 2, 3, 4, 5, 6]
    assert (await queue.call("find", folder=folders[3], since=0))["number"] == numbers[3]
    assert await queue.call("find", folder="/elsewhere", since=0) is None


async def test_old_clusters_are_deleted_unless_they_are_waited_for_and_their_numbers_are_not_used_again(queue):
    await queue.submit("true")
    await queue.submit("false")
    await queue.submit("true", after_ok=["2.0"])
    await queue.submit("true", after_ok=["1"])
    await queue.reaches("4.0", "completed")
    await eventually(lambda: not runner_processes(queue.folder))
    for records in queue.folder.glob("clusters/*/records"):
        os.utime(records, (1, 1))

    assert await queue.submit("true") == 5

    assert sorted(path.name for path in queue.folder.glob("clusters/*")) == ["2", "3", "5"]
    assert (await queue.jobs())["3.0"]["reason"] == "DependencyNeverSatisfied"
