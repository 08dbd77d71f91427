"""Sampled jobs on the real pool: their journals reach the access point, and they behave as unsampled ones do."""

import asyncio
import json
import re

import pytest

from tests.support.daemon import eventually
from tests.support.pool_user import AS_NOBODY, TRANSFER

SAMPLE = ("--sample", "1s")
SMALL = ("--memory", "64M")
NO_CHIRP = "ENABLE_CHIRP_IO = false"
# It ends once its own journal has a sample.
UNTIL_SAMPLED = 'until grep -q \'"sample"\' "$_CONDOR_SCRATCH_DIR/.jobtrail-journal"; do sleep 0.2; done'


@pytest.fixture(params=["shared", "transferred"])
async def flags(request, pool_user, configure_pool):
    """The flags for a job on a pool with a shared folder, and on one with none."""
    if request.param == "shared":
        return SMALL
    await configure_pool(AS_NOBODY)
    await pool_user.run("chmod 700 .")
    return (*SMALL, *TRANSFER)


def journal(user, job):
    """Returns the whole lines of a job's journal."""
    texts = [path.read_text() for path in user.files.glob(f".jobtrail/*/{job}.journal")]
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1] if line]


def events(user, job):
    return [line.get("event", "header") for line in journal(user, job)]


def own_files(user):
    return sorted(path.name for path in user.files.iterdir() if path.name != ".jobtrail")


async def test_samples_arrive_while_the_job_runs_and_each_attempt_is_kept(pool_user, flags):
    cluster = await pool_user.submit(*flags, *SAMPLE, "--", "sleep", "600")
    job = f"{cluster}.0"
    await eventually(lambda: "sample" in events(pool_user, job), 90)
    await pool_user.run(f"condor_vacate_job {job}")
    await eventually(lambda: events(pool_user, job).count("header") == 2, 90)

    def names():
        return {process["name"] for line in journal(pool_user, job) for process in line.get("processes", [])}

    await eventually(lambda: "sleep" in names(), 90)


async def test_a_sampled_job_behaves_as_an_unsampled_one(pool_user, flags):
    await pool_user.write("in", "for stdin\n")
    await pool_user.write("job.sh", '#!/bin/sh\ncat; printf \'\\377%s\' "$1" >&2; ls >made.$2; eval "$3"\n', "755")
    extra = ["--extra", "input = in", "--batch", "same"]

    async def run(name, *sample):
        ends = [
            await pool_user.submit(*flags, *extra, *sample, "--", "./job.sh", "it's $(x)", name, end)
            for end in ("exit 127", "kill -TERM $$")
        ]
        variables = "environment = \"'odd-name=it''s \\ a' SHLVL=7 T=1\""
        env = await pool_user.submit("--wait", *flags, "--extra", variables, *sample, "--", "env")
        # These name the slot and the processes of one run.
        lines = re.sub(r"_CONDOR_ANCESTOR.*\n|(dir|slot1)_\d+", "", (await pool_user.output(env)).decode())
        jobs = [await pool_user.daemon.reaches(f"{cluster}.0", "failed", 90) for cluster in ends]
        streams = [await pool_user.output(ends[0], stream) for stream in ("stdout", "stderr")]
        return [(job.exit_code, job.signal, job.batch) for job in jobs], streams, sorted(lines.splitlines())

    plain, sampled = await asyncio.gather(run("plain"), run("sampled", *SAMPLE))
    assert sampled == plain and "odd-name=it's \\ a" in plain[2]
    assert plain[:2] == ([(127, None, "same"), (None, 15, "same")], [b"for stdin\n", b"\xffit's $(x)"])
    assert own_files(pool_user) == ["in", "job.sh", "made.plain", "made.sampled", "work.sh"]


async def test_a_program_that_cannot_start_gets_the_same_diagnosis(pool_user, flags):
    await pool_user.write("interpreter.sh", "#!/bin/absent\n", "755")
    await pool_user.write("text.sh", "echo hello\n", "755")
    await pool_user.write("mode.sh", "#!/bin/sh\n")
    await pool_user.write("gone.sh", "#!/bin/sh\n", "755")

    async def submit(name, *sample):
        return await pool_user.submit(*flags, "--extra", "hold = true", *sample, "--", f"./{name}.sh")

    async def diagnosis(cluster):
        async def has_stopped():
            job = await pool_user.client.job(cluster)
            return job if job.status == "completed" or (job.status == "held" and "errno" in job.reason) else None

        job = await eventually(has_stopped, 90)
        return job.status, job.problem and (
            job.problem.kind,
            *re.search(r"(\w+\.sh).*errno.(\d+)", job.reason).groups(),
        )

    names = ["interpreter", "text", "mode", "gone"]
    plain, sampled = [await submit(name) for name in names], [await submit(name, *SAMPLE) for name in names]
    await pool_user.run("rm gone.sh; condor_release alice")
    expected = [await diagnosis(cluster) for cluster in plain]
    assert [await diagnosis(cluster) for cluster in sampled] == expected
    assert expected[:2] == [
        ("held", ("cannot_start", "interpreter.sh", "2")),
        ("held", ("cannot_start", "text.sh", "8")),
    ]


async def test_without_chirp_the_journal_comes_with_the_output(pool_user, configure_pool):
    await configure_pool(AS_NOBODY, NO_CHIRP)
    listed = ["--extra", "transfer_output_files = b", "--extra", 'transfer_output_remaps = "b = renamed"']

    async def run(script, *flags):
        return f"{await pool_user.submit('--wait', *SMALL, *TRANSFER, *SAMPLE, *flags, '--', 'sh', '-c', script)}.0"

    every_file, some_files, _, _ = await asyncio.gather(
        run(f"touch a; {UNTIL_SAMPLED}"),
        run(f"touch b c; {UNTIL_SAMPLED}", *listed),
        # A job is not held for a journal that it has deleted.
        run("rm .jobtrail-*"),
        run("touch b; rm .jobtrail-*", *listed),
    )
    assert events(pool_user, every_file)[:2] == events(pool_user, some_files)[:2] == ["header", "sample"]
    assert own_files(pool_user) == ["a", "renamed", "work.sh"]


async def test_the_journal_of_a_job_that_is_retried_has_every_attempt(pool_user, no_shared_folder):
    cluster = await pool_user.submit(*SMALL, *TRANSFER, *SAMPLE, "--extra", "max_retries = 1", "--", "false")
    await pool_user.daemon.reaches(f"{cluster}.0", "failed", 120)
    assert events(pool_user, f"{cluster}.0").count("header") == 2


async def test_a_job_runs_on_a_node_with_no_python(pool_user, pool, flags):
    await pool.as_root("mv /usr/bin/python3 /usr/bin/python3.away")
    try:
        cluster = await pool_user.submit("--wait", *flags, *SAMPLE, "--", "echo", "ran")
    finally:
        await pool.as_root("mv /usr/bin/python3.away /usr/bin/python3")
    assert await pool_user.output(cluster) == b"ran\n"
    assert "Python" in journal(pool_user, f"{cluster}.0")[-1]["reason"]


async def test_a_job_runs_when_its_journal_cannot_be_written(pool_user, flags):
    cluster = await pool_user.submit(*flags, *SAMPLE, "--key", "k", "--extra", "hold = true", "--", "echo", "ran")
    await pool_user.run(f"install -m 0 /dev/null .jobtrail/k/{cluster}.0.journal; condor_release {cluster}")
    await pool_user.daemon.reaches(f"{cluster}.0", "completed", 90)
    assert await pool_user.output(cluster) == b"ran\n"


async def test_a_factorys_later_jobs_show_their_real_command(pool_user):
    cluster = await pool_user.submit(
        "--wait", *SMALL, *SAMPLE, "--count", "2", "--max-running", "1", "--", "echo", "a b"
    )
    await pool_user.client.refresh()
    program, *arguments = (await pool_user.client.job(f"{cluster}.1")).command
    assert (program.rpartition("/")[2], arguments) == ("echo", ["a b"])
    assert events(pool_user, f"{cluster}.1")[0] == "header"


async def test_a_sampled_job_in_an_image_leaves_its_program_to_the_image(pool_user):
    cluster = await pool_user.submit(*SAMPLE, "--image", "docker://debian", "--", "only-there", "a")
    assert await pool_user.queue(cluster, "WantContainer Arguments") == [
        "true",
        f"{cluster}.0",
        "false",
        "/usr/bin/env",
        "only-there",
        "a",
    ]


async def test_a_spooled_job_is_sampled(pool_user):
    await pool_user.write("job.sh", "#!/bin/sh\nexec sleep 600\n", "755")
    cluster = await pool_user.submit("--spool", *SMALL, *SAMPLE, "--", "./job.sh")
    await eventually(lambda: "sample" in events(pool_user, f"{cluster}.0"), 90)
