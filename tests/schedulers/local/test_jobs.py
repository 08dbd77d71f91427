"""Real jobs of the local queue, as a user of the daemon sees them."""

import shlex
import sys

import pytest

from monitor.runner.queue_cluster_files import MAX_UNENDED
from tests.support.daemon import assert_unbroken, eventually, jobtrail
from tests.support.local_queue import ESCAPING_TREE, UNTIL_GO, escaping_pids, states

pytestmark = pytest.mark.slow


async def try_submit(daemon, *words):
    return await jobtrail("submit", "--socket", daemon.socket, *words, cwd=daemon.state_dir.parent)


async def submit(daemon, *words):
    done = await try_submit(daemon, *words)
    assert done.code == 0, done
    return done.stdout.strip()


async def test_a_job_has_its_story_its_labels_and_none_of_the_daemons_secrets(lab, folder):
    (folder / "job.sh").write_text('#!/bin/bash -e\necho "$1 ${HOOK_SECRET-none} $T_GIVEN $PWD"\necho bad >&2; exit 3')

    flags = "--batch", "scan", "--account", "lab7", "--disk", "1G", "--env", "T_GIVEN=a b", "--stderr", "new/err"
    assert await submit(lab, *flags, folder / "job.sh", "word") == "1"

    job = await lab.reaches("1.0", "failed")
    assert await lab.statuses("1.0") == ["idle", "running", "failed"]
    assert (job.exit_code, job.batch, job.account, job.request.disk_bytes) == (3, "scan", "lab7", 1 << 30)
    assert job.starts == len(job.hosts) == 1 and job.usage.wall_seconds is not None
    assert (await lab.cli("output", "1.0")).stdout == f"word none a b {folder}\n"
    assert (folder / "new/err").read_text() == "bad\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--cpus", "3"), "asks for 3 CPUs, but this source has 2"), (("--gpus", "1"), "has no --gpus")],
)
async def test_what_the_machine_cannot_give_is_refused(lab, flags, message):
    done = await try_submit(lab, *flags, "--", "true")

    assert done.code == 2 and message in done.stderr
    assert not await lab.jobs()


async def test_each_problem_is_named_and_the_advised_request_is_enough(lab):
    greedy = "--", sys.executable, "-c", "import sys, time; x = b'x' * 120_000_000; time.sleep(float(sys.argv[1]))"
    await submit(lab, "--memory", "100M", *greedy, "600")
    await submit(lab, "--time", "1s", "--", "sleep", "600")
    await submit(lab, "--", "./nowhere")

    memory, time, start = [(await lab.reaches(f"{number}.0", "failed")).problem for number in (1, 2, 3)]

    assert (memory.kind, time.kind, start.kind) == ("out_of_memory", "out_of_time", "cannot_start")
    assert time.next_request.wall_seconds > 1 and "./nowhere: No such file" in start.summary
    await submit(lab, *shlex.split(memory.advice.partition("next time:")[2]), *greedy, "1")
    assert (await lab.reaches("4.0", "completed")).usage.memory_bytes > 120_000_000


async def test_a_held_job_is_released_as_advised_or_with_a_larger_request(lab, folder):
    await submit(lab, "--time", "1h", "--", "sh", "-c", ESCAPING_TREE)
    pids = await escaping_pids(folder)

    assert (await lab.cli("hold", "1.0", "--reason", "lunch")).code == 0
    problem = (await lab.reaches("1.0", "held")).problem
    assert problem.kind == "by_user" and "lunch" in problem.summary and not states(pids)
    assert (await lab.cli("release", "1.0", "--cpus", "3")).code != 0
    assert (await lab.cli(*shlex.split(problem.advice_command)[1:], "--time", "1s", "--cpus", "2")).code == 0

    job = await lab.reaches("1.0", "failed")
    assert (job.problem.kind, job.request.cpus, job.starts) == ("out_of_time", 2, 2)
    assert await lab.statuses("1.0") == ["idle", "running", "held", "idle", "running", "failed"]


async def test_a_job_is_blocked_until_others_succeed_and_for_ever_if_one_fails(lab, folder):
    await submit(lab, "--count", "2", "--", "sh", "-c", f"{UNTIL_GO}; exit $JOBTRAIL_INDEX")
    await submit(lab, "--after-ok", "1.0", "--", "true")
    await submit(lab, "--after-ok", "1", "--", "true")
    assert (await lab.reaches("3.0", "blocked")).problem is None

    (folder / "go").touch()

    await lab.reaches("2.0", "completed")
    assert await lab.statuses("2.0") == ["blocked", "idle", "running", "completed"]
    assert (await lab.cli("wait", "3", "--fail-on-hold", "--timeout", "60")).code == 1
    assert (await lab.jobs("3.0"))["3.0"].problem.kind == "dependency"
    await lab.cli("remove", "3")
    assert (await lab.reaches("3.0", "removed")).problem.kind == "dependency"


async def test_a_large_cluster_is_made_as_it_goes_and_is_held_and_removed_as_a_whole(lab):
    await submit(lab, "--count", "1000000", "--", "sh", "-c", "[ $JOBTRAIL_INDEX -lt 3 ] || exec sleep 600")
    await lab.reaches("1.4", "running", 120)
    await lab.reaches(f"1.{MAX_UNENDED + 2}", "idle", 120)

    assert (await lab.cli("hold", "1", "--yes")).code == 0
    await lab.reaches("1.4", "held", 120)
    assert (await lab.cli("remove", "1", "--yes")).code == 0

    assert (await lab.cli("wait", "1", "--timeout", "60")).code == 1
    statuses = [job.status for job in (await lab.jobs()).values()]
    assert (statuses.count("completed"), statuses.count("removed"), len(statuses)) == (3, MAX_UNENDED, MAX_UNENDED + 3)


async def test_over_ssh_jobs_go_on_and_queued_ones_start_with_the_daemon_and_the_connection_gone(
    ssh_server, queue, daemon, folder
):
    ssh_server.home = folder
    source = f'scheduler = "local"\ncpus = 1\nssh = "box"\nssh_config = "{ssh_server.ssh_config}"'
    await daemon.start_with(f"[sources.box]\n{source}")
    await submit(
        daemon, "--count", "3", "--", "sh", "-c", f"{UNTIL_GO}; touch ran$JOBTRAIL_INDEX; exit $JOBTRAIL_INDEX"
    )
    await daemon.reaches("1.0", "running")

    await daemon.kill()
    await ssh_server.stop()
    (folder / "go").touch()
    await eventually((folder / "ran2").exists)
    await ssh_server.start()
    await daemon.start()

    await daemon.reaches("1.2", "failed")
    assert [job.exit_code for job in (await daemon.jobs()).values()] == [0, 1, 2]
    assert await daemon.statuses("1.1") == ["idle", "running", "failed"]
    assert_unbroken(await daemon.events())
