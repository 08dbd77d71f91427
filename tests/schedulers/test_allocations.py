"""How each scheduler runs the allocations of a pack."""

import pytest

from monitor.schedulers.pack_files import UNFINISHED_EXIT_CODE
from tests.support.daemon import eventually


async def test_tasks_get_their_rows_and_run_between_the_hooks_of_their_allocation(site):
    await site.program(
        "fit.sh", 'echo "$JOBTRAIL_INDEX $1 $T_NAME"; echo "$1" >"made-$1"; echo task >>order; exit "$2"'
    )
    table = b"name,code\na,0\nb,3\nc,0\n"
    flags = ["--each", "-", "--pack", "2", "--cpus", "2", "--max-running", "1", "--env", "T_NAME={name}"]
    hooks = ["--pre-run", "echo pre >>order", "--post-run", "echo post >>order"]

    pack = await site.submit(*flags, *hooks, "--", "./fit.sh", "{name}", "{code}", stdin=table)

    tasks = await site.reach(pack, "completed", "failed", "completed")
    assert [await site.output(task) for task in tasks] == [b"0 a a\n", b"1 b b\n", b"2 c c\n"]
    assert [task.exit_code for task in tasks] == [0, 3, 0]
    for id in {task.allocation for task in tasks}:
        [allocation] = await site.reach(id, "completed")
        assert allocation.request.cpus == 2
    assert (site.files / "order").read_text().split() == ["pre", "task", "task", "post", "pre", "task", "post"]


@pytest.mark.parametrize("scheduler", ["slurm"])
async def test_post_run_comes_before_a_time_limit_that_only_slurm_knows(site):
    flags = "--count", "1", "--pack", "1", "--extra=--time=1", "--post-run", "true >post"

    pack = await site.submit(*flags, "--", "sleep", "900")

    await eventually((site.files / "post").exists, 180)
    [first, *_] = (await site.client.pack(pack)).allocations
    [ended] = await site.reach(first.job, "failed")
    assert ended.exit_code == UNFINISHED_EXIT_CODE


@pytest.mark.parametrize("scheduler", ["slurm", "htcondor"])
async def test_an_allocation_that_is_started_again_resumes_from_its_journal(site):
    line = "echo $JOBTRAIL_INDEX >>runs; [ $JOBTRAIL_INDEX = 0 ] || until [ -e go ]; do sleep .2; done"
    pack = await site.submit("--commands", "-", "--pack", "2", stdin=f"{line}\n{line}\n".encode())
    first, _ = await site.reach(pack, "completed", "running")

    if site.scheduler == "slurm":
        # It then waits for `cred_expire`. Made to start at once, it can fail with "Job credential revoked".
        await site.run(f"scontrol requeue {first.allocation}")
    else:
        await site.run(f"condor_vacate_job {first.allocation}")
    await eventually(lambda: (site.files / "runs").read_text().split() == ["0", "1", "1"], 180)
    await site.run("touch go")

    tasks = await site.reach(pack, "completed", "completed")
    assert {task.allocation for task in tasks} == {first.allocation}
