"""`--pre-run`, `--post-run` and `--image` for ordinary jobs, on every back end."""

import pytest

from tests.support.daemon import eventually
from tests.support.images import MARKER, apptainer_variables, make_image


async def test_each_job_runs_between_the_two_and_keeps_its_own_end(site):
    await site.program("work", 'echo "work $1"; case $1 in exit) exit 7 ;; kill) kill -USR1 $$ ;; esac')
    (site.laptop / "runs.csv").write_text("how\nwell\nexit\nkill\nnever\n")
    pre_run = 'echo "before $HOW"; [ "$HOW" != never ] || { echo no licence >&2; exit 3; }'
    hooks = ["--pre-run", pre_run, "--post-run", "echo after; exit 5", "--env", "HOW={how}"]
    hooks += ["--extra", "should_transfer_files = YES"] * (site.scheduler == "htcondor")
    id = await site.submit("--each", "runs.csv", *hooks, "--sample", "1s", "--", "./work", "{how}")
    *ran, never = await site.reach(id, "completed", "failed", "failed", "failed")
    assert [(job.exit_code, job.signal) for job in ran] == [(0, None), (7, None), (None, 10)]
    for job, how in zip(ran, ["well", "exit", "kill"], strict=True):
        assert await site.output(job) == f"before {how}\nwork {how}\nafter\n".encode()
        assert job.command[1:] == [how]
    assert (never.problem.kind, never.problem.summary) == (
        "script_failed",
        "--pre-run failed, so the command was not run",
    )
    assert await site.output(never) == b"before never\nafter\n"
    assert b"no licence\njobtrail: the command was not run, as --pre-run exited with code 3" in await site.output(
        never, "stderr"
    )


async def test_post_run_has_time_when_a_job_is_stopped(site):
    """A time limit stops a job in the same way, but Slurm's shortest is over a minute."""
    if site.scheduler == "slurm":
        # Slurm's own default, which the testbed has shortened.
        await site.testbed.configure("KillWait=30")
        await site.testbed.as_root("scontrol reconfigure")
    folder = site.workdir
    hook = ["--post-run", f"sleep 6; touch {folder}/saved"]
    id = await site.submit(*hook, "--", "sh", "-c", f"touch {folder}/begun; exec sleep 600")
    await eventually((site.files / "begun").exists, 120)
    await site.cli("remove", id)
    await site.reach(id, "removed")
    await eventually((site.files / "saved").exists, 120)


async def test_a_file_to_submit_has_them_too_or_is_refused(site):
    text = "executable = /bin/true\nqueue\n" if site.scheduler == "htcondor" else '#!/bin/sh\necho "work $1"\n'
    await site.run(f"cat >job <<'END'\n{text}END")
    flags = ["--pre-run", "echo before", "--post-run", "echo after", "--stdout", "out", "job"]
    if site.scheduler == "htcondor":
        assert "--pre-run takes a command" in (await site.try_submit(*flags)).stderr
    else:
        assert "# --post-run 'echo after'" in (await site.try_submit("--dry-run", *flags)).stdout
        [job] = await site.reach(await site.submit(*flags, "one"), "completed")
        assert await site.output(job) == b"before\nwork one\nafter\n"


@pytest.mark.parametrize("scheduler", ["slurm"], indirect=True)
async def test_a_node_without_apptainer_is_the_jobs_problem(site):
    [job] = await site.reach(await site.submit("--image", "tools.sif", "--", "true"), "failed")
    assert (job.problem.kind, job.problem.summary) == ("cannot_start", "no Apptainer on the node, which --image needs")


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["local"], indirect=True)
async def test_a_command_and_a_script_run_in_the_image(site):
    make_image(site.files / "image")
    await site.program("work", 'cat /etc/marker; echo "$COLOUR $JOBTRAIL_INDEX $1"')
    variables = [f"--env={name}={value}" for name, value in apptainer_variables().items()]
    for words in (["work", "one"], ["--", "./work", "one"]):
        id = await site.submit("--image", "image", *variables, "--env", "COLOUR=blue", *words)
        [job] = await site.reach(id, "completed")
        assert await site.output(job) == f"{MARKER}\nblue 0 one\n".encode()
