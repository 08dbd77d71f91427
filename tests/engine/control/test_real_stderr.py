"""The stderr of jobs that fail on the real pool and the real cluster is kept, grouped and printed."""

from tests.support.daemon import eventually

FAIL = '#!/bin/sh\necho working >&2; ls "/no/such/run_$1"\n'
FOLDED = "ls: cannot access 'PATH': No such file or directory"


async def assert_kept_and_grouped(daemon, cluster, jobs, empty_the_files):
    async def are_kept():
        return [(await daemon.client.job(job)).stderr_line for job in jobs] == [
            FOLDED.replace("PATH", f"/no/such/run_{index}") for index in range(len(jobs))
        ]

    assert (await daemon.cli("wait", cluster)).code == 1
    await eventually(are_kept, 60)
    printed = await daemon.cli("output", cluster, "--problem", "exit_code", "--stderr")
    assert (printed.code, printed.stdout.count("==> "), printed.stdout.count("working\n")) == (0, len(jobs), len(jobs))
    await empty_the_files()
    assert "/no/such/run_1" in (await daemon.cli("show", jobs[1])).stdout
    assert FOLDED in (await daemon.cli("report", cluster)).stdout


async def test_on_htcondor(pool_user):
    await pool_user.write("fail.sh", FAIL, "755")
    lines = "executable = fail.sh", "arguments = $(Process)", "error = $(Process).err", "log = fail.log"
    await pool_user.write("fail.sub", "\n".join([*lines, "request_memory = 32", "queue 3"]))
    cluster = (await pool_user.run("condor_submit -terse fail.sub")).partition(".")[0]
    jobs = [f"{cluster}.{proc}" for proc in range(3)]
    await assert_kept_and_grouped(pool_user.daemon, cluster, jobs, lambda: pool_user.run("truncate -s 0 *.err"))


async def test_on_slurm(cluster, daemon):
    await daemon.start_with(cluster.source())
    folder = await cluster.workdir()
    script = 'echo working >&2; srun ls "/no/such/run_$SLURM_ARRAY_TASK_ID"'
    array = await cluster.submit(script, "--array=0-2", "--mem=50M", f"--chdir={folder}")
    jobs = [f"{array}_{task}" for task in range(3)]
    await assert_kept_and_grouped(daemon, array, jobs, lambda: cluster.run(f"truncate -s 0 {folder}/*.out"))
