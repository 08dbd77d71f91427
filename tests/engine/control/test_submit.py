"""`submit`, on the real pool over SSH."""

import asyncio
import re

import pytest

from tests.support.daemon import eventually
from tests.support.pool_user import ECHO

PLAIN = ["a b", "", "it's", 'say "hi"', "$(x)", "$ENV(HOME)", "$HOME", "`id`", "\\", '\\"', "#", "ü;", "-x", " "]
HARD = ["one\ntwo", "$$(Memory)", "$$([1+1])", "$(DOLLAR)", "\t", "\r", "$$", *PLAIN]
SUBMIT_FILE = "executable = work.sh\nrequest_memory = 32\nrequirements = TARGET.Cpus > 999\n"


async def test_arguments_and_variables_reach_the_job_as_typed(pool_user):
    await pool_user.write("echo $(it).sh", ECHO, "755")

    async def check(words):
        variables = [f"T_{n:02}={word}" for n, word in enumerate(words)]
        flags = [word for variable in variables for word in ("--env", variable)]
        cluster = await pool_user.submit("--wait", "--batch", 'a "b" $(c) \'d', *flags, "--", "./echo $(it).sh", *words)
        assert (await pool_user.output(cluster)).decode().split("\0")[:-1] == words + variables
        job = await pool_user.client.job(cluster)
        assert (job.batch, job.command) == ('a "b" $(c) \'d', ["./echo $(it).sh", *words])

    await asyncio.gather(check(PLAIN), check(HARD))


async def test_jobs_are_known_at_once_and_cost_no_query(pool_user):
    await pool_user.wrap("condor_q", 'echo >>$here/asked; exec /usr/bin/condor_q "$@"')
    asked = (pool_user.files / "asked").read_text()
    flags = [
        "--batch",
        "scan",
        "--count",
        "3",
        "--memory",
        "1.5G",
        "--disk",
        "1G",
        "--cpus",
        "2",
        "--time",
        "2h",
        "--account",
        "physics",
    ]
    cluster = await pool_user.idle(*flags)
    jobs = await pool_user.daemon.jobs(batch="scan", owner="alice", status="idle")
    assert list(jobs) == [f"{cluster}.{proc}" for proc in range(3)]
    request = jobs[f"{cluster}.2"].request
    assert (request.memory_bytes, request.disk_bytes, request.cpus, request.wall_seconds) == (3 << 29, 1 << 30, 2, 7200)
    events = await pool_user.daemon.events(cluster)
    assert [(event.cause, event.batch, event.backfill) for event in events] == [("submitted", "scan", False)] * 3
    assert (await pool_user.daemon.cli("outcome", cluster)).stdout == "running\n"
    assert (pool_user.files / "asked").read_text() == asked
    assert await pool_user.queue(f"{cluster}.0", "AcctGroup") == ["physics"]
    await pool_user.client.refresh()
    assert len(await pool_user.daemon.jobs(batch="scan", status="idle")) == 3


async def test_a_submit_file_keeps_its_own_log_and_its_queue_statements(pool_user):
    async def submit(lines):
        await pool_user.write("job.sub", f"{SUBMIT_FILE}output = $(x).$(y).out\n{lines}".replace("\n", "\r\n"))
        return await pool_user.try_submit("job.sub", "y=why", "--batch", "files")

    async def files_of(done):
        assert done.code == 0 and "UserLog" not in done.stderr, done
        jobs = (await pool_user.daemon.jobs(*done.stdout.split(), batch="files")).values()
        return [(job.stdout.rpartition("/")[2], job.log.rpartition("/")[2]) for job in jobs]

    queues = {
        "queue x in (a, b)\n": [("a.why.out", "job.log"), ("b.why.out", "job.log")],
        "log = own.log\nqueue x matching *.sh\n": [("work.sh.why.out", "own.log")],
        "log = own.log\nexecutable = /bin/true\nqueue x from (\nc\n)\n": [("c.why.out", "own.log")],
    }
    for lines, files in queues.items():
        assert await files_of(await submit(lines)) == files

    done = await submit("".join(queues))
    if await pool_user.run("condor_submit -dry-run /dev/null y=why job.sub >/dev/null 2>&1 && echo taken || true"):
        assert await files_of(done) == [each for files in queues.values() for each in files]
    else:
        # HTCondor 25.14 takes only one queue statement in a file.
        assert (done.code, done.stdout) == (2, "") and "Extra data found after queue statement" in done.stderr
        assert len(await pool_user.daemon.jobs(batch="files")) == len(await pool_user.queue("alice")) == 4


async def test_a_file_is_submitted_from_its_own_folder(pool_user):
    await pool_user.write("job.sub", f"{SUBMIT_FILE}hold = true\nlog =\nqueue")
    [cluster] = (await pool_user.client.submit(file=f"~/{pool_user.files.name}/job.sub")).ids
    job = await pool_user.client.job(cluster)
    assert (job.workdir, job.status) == (pool_user.workdir, "held")
    assert job.log.startswith(f"{pool_user.workdir}/.jobtrail/")


async def test_a_time_limit_is_enforced_and_can_be_raised(pool_user):
    cluster = await pool_user.submit("--time", "1", "--extra", '+JobFlavour = "espresso"', "--", "sleep", "600")
    assert "duration" in (await pool_user.daemon.reaches(f"{cluster}.0", "held", 90)).reason
    await pool_user.client.release(cluster, wall_seconds=900)
    assert await pool_user.queue(cluster, "AllowedJobDuration MaxRuntime RequestRuntime") == ["900", "900", "undefined"]


async def test_wait_exits_with_the_outcome_of_a_command_or_a_dag(pool_user):
    await pool_user.write("node.sub", "executable = work.sh\narguments = 0 0\nrequest_memory = 32\nqueue\n")
    await pool_user.write("a.dag", "JOB A node.sub\n")
    dag, failure = await asyncio.gather(
        pool_user.try_submit("a.dag", "--wait"),
        pool_user.try_submit("--wait", "--", "sh", "-c", "echo oops >&2; exit 3"),
    )
    assert (dag.code, failure.code) == (0, 1)
    assert await pool_user.client.last_lines(failure.stdout.strip()) == ["oops"]
    assert (await pool_user.daemon.cli("outcome", dag.stdout.strip())).stdout == "success\n"
    assert (await pool_user.daemon.cli("outcome", failure.stdout.strip())).stdout == "failed\n"
    assert (await pool_user.daemon.cli("remove", "--clean", dag.stdout.strip())).code == 0
    assert sorted(path.name for path in pool_user.files.glob("*.*")) == [".jobtrail", "a.dag", "node.sub", "work.sh"]


async def test_what_is_refused_or_only_tried_leaves_nothing(pool_user):
    await pool_user.write("bad.sub", "executable = absent\nqueue\n")
    await pool_user.write("a.dag", "JOB A bad.sub\n")
    cases = {
        ("bad.sub",): "absent",
        ("nothing.sub",): "has no file",
        ("bad.sub", "word"): "NAME=VALUE",
        ("a.dag", "--memory", "1G"): "--memory does not apply to a DAG",
        ("--partition", "big", "--", "true"): "ap runs htcondor, where `submit` has no --partition",
        ("--batch", "a\nqueue 9", "--", "true"): "can't take",
        ("--extra", "queue 9", "--", "true"): "queue statement",
        ("--env", "a b=c", "--", "true"): "name of a variable",
        ("--image", "docker://debian", "--nodes", "2", "--", "true"): "would run outside",
        ("--count", "0", "--", "true"): "--count must be at least 1",
        ("--memory", "lots", "--", "true"): "not a size",
        ("--workdir", "absent", "--", "true"): "Can't work in absent",
        ("--", "echo", "\udcff"): "not UTF-8",
        (): "Give either",
    }
    for arguments, cause in cases.items():
        done = await pool_user.try_submit(*arguments)
        assert (done.code, done.stdout) == (2, "") and cause in done.stderr, done
    tried = await pool_user.try_submit("--dry-run", "--nodes", "2", "--gpus", "1", "--", "id")
    assert {"universe = parallel", "machine_count = 2", "request_gpus = 1"} < set(tried.stdout.splitlines())
    assert sorted(path.name for path in pool_user.files.iterdir()) == ["a.dag", "bad.sub", "work.sh"]
    assert not await pool_user.queue("")


# The shell that the daemon logged in to is the leader of this script's session.
CUT = "kill -KILL $(ps -o sid= -p $$)"
REAL = '/usr/bin/condor_submit "$@" >/dev/null'


@pytest.mark.parametrize("fault", [f"{REAL}; {CUT}; sleep 60", f"{REAL}; exit 1"], ids=["cut", "error"])
async def test_a_lost_reply_finds_the_jobs(pool_user, fault):
    await pool_user.wrap("condor_submit", fault)
    cluster = await pool_user.idle("--count", "2")
    assert await pool_user.queue("", "ClusterId") == [cluster] * 2
    assert len(await pool_user.daemon.jobs(cluster)) == 2


async def test_a_job_that_appears_after_the_reply_was_given_up_on_is_not_submitted_again(pool_user):
    late = 'until [ -e $here/go ]; do sleep 0.1; done; exec /usr/bin/condor_submit "$@"'
    gives_up = "echo 'ERROR: Failed to commit job submission into the queue.' >&2; exit 1"
    await pool_user.wrap("condor_submit", f"here=$here setsid -f sh -c '{late}' sh \"$@\" >/dev/null 2>&1; {gives_up}")
    done = await pool_user.try_submit("--key", "late", "--extra", "hold = true", "--", "true")
    assert (done.code, done.stdout) == (1, "") and "is not known" in done.stderr and "may still appear" in done.stderr
    await pool_user.start()
    again = asyncio.create_task(pool_user.idle("--key", "late"))
    await pool_user.run("touch go")
    assert [await again] == await pool_user.queue("", "ClusterId")


async def test_a_daemon_killed_in_mid_submit_does_not_submit_again(pool_user):
    await pool_user.wrap("condor_submit", f"{REAL}; touch $here/sent; sleep 60")
    submitting = asyncio.create_task(pool_user.idle("--key", "once"))
    await eventually((pool_user.files / "sent").exists)
    await pool_user.daemon.kill()
    await pool_user.daemon.start()
    assert [await submitting] == [await pool_user.idle("--key", "once")] == await pool_user.queue("", "ClusterId")


async def test_a_client_that_hangs_up_does_not_stop_the_submission(pool_user):
    await pool_user.wrap(
        "condor_submit", 'touch $here/begun; until [ -e $here/go ]; do sleep 0.1; done; /usr/bin/condor_submit "$@"'
    )
    options = {"workdir": pool_user.workdir, "key": "k", "extra": ["hold = true"]}
    first = asyncio.create_task(pool_user.client.submit("true", **options))
    await eventually((pool_user.files / "begun").exists)
    first.cancel()
    second = asyncio.create_task(pool_user.client.submit("true", **options))
    await pool_user.run("touch go")
    assert (await second).ids == await pool_user.queue("", "ClusterId")


async def test_a_slow_submit_with_a_long_log_makes_each_job_once(pool_user):
    # The jobs are dated before the pause, and their submit events after it.
    padding = "x" * 6000
    await pool_user.write(
        "slow.sub", f"{SUBMIT_FILE}submit_event_notes = {padding}\ninclude command : sleep 8\nqueue 300\n"
    )
    cluster = await pool_user.submit("slow.sub", "--batch", "slow")
    await pool_user.client.refresh()
    assert (await pool_user.client.summary(batch="slow")).counts == {"idle": 300}
    assert len(await pool_user.daemon.events(cluster)) == 300


async def test_a_work_folder_can_be_shared_with_another_user(pool_user):
    await pool_user.run("chmod 777 .")
    await pool_user.pool.run(f"mkdir {pool_user.workdir}/.jobtrail", "ap-bob")
    assert (await pool_user.client.job(await pool_user.idle())).log.startswith(f"{pool_user.workdir}/.jobtrail-alice/")


async def test_a_scheduler_that_does_not_answer_is_not_taken_for_a_no(pool_user):
    await pool_user.wrap("condor_submit", f"{REAL}; touch $here/down; echo 'ERROR: no reply' >&2; exit 1")
    await pool_user.wrap("condor_q", '[ ! -e $here/down ] && exec /usr/bin/condor_q "$@"')
    done = await pool_user.try_submit("--extra", "hold = true", "--", "true")
    assert (done.code, done.stdout) == (1, "") and "is not known" in done.stderr
    await pool_user.run("rm down")
    key = re.search(r"--key (\w+)", done.stderr)[1]
    assert [await pool_user.submit("--key", key, "--", "true")] == await pool_user.queue("", "ClusterId")


async def test_defaults_give_way_to_a_file_and_to_flags(pool_user):
    defaults = ['account = "physics"', 'memory = "64M"', 'time = "10m"', 'time_attribute = "SiteLimit"']
    await pool_user.start(
        "[sources.ap.submit]", *defaults, 'extra = ["+WantX = true", "hold = true", "RequestCpus = 2"]'
    )
    await pool_user.write("own.sub", "executable = work.sh\nRequestMemory = 32\n+SiteLimit = 9000\nqueue\n")
    await pool_user.write("plain.sub", "universe = vanilla\nexecutable = work.sh\nqueue\n")
    await pool_user.write("a.dag", "JOB A plain.sub\n")
    cases = {
        ("--", "true"): "physics 64 2 600 600 true undefined",
        ("--account=other", "--cpus=3", "--time=1h", "--", "true"): "other 64 3 3600 3600 true undefined",
        ("own.sub",): "physics 32 2 undefined 9000 true undefined",
        ("own.sub", "--memory=48M", "--time=2m"): "physics 48 2 120 120 true undefined",
        ("plain.sub", "--image=docker://debian"): "physics 64 2 600 600 true true",
    }
    attributes = "AcctGroup RequestMemory RequestCpus AllowedJobDuration SiteLimit WantX WantContainer"
    for arguments, values in cases.items():
        cluster = await pool_user.submit(*arguments)
        assert await pool_user.queue(cluster, attributes) == values.split(), arguments
    await pool_user.client.refresh()
    assert 9000 in {job.request.wall_seconds for job in (await pool_user.daemon.jobs(status="held")).values()}
    assert (await pool_user.daemon.cli("release", cluster, "--time=2h")).code == 0
    assert await pool_user.queue(cluster, "AllowedJobDuration SiteLimit") == ["7200", "7200"]
    dag = await pool_user.submit("a.dag", "--extra", "hold = true")
    assert await pool_user.queue(dag, "AcctGroup WantX SiteLimit") == ["physics", "true", "undefined"]


async def test_a_spooled_job_is_followed_to_its_end(pool_user):
    await pool_user.write(
        "job.sub", "executable = work.sh\narguments = 0 3\nrequest_memory = 32\nlog = own.log\nqueue\n"
    )
    command, file = await asyncio.gather(
        pool_user.submit("--spool", "--memory=32M", "--", "./work.sh", "0", "0"), pool_user.submit("--spool", "job.sub")
    )

    async def have_ended():
        await pool_user.client.refresh()
        return [(await pool_user.client.job(each)).status for each in (command, file)] == ["completed", "failed"]

    await eventually(have_ended, 90, 1)
    assert (await pool_user.daemon.cli("wait", "--fail-on-hold", command)).code == 0
    assert (await pool_user.client.job(file)).exit_code == 3
    assert "/spool/" in (await pool_user.queue(command, "Iwd"))[0]
