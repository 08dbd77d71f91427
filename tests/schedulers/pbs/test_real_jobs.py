"""Jobs on a real OpenPBS: how they end, what is submitted, and what can be done to them."""

import json
import shlex
import time

import pytest

from tests.support.cluster import run_cases
from tests.support.config_check import check, said
from tests.support.daemon import assert_unbroken, eventually

pytestmark = pytest.mark.parametrize("scheduler", ["pbs"])


async def qsub(site, script, *options):
    """Submits a script by hand, and returns its id as qsub printed it."""
    return await site.run(f"echo {shlex.quote(script)} | qsub -f {shlex.join(options)}")


async def over_its_time(site):
    [job] = await site.reach(await qsub(site, "sleep 300", "-l", "walltime=2"), "failed")
    assert (job.problem.kind, job.exit_code, job.request.wall_seconds) == ("out_of_time", None, 2)
    # The testbed's zone is five and a half hours from UTC.
    assert abs(job.submitted_at.timestamp() - time.time()) < 1000


async def over_its_memory(site):
    id = await site.submit("--memory", "30M", "--", "python3", "-c", "import time; x = b'x' * 10**8; time.sleep(300)")
    [job] = await site.reach(id, "failed")
    assert job.problem.kind == "out_of_memory" and job.problem.next_request.memory_bytes > 30 * 2**20


async def deleted_before_it_ran(site):
    first = await qsub(site, "true", "-h", "-J", "1-3", "-v", 'ODD="a\\"b,\\c\nd"')
    second = await qsub(site, "true", "-J", "0-1", "-W", f"depend=afterok:{first}")
    await site.reach(first, "held", "held", "held")
    await site.reach(second, "blocked", "blocked")
    await site.run(f"qdel '{first.replace('[]', '[2]')}'")
    await site.reach(first, "held", "removed", "held")
    await site.run(f"qdel '{first}'")
    assert {(job.starts, job.problem.kind) for job in await site.reach(first, *["removed"] * 3)} == {(0, "by_user")}
    assert (await site.reach(second, "removed", "removed"))[0].problem.kind == "dependency"


async def requeued(site):
    id = await qsub(site, f"cd {site.workdir}; echo run; until [ -e again ]; do sleep .2; done", "-o", "requeued.out")
    await site.reach(id, "running")
    early = await site.cli("output", id)
    assert early.code and "when the job ends" in early.stderr
    await site.run(f"qrerun {id}; touch again")
    [job] = await site.reach(id, "completed")
    assert (job.starts, job.job) == (2, id.partition(".")[0]) and (await site.output(job)).endswith(b"run\n")


async def after_an_array_that_fails_early(site):
    wait = "until [ -e array-go ]; do sleep .2; done"
    lines = f"{wait}; exit 3\n{wait}; until qstat -t \"$PBS_ARRAY_ID\" | grep -q ' X '; do sleep .2; done\n"
    first = await site.submit("--commands", "-", stdin=lines.encode())
    second = await site.submit("--after-ok", f"{first}[].head", "--", "touch", "ran")
    await site.run("touch array-go")
    await site.reach(first, "failed", "completed")
    [job] = await site.reach(second, "removed")
    assert job.problem.kind == "dependency" and not (site.files / "ran").exists()


async def no_place_for_its_output(site):
    [job] = await site.reach(await site.submit("--stdout", "/proc/none/out", "--", "true"), "failed")
    assert job.problem.kind == "cannot_start"


async def test_each_way_to_end_is_told_apart(site):
    cases = over_its_time, over_its_memory, deleted_before_it_ran, requeued, after_an_array_that_fails_early
    await run_cases([*cases, no_place_for_its_output], site)
    assert_unbroken(await site.daemon.events())


async def a_script_with_no_first_line(site):
    text = (
        '#PBS -N own\n#PBS -l select=1:ncpus=2:mem=50mb,walltime=600\n#PBS -j oe\n#PBS -v A=1\necho "$A $B $1 $PWD"\n'
    )
    await site.run(f"printf %s {shlex.quote(text)} >job.pbs")
    plain, wrapped = [
        await site.submit(*flags) for flags in (["job.pbs"], ["--memory", "80M", "--env", "B=x,'y", "job.pbs", "a b"])
    ]
    [first], [second] = await site.reach(plain, "completed"), await site.reach(wrapped, "completed")
    assert (await site.output(first), await site.output(second)) == (b"1   /home/alice\n", b"1 x,'y a b /home/alice\n")
    assert (second.batch, second.request.cpus, second.request.memory_bytes) == ("own", 2, 80 * 2**20)
    assert (second.request.wall_seconds, second.stderr, second.workdir) == (600, second.stdout, site.workdir)


async def a_release_with_more_memory(site):
    id = await site.submit("--memory", "50M", "--cpus", "2", "--count", "2", "--extra=-h", "--", "true")
    await site.reach(id, "held", "held")
    alone = await site.cli("release", f"{id}[1]")
    assert alone.code and f"all of {id}[]" in alone.stdout + alone.stderr
    assert (await site.cli("release", id, "--yes", "--memory", "200M", "--time", "10m")).code == 0
    request = (await site.reach(id, "completed", "completed"))[1].request
    assert (request.cpus, request.memory_bytes, request.wall_seconds) == (2, 200 * 2**20, 600)


async def actions_on_subjobs(site):
    id = await site.submit("--count", "3", "--max-running", "2", "--", "sleep", "300")
    await site.reach(id, "running", "running", "idle")
    for action, target, statuses in [
        ("hold", id, ("held", "held", "held")),
        ("release", f"{id}[]", ("running", "running", "idle")),
        ("remove", f"{id}[1]", ("running", "removed", "running")),
        ("suspend", f"{id}[0].head", ("suspended", "removed", "running")),
        ("resume", f"{id}[0]", ("running", "removed", "running")),
        ("remove", id, ("removed", "removed", "removed")),
    ]:
        done = await site.cli(action, "--yes", target)
        assert done.code == 0, done
        await site.reach(id, *statuses)


async def a_removal_of_scattered_subjobs(site):
    one, other, plain = [await site.submit("--count", count, "--extra=-h", "--", "true") for count in ("30", "3", "1")]
    ids = [f"{one}[{index}]" for index in range(30) if index % 3]
    assert (await site.cli("remove", "--yes", *ids, f"{other}[1]", plain)).code == 0
    await site.reach(one, *["held", "removed", "removed"] * 10)
    await site.reach(other, "held", "removed", "held")
    await site.reach(plain, "removed")


async def a_pack(site):
    flags = "--commands", "-", "--pack", "2", "--pre-run", "touch before"
    id = await site.submit(*flags, stdin=b"ls before\nexit 2\necho $JOBTRAIL_INDEX\n")
    tasks = await site.reach(id, "completed", "failed", "completed")
    assert [await site.output(task) for task in tasks] == [b"before\n", b"", b"2\n"]


async def a_post_run_after_a_removal(site):
    id = await site.submit("--post-run", "touch cleaned", "--", "sh", "-c", "touch began; sleep 300")
    await eventually((site.files / "began").exists, 120)
    await site.cli("remove", id)
    await site.reach(id, "removed")
    await eventually((site.files / "cleaned").exists, 30)


async def test_scripts_arrays_and_packs_are_submitted_and_acted_on(site):
    cases = a_script_with_no_first_line, a_release_with_more_memory, actions_on_subjobs, a_pack
    await run_cases([*cases, a_removal_of_scattered_subjobs, a_post_run_after_a_removal], site)
    assert_unbroken(await site.daemon.events())


async def test_a_user_who_is_no_operator_is_told_what_only_one_may_do(site):
    async with site.testbed.changed("unset server operators", "set server operators=alice@*"):
        id = await site.submit("--", "sleep", "300")
        await site.reach(id, "running")
        for action in ("hold", "suspend"):
            done = await site.cli(action, id)
            assert done.code and "only an operator" in done.stdout + done.stderr
        assert "Hold_Types = n" in await site.run(f"qstat -f {id}")
        assert (await site.cli("remove", id)).code == 0
        await site.reach(id, "removed")


async def test_a_large_table_is_split_and_all_of_it_runs_or_none(site):
    arguments = "--each", "-", "--max-running", "2", "--", "sh", "-c", "echo $JOBTRAIL_INDEX {n} >>rows"
    table = "".join(f"{line}\n" for line in ["n", *"abcdefg"]).encode()
    async with site.testbed.changed("set server max_array_size=3", "set server max_array_size=10000"):
        async with site.testbed.changed('set server max_queued="[u:alice=5]"', "unset server max_queued"):
            refused = await site.try_submit(*arguments, stdin=table)
        done = await site.try_submit(*arguments, stdin=table)

    assert refused.code == 2 and "Maximum number" in refused.stderr and "Nothing was submitted" in refused.stderr
    ids = done.stdout.split()
    jobs = [job for id, size in zip(ids, (3, 3, 1), strict=True) for job in await site.reach(id, *["completed"] * size)]
    assert [job.params["n"] for job in jobs] == list("abcdefg")
    assert sorted((site.files / "rows").read_text().splitlines()) == [f"{row} {n}" for row, n in enumerate("abcdefg")]
    assert await site.run("qselect") == ""


async def test_a_lost_reply_never_submits_twice(site):
    lossy = site.testbed.root / "usr/local/bin/qsub"
    lossy.write_text('#!/bin/sh\n/opt/pbs/bin/qsub "$@" >/dev/null\necho "qsub: End of File" >&2\nexit 1\n')
    lossy.chmod(0o755)
    try:
        single = await site.submit("--", "sh", "-c", "echo once >>runs")
        async with site.testbed.changed("set server max_array_size=2", "set server max_array_size=10000"):
            split = await site.try_submit("--count", "4", "--", "sh", "-c", "echo $JOBTRAIL_INDEX >>runs")
    finally:
        lossy.unlink()

    assert (await site.cli("wait", single, *split.stdout.split())).code == 0
    assert sorted((site.files / "runs").read_text().split()) == ["0", "1", "2", "3", "once"]


async def test_with_history_off_our_jobs_tell_their_ends_and_no_other_is_a_success(site):
    async with site.testbed.changed("set server job_history_enable=false", "set server job_history_enable=true"):
        foreign = await qsub(site, f"until [ -e {site.workdir}/go ]; do sleep .2; done")
        ours = await site.submit("--commands", "-", stdin=b"echo well\nexit 3\nkill -KILL $$\nsleep 300\n")
        late = await site.submit("--time", "2s", "--", "sleep", "300")
        unrun = await site.submit("--extra=-h", "--", "true")
        await site.reach(foreign, "running")
        await site.reach(ours, "completed", "failed", "failed", "running")
        await site.run("touch go")
        assert (await site.cli("remove", "--yes", f"{ours}[3]", unrun)).code == 0

        jobs = await site.reach(ours, "completed", "failed", "failed", "removed")
        assert [(job.exit_code, job.signal) for job in jobs] == [(0, None), (3, None), (None, 9), (None, None)]
        assert {job.starts for job in jobs} == {1} and await site.output(jobs[0]) == b"well\n"
        assert (await site.reach(late, "failed"))[0].problem.kind == "out_of_time"
        await site.reach(unrun, "removed")
        await site.reach(foreign, "missing")
        assert "history off" in (await site.cli("status")).stdout


async def test_a_job_takes_the_nodes_that_are_idle(site):
    flags = "--nodes", "idle", "--tasks-per-node", "2", "--launcher", "none"
    command = "--", "sh", "-c", "echo $JOBTRAIL_TASKS $(cat $PBS_NODEFILE)"
    [both] = await site.reach(await site.submit(*flags, *command), "completed")
    async with site.testbed.changed("set node n1 state=offline", "set node n1 state=free"):
        nodes = (await site.cli("nodes", "--json")).stdout
        refused = await site.try_submit(*flags, "--min-nodes", "2", *command)
        [one] = await site.reach(await site.submit(*flags, *command), "completed")

    assert (both.hosts, both.layout.tasks, await site.output(both)) == (["n1", "n2"], 4, b"4 n1 n1 n2 n2\n")
    assert (one.hosts, await site.output(one)) == (["n2"], b"2 n2 n2\n")
    assert refused.code == 2 and "1 idle, 1 drained" in refused.stderr
    assert [(node["name"], node["state"]) for node in map(json.loads, nodes.splitlines())] == [
        ("n1", "drained"),
        ("n2", "idle"),
    ]


async def test_a_check_finds_the_server_or_says_that_it_is_down(scheduler, testbed, folder):
    source = f'[sources.a]\nscheduler = "{scheduler}"\nssh = "pbs"\nssh_config = "{testbed.ssh_config}"\n'

    code, lines = await check(folder, source)
    assert code == 0 and "head, PBS" in said(lines, "server") and said(lines, "history").startswith("ok")

    code, lines = await check(folder, f'{source}setup = "export PBS_BATCH_SERVICE_PORT=15999"\n')
    assert code == 1 and "The PBS server is down" in str(lines)
