"""Policies as a user sees them, on the real local queue."""

import signal
import time

import pytest

from monitor import Request
from monitor.rules.advice.undecided import POLICY_ADVICE
from tests.support.daemon import eventually, jobtrail
from tests.support.local_queue import kill_runner, queue_folder

pytestmark = pytest.mark.timeout(900)
MB = 1024**2
SOURCE = '[sources.site]\nscheduler = "local"\npoll_interval = "1s"\ncpus = {cpus}\n'
# Takes as many megabytes as its first argument says. Before the run that its second names, it keeps them until killed.
HOG = """echo >>"runs.$JOBTRAIL_INDEX"; [ "$(wc -l <"runs.$JOBTRAIL_INDEX")" -ge "$2" ] || keep=600
head -c "$1M" /dev/zero | tail | { head -c 1 >/dev/null; sleep "${keep:-0}"; }"""
# Exits with its second argument until it has been started as often as its first says.
FLAKY = 'echo >>"runs.$3$JOBTRAIL_INDEX"; [ "$(wc -l <"runs.$3$JOBTRAIL_INDEX")" -ge "$1" ] || exit "$2"'


@pytest.fixture(params=[pytest.param("local", marks=pytest.mark.slow)])
def scheduler(request):
    return request.param


async def restart(site, tables, cpus=8):
    await site.daemon.stop()
    await site.daemon.start_with(SOURCE.format(cpus=cpus) + tables)


async def actions(site, *ids):
    return [event async for event in site.client.events(*ids) if event.type == "job.action"]


async def wait(site, *ids):
    return await site.cli("wait", *ids, "--timeout", "600", timeout=None)


def runs(site):
    return {path.suffix[1:]: len(path.read_text()) for path in site.files.glob("runs.*")}


async def test_max_retries_doubles_what_ran_out_for_that_submission_alone(site):
    await site.program("hog.sh", HOG)
    without = await site.submit("--memory", "20M", "--", "sh", "-c", "head -c 50M /dev/zero | tail | sleep 600")
    (site.laptop / "rows.csv").write_text("mb,run\n1,1\n50,3\n100,9\n")
    flags = "--each", "rows.csv", "--memory", "20M", "--max-retries", "2"
    first = await site.submit(*flags, "--", "./hog.sh", "{mb}", "{run}")

    assert (await wait(site, without)).code == 1
    waited = await wait(site, first)
    assert waited.code == 1 and "2 completed, 1 failed" in waited.stdout, waited
    assert runs(site) == {"0": 1, "1": 3, "2": 3}
    done = await actions(site)
    assert sorted(each.request.memory_bytes // MB for each in done) == [40, 40, 80, 80]
    assert {(each.policy, each.action, each.result) for each in done} == {(f"site/{first}", "rerun", "done")}
    [status] = await site.client.policies()
    assert (status.rerun, status.succeeded, status.gave_up, status.pending, status.paused) == (4, 1, 1, 0, None)
    [retry] = await actions(site, f"{first}.1")
    for command in (["show", f"{first}.1"], ["events", f"{first}.1"]):
        assert f"site/{first}: rerun as {retry.rerun_as} with --memory 40M" in (await site.cli(*command)).stdout
    listed = await site.daemon.cli("policy", "list")
    assert listed.stdout.splitlines()[1].split()[:8] == [f"site/{first}", "active", "0", "4", "0", "1", "1", "0"]


async def test_a_sources_default_retries_a_packs_tasks_but_none_that_others_wait_for(site):
    await restart(site, "[sources.site.submit]\nmax_retries = 1\n")
    await site.program("hog.sh", HOG)
    (site.laptop / "rows.csv").write_text("name,mb,run,after\na,1,1,\nb,42,2,\nc,42,2,\nd,1,1,c\n")
    flags = "--each", "rows.csv", "--pack", "4", "--task-memory", "30M", "--depends-column", "after"
    pack = await site.submit(*flags, "--", "./hog.sh", "{mb}", "{run}")
    undone = await site.submit("--max-retries", "0", "--time", "1s", "--", "sleep", "60")

    assert (await wait(site, undone)).code == 1
    waited = await wait(site, pack)
    assert waited.code == 1 and "2 completed, 1 failed, 1 removed" in waited.stdout, waited
    assert runs(site) == {"0": 1, "1": 2, "2": 1}
    assert [(each.job, each.request.memory_bytes) for each in await actions(site)] == [(f"{pack}.1", 60 * MB)]


async def test_a_job_that_ended_before_the_policy_is_left_and_one_that_ended_with_the_daemon_down_is_retried(site):
    await site.program("flaky.sh", FLAKY)
    await site.program("gated.sh", 'until [ -e "go$3" ]; do sleep 0.1; done; exec ./flaky.sh "$@"')
    known = await site.submit("--", "./flaky.sh", "2", "75", "known")
    unknown, down, other = [
        await site.submit("--", "./gated.sh", "2", *each.split()) for each in ("75 u", "75 d", "3 o")
    ]
    awaited = await site.submit("--", "./gated.sh", "2", "75", "a")
    await site.submit("--after-ok", awaited, "--", "true")
    await site.reach(known, "failed")

    async def end_unseen(*names):
        await site.daemon.stop(signal.SIGKILL)
        for name in names:
            (site.files / f"go{name}").touch()
        await eventually(lambda: all(f"{name}0" in runs(site) for name in names))

    await end_unseen("u")
    journal = next(queue_folder(site.laptop.parent).glob(f"clusters/{unknown}/journal*"))
    await eventually(lambda: '"ended"' in journal.read_text())
    await eventually(lambda: time.time() > journal.stat().st_mtime + 1)
    await restart(site, "[policies.again]\nexit_code = 75\n")
    await end_unseen("d", "o", "a")
    await site.daemon.start()

    codes = [(await wait(site, each)).code for each in (known, unknown, down, other, awaited)]
    assert codes == [1, 1, 0, 1, 1]
    assert runs(site) == {"known0": 1, "u0": 1, "d0": 2, "o0": 1, "a0": 1}

    trial = site.laptop / "new.toml"
    trial.write_text('[policies.any]\nproblem = "exit_code"\nmemory = "1G"\n')
    tried = await site.daemon.cli("policy", "try", trial, "--json")
    assert {each["job"]: each["why_not"] for each in tried.records} == {
        f"{known}.0": None,
        f"{unknown}.0": None,
        f"{other}.0": None,
        f"{down}.0": None,
        f"{awaited}.0": "other jobs depend on it",
    }
    assert "4 jobs (exit_code) would be rerun: " in (await site.daemon.cli("policy", "try", "--config", trial)).stdout
    assert len(await actions(site)) == 1


async def test_a_policy_whose_retries_keep_failing_pauses_once_until_it_is_resumed(site):
    await restart(site, "[policies.again]\nexit_code = 75\nmax_retries = 50\npause_after = 4\n")
    await site.program("flaky.sh", FLAKY)
    hopeless = await site.submit("--count", "2", "--", "./flaky.sh", "99", "75", "h")
    assert (await wait(site, hopeless)).code == 1
    assert sum(runs(site).values()) <= 9

    await site.daemon.kill()
    await site.daemon.start()
    assert (await wait(site, await site.submit("--", "./flaky.sh", "2", "75", "p"))).code == 1
    [alert] = await site.daemon.announced()
    [status] = await site.client.policies()
    assert (alert.alert, alert.policy, alert.reason) == ("policy_paused", "again", status.paused)

    assert 'Did you mean "again"' in (await site.daemon.cli("policy", "resume", "agian")).stderr
    assert (await site.daemon.cli("policy", "resume", "again")).stdout == "Resumed again.\n"
    assert (await wait(site, await site.submit("--", "./flaky.sh", "2", "75", "r"))).code == 0
    assert (runs(site)["p0"], runs(site)["r0"]) == (1, 2)


async def test_jobs_over_the_hourly_limit_wait_until_they_are_removed_or_their_policy_is(site):
    await restart(site, "[policies.again]\nexit_code = 75\nmax_per_hour = 2\n")
    await site.program("flaky.sh", FLAKY)
    first = await site.submit("--count", "3", "--", "./flaky.sh", "2", "75")

    async def is_at_its_limit(pending):
        [status] = await site.client.policies()
        return (status.rerun, status.succeeded, status.pending) == (2, 2, pending)

    await eventually(lambda: is_at_its_limit(1), 600)
    unwanted = await site.submit("--batch", "unwanted", "--", "sh", "-c", "exit 75")
    await eventually(lambda: is_at_its_limit(2), 600)
    watched = (await site.cli("watch", unwanted, "--once")).stdout
    assert "retrying" in watched and "A policy is about to retry it." in watched
    [cause], [reported] = (
        (await site.client.board(unwanted)).problems["failed"],
        (await site.client.report(unwanted)).failures,
    )
    for each in cause, reported, (await site.client.job(f"{unwanted}.0")).problem:
        assert (each.advice, each.advice_command) == (POLICY_ADVICE, None)

    removed = await site.cli("remove", "--batch", "unwanted")
    assert (removed.code, removed.stdout) == (0, f"{unwanted}.0 removed: no policy will retry it\n")
    assert (await wait(site, unwanted)).code == 1
    assert (await site.client.board(unwanted)).problems["failed"][0].advice != POLICY_ADVICE
    assert (await site.cli("outcome", first)).stdout == "running\n"
    await restart(site, "")
    assert (await wait(site, first)).code == 1
    assert sorted(runs(site).values()) == [1, 2, 2] and await site.client.policies() == []


async def test_commands_reach_the_reruns_that_a_policy_has_made_of_a_cluster_or_a_pack(site):
    await restart(site, "[policies.again]\nexit_code = 75\n")
    await site.program("twice.sh", 'ran=ran.$1$JOBTRAIL_INDEX; [ -e "$ran" ] && exec sleep 600; touch "$ran"; exit 75')
    cluster = await site.submit("--count", "2", "--", "./twice.sh", "c")
    pack = await site.submit("--count", "1", "--pack", "1", "--", "./twice.sh", "p")
    first, second = f"{cluster}.0", f"{cluster}.1"

    async def are(*statuses):
        found = [(await site.client.summary(id)).counts for id in (first, second, pack)]
        return found == [{status: 1} for status in statuses]

    async def are_rerun():
        return len(await actions(site)) == 3 and await are("running", "running", "running")

    async def are_held():
        return await are("held", "running", "idle") and "held" in (await site.client.summary(pack)).allocations

    await eventually(are_rerun, 600)
    assert (await site.cli("hold", first, pack)).code == 0
    await eventually(are_held, 600)
    for id in pack, f"{pack}.0":
        assert (await site.cli("outcome", id, "--fail-on-hold")).stdout == "failed\n"
    assert (await site.cli("release", cluster, pack)).code == 0
    await eventually(are_rerun, 600)
    assert (await site.cli("remove", cluster, pack, timeout=600)).code == 0
    await eventually(lambda: are("removed", "removed", "removed"), 600)

    [job] = await site.jobs(first)
    await site.cli("fetch", first, "--to", site.laptop / "out")
    assert {path.name for path in (site.laptop / "out").iterdir()} == {first, job.rerun_as}
    planned = [
        each.job for each in (await site.client.rerun(first, pack, dry_run=True)).jobs if each.result == "planned"
    ]
    assert sorted(planned) == [job.rerun_as, (await site.client.job(f"{pack}.0")).rerun_as]


async def test_raise_pending_spares_the_waiting_jobs_a_failure(site):
    await restart(site, '[policies.more]\nmemory = "2x"\nraise_pending = true\n')
    # The second job keeps the others waiting until they have been raised.
    await site.program("hog.sh", f"[ $JOBTRAIL_INDEX = 0 ] || until [ -e go ]; do sleep 0.1; done; {HOG}")
    (site.laptop / "rows.csv").write_text("mb,run\n42,2\n1,1\n42,1\n42,1\n")
    first = await site.submit(
        "--each", "rows.csv", "--memory", "30M", "--max-running", "1", "--", "./hog.sh", "{mb}", "{run}"
    )
    await eventually(lambda: actions(site), 600)
    (site.files / "go").touch()

    assert (await wait(site, first)).code == 0
    assert runs(site) == {"0": 2, "1": 1, "2": 1, "3": 1}
    done = [(each.action, each.job, each.request.memory_bytes // MB) for each in await actions(site)]
    assert done == [("raise", f"{first}.2", 60), ("raise", f"{first}.3", 60), ("rerun", f"{first}.0", 60)]


async def test_a_job_that_its_machine_lost_is_run_again_as_it_was(site):
    await site.program("once.sh", 'echo >>runs.0; [ "$(wc -l <runs.0)" -gt 1 ] || sleep 100')
    first = await site.submit("--max-retries", "1", "--", "./once.sh")
    await eventually(lambda: runs(site))
    await kill_runner(queue_folder(site.laptop.parent))

    assert (await wait(site, first)).code == 0
    [action] = await actions(site)
    assert (action.problem.kind, action.request) == ("node_failure", Request())


async def test_a_store_from_a_backup_does_not_rerun_what_has_been_rerun_since(site):
    await restart(site, "[policies.again]\nexit_code = 75\n")
    await site.program("flaky.sh", f"until [ -e go ]; do sleep 0.1; done; {FLAKY}")
    first, copy = await site.submit("--", "./flaky.sh", "2", "75"), site.laptop / "copy.db"
    assert (await jobtrail("backup", "--state-dir", site.daemon.state_dir, copy)).code == 0
    (site.files / "go").touch()
    assert (await wait(site, first)).code == 0
    ended_at = (await site.jobs(first))[0].ended_at.timestamp()

    await site.daemon.stop()
    await eventually(lambda: time.time() > ended_at + 2)
    assert (await jobtrail("restore", "--state-dir", site.daemon.state_dir, copy)).code == 0
    await site.daemon.start()
    assert (await wait(site, first)).code == 1 and runs(site) == {"0": 2}
