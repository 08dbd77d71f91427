"""What a user can count on whichever scheduler runs the jobs. Each test runs on `local`, HTCondor and Slurm."""

import asyncio
import csv
import io

from tests.support.daemon import assert_unbroken, eventually

ODD_VALUES = ["007", "1,5", "two words", "it's", '"quoted"', "$(Cluster) $$(Cpus) `id` $HOME", "%j \\ # ; *", "größe"]
# It holds 100 MB and one core until the file that it is given exists.
BUSY = "import os, sys\nheld = b'x' * 100_000_000\nwhile not os.path.exists(sys.argv[1]): sum(range(100_000))"


def until_file(site, name):
    """Returns a line of shell that waits for a file in the work folder."""
    return f"until [ -e {site.workdir}/{name} ]; do sleep .1; done"


async def test_each_row_of_a_table_is_a_job_that_gets_its_values_as_text(site):
    await site.program("show.sh", 'printf "%s\\0" "$JOBTRAIL_INDEX" "$T_VALUE" "$@"')
    with open(site.laptop / "runs.csv", "w", newline="", encoding="utf-8-sig") as table:
        csv.writer(table, delimiter=";").writerows([("n", "value"), *enumerate(ODD_VALUES)])

    id = await site.submit("--each", "runs.csv", "--env", "T_VALUE={value}", "--", "./show.sh", "{value}", "{{n}}={n}")

    assert (await site.cli("wait", id)).code == 0
    jobs = await site.jobs(id)
    assert [job.params for job in jobs] == [{"n": str(n), "value": value} for n, value in enumerate(ODD_VALUES)]
    for n, (job, value) in enumerate(zip(jobs, ODD_VALUES, strict=True)):
        assert (await site.output(job)).decode().split("\0") == [str(n), value, value, f"{{n}}={n}", ""]
        assert job.command == ["./show.sh", value, f"{{n}}={n}"]
    assert_unbroken(await site.daemon.events())


async def test_a_report_says_which_value_the_failures_go_with(site):
    await site.program("fit.sh", '[ "$1" != 900 ] || { echo "no peak" >&2; exit 3; }')
    rows = "".join(f"{mass},{seed}\n" for mass in (300, 600, 900) for seed in range(6))

    id = await site.submit("--each", "-", "--", "./fit.sh", "{mass}", stdin=f"mass,seed\n{rows}".encode())

    assert (await site.cli("wait", id)).code == 1
    assert [job.exit_code for job in await site.jobs(id)] == [0] * 12 + [3] * 6
    assert "6 with mass=900" in (await site.cli("report", id)).stdout
    last = list(csv.DictReader(io.StringIO((await site.cli("report", id, "--csv")).stdout)))[-1]
    assert last["status"] == "failed" and "900" in last.values()


async def test_a_placeholder_with_no_column_submits_nothing(site):
    before = await site.daemon.jobs()

    done = await site.try_submit("--each", "-", "--", "echo", "{mas}", stdin=b"mass\n1\n")

    assert done.code == 2 and "mas" in done.stderr and "mass" in done.stderr
    await site.client.refresh()
    assert (await site.daemon.jobs()).keys() == before.keys()


async def test_each_line_of_a_file_of_commands_is_a_job_that_ends_in_its_own_way(site):
    lines = b"echo {a} $JOBTRAIL_INDEX | tr a b\r\n\r\necho wrong >&2; exit 7\r\nkill -KILL $$\r\n"

    id = await site.submit("--commands", "-", stdin=lines)

    well, wrong, killed = await site.reach(id, "completed", "failed", "failed")
    assert await site.output(well) == b"{b} 0\n"
    assert (wrong.exit_code, wrong.problem.kind, await site.output(wrong, "stderr")) == (7, "exit_code", b"wrong\n")
    assert (killed.exit_code, killed.signal) == (None, 9)


async def test_jobs_write_the_files_that_are_named_and_keep_to_the_limit_on_running_jobs(site):
    await site.program("alone.sh", f"mkdir {site.workdir}/lock || exit; echo $1; sleep 1; rmdir {site.workdir}/lock")
    flags = "--each", "-", "--max-running", "1", "--stdout", "{name}.out", "--stderr", "{name}.err"

    id = await site.submit(*flags, "--", "./alone.sh", "{name}", stdin=b"name\na\nb%j\nc\n")

    jobs = await site.reach(id, *["completed"] * 3)
    assert [(site.files / f"{name}.out").read_text() for name in ("a", "b%j", "c")] == ["a\n", "b%j\n", "c\n"]
    assert await site.output(jobs[1]) == b"b%j\n" and (site.files / "c.err").read_text() == ""


async def test_a_job_after_another_starts_only_when_that_has_succeeded(site):
    first = await site.submit("--", "sh", "-c", until_file(site, "go"))

    done = await site.try_submit("--after-ok", first, "--", "test", "-e", f"{site.workdir}/go")

    if site.scheduler == "htcondor":
        assert done.code == 2 and "DAG" in done.stderr
        return
    await site.reach(done.stdout.strip(), "blocked")
    await site.run("touch go")
    await site.reach(done.stdout.strip(), "completed")


async def test_a_running_job_is_held_released_and_removed(site):
    id = await site.submit("--", "sh", "-c", until_file(site, "never"))
    await site.reach(id, "running")

    for action, status in [("hold", "held"), ("release", "running"), ("remove", "removed")]:
        assert (await site.cli(action, id)).code == 0
        await site.reach(id, status)

    assert (await site.cli("wait", id)).code == 1
    assert_unbroken(await site.daemon.events())


async def test_output_is_followed_while_the_job_runs(site):
    id = await site.submit("--", "sh", "-c", f"echo one; {until_file(site, 'go')}; echo two")
    pieces = site.client.output(id, follow=True)

    assert await asyncio.wait_for(anext(pieces), 120) == b"one\n"
    await site.run("touch go")
    assert b"".join([piece async for piece in pieces]) == b"two\n"


async def test_a_job_that_ends_while_the_daemon_is_dead_has_its_true_end(site):
    id = await site.submit("--", "sh", "-c", f"{until_file(site, 'go')}; touch {site.workdir}/over; exit 5")
    await site.reach(id, "running")
    await site.daemon.kill()
    await site.run("touch go")
    await eventually((site.files / "over").exists)

    await site.daemon.start()

    [job] = await site.reach(id, "failed")
    assert (job.exit_code, job.starts) == (5, 1)


async def test_a_sampled_job_shows_its_use_while_it_runs_and_ends_as_it_would_have(site):
    await site.run(f'printf %s "{BUSY}" >busy.py')
    script = f"python3 {site.workdir}/busy.py {site.workdir}/go; printf 'a\\0b'; exit 4"
    id = await site.submit("--sample", "1s", "--memory", "500M", "--", "sh", "-c", script)

    async def busy_samples():
        samples = (await site.client.samples(id)).samples
        return [each for each in samples if each.processes and each.memory_bytes > 100e6 and each.cpu_cores]

    sample = (await eventually(busy_samples, 120, 0.5))[0]
    await site.run("touch go")

    assert sample.memory_bytes < 150e6 and any(each.name.startswith("python") for each in sample.processes)
    [job] = await site.reach(id, "failed")
    assert (job.exit_code, job.command) == (4, ["sh", "-c", script])
    assert (await site.output(job), await site.output(job, "stderr")) == (b"a\0b", b"")
    assert job.usage.memory_bytes > 100e6
    assert "python" in (await site.cli("show", id)).stdout


async def test_files_are_sent_for_a_job_and_its_output_is_fetched(site):
    project = site.laptop / "project"
    (project / "data").mkdir(parents=True)
    (project / "data" / "in.txt").write_text("sent\n")
    (project / "read.sh").write_text("#!/bin/sh\ncat data/in.txt\n")
    (project / "read.sh").chmod(0o755)

    id = await site.submit("--send", "project/read.sh", "--send", "project/data", "--", "./read.sh")

    await site.reach(id, "completed")
    assert (await site.cli("fetch", id, "--to", "results")).code == 0
    fetched = [path.read_text() for path in (site.laptop / "results").rglob("*") if path.is_file()]
    assert sorted(fetched) == ["", "sent\n"]
