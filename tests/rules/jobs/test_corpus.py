"""Every recorded scenario, against the schedd's own account of it."""

import itertools
import json
from zoneinfo import ZoneInfo

import pytest

from monitor import JobStatus
from monitor.cli.log_replay import LogReplay
from tests.support.corpus import NEEDS_A_POLL, SCENARIOS, logs_of
from tests.support.daemon import jobtrail
from tests.support.logs import CORPUS
from tests.support.story import Story, snapshot

# 2026-12-25 11:00 UTC, just after the last recording.
POLLED_AT = 1_798_196_400


def zone_of(scenario):
    return "America/Chicago" if scenario == "timezone_chicago" else "UTC"


def truth_of(scenario):
    truth = json.loads((CORPUS / scenario / "truth.json").read_text())
    # Its proc 1 is a node of the one parallel job, and is in no log and no history.
    return {"108.0": truth["108.0"]} if scenario == "parallel_multiproc" else truth


def poll_of(scenario):
    files = (CORPUS / scenario / f"{name}.json" for name in ("queue", "history"))
    return snapshot(POLLED_AT, *(file.read_bytes() if file.exists() else b"" for file in files))


def assert_true(truth, status, exit_code, signal, hold_code, statuses):
    if 4 in truth["statuses"]:
        # ExitSignal can be left over from an earlier attempt, and a job that never ran has no code.
        killed = truth["ExitCode"] is None and truth["ExitSignal"] is not None
        expected = (0, truth["ExitSignal"]) if killed else (truth["ExitCode"] or 0, None)
        assert (exit_code or 0, signal) == expected
        assert status == ("completed" if expected == (0, None) else "failed")
        assert exit_code == truth["ExitCode"] or truth["NumJobStarts"] == 0
    else:
        assert status == JobStatus(truth["JobStatus"])
        assert hold_code == truth["HoldReasonCode"]
    # A job submitted on hold looks idle in its log.
    had = iter([1] * (truth["statuses"][0] == 5) + truth["statuses"])
    codes = {"idle": 1, "running": 2, "removed": 3, "completed": 4, "failed": 4, "held": 5, "suspended": 7}
    assert all(codes[each] in had for each in statuses), statuses


@pytest.mark.parametrize("scenario", sorted(set(SCENARIOS) - NEEDS_A_POLL))
def test_replay_gives_the_schedds_account(scenario):
    warnings = []
    reader = LogReplay(ZoneInfo(zone_of(scenario)), warnings.append, lambda _: None)
    events = list(reader.events(logs_of(scenario)))
    # Two recordings have dates with no year, and a checkout gives them a time of its own.
    assert [warning for warning in warnings if "have no year" not in warning] == []
    jobs = {job.job: job for job in reader.jobs()}
    assert jobs.keys() == truth_of(scenario).keys()
    for job, truth in ((jobs[name], truth) for name, truth in truth_of(scenario).items()):
        statuses = [event.to for event in events if (event.job, event.submission) == (job.job, job.submission)]
        assert_true(truth, job.status, job.exit_code, job.signal, job.hold_code, statuses)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_logs_and_a_poll_give_the_schedds_account_in_any_order(scenario):
    for order in itertools.permutations([*logs_of(scenario), None]):
        story = Story()
        for log in order:
            if log:
                story.log(log.read_bytes(), file=log.name, zone=ZoneInfo(zone_of(scenario)))
            else:
                story.apply(poll_of(scenario))
        story.quiet()
        for name, truth in truth_of(scenario).items():
            job = story.job(name)
            statuses = [event.to for event in story.events if (event.job, event.submission) == (name, job.submission)]
            assert_true(truth, job.status, job.exit_code, job.signal, job.hold_code, statuses)
            assert len(story.submissions(name)) == (2 if scenario == "cluster_id_reuse" else 1)
            assert job.starts >= truth["NumJobStarts"]


def test_a_poll_gives_the_exit_code_of_a_job_held_on_exit():
    story = Story().log((CORPUS / "on_exit_hold" / "job.log").read_bytes()).apply(poll_of("on_exit_hold"))
    assert (story.job("57.0").status, story.job("57.0").exit_code) == ("held", 7)


async def test_the_replay_command_prints_the_whole_record():
    log = CORPUS / "file_transfer" / "job.log"
    [job] = (await jobtrail("replay", log, "--json")).records
    unknown = "activity reason signal hold_code hold_subcode owner account queue batch dag node workdir stdout stderr"
    unknown += " command params success_exit_code hold_before_removal post_script problem pack allocation"
    unknown += " rerun_of rerun_as"
    assert job == dict.fromkeys(unknown.split()) | {
        "try_number": 1,
        "source": "local",
        "job": "62.0",
        "layout": {"nodes": None, "tasks": None, "cpus_per_task": None, "memory_per_node_bytes": None},
        "failed_starts": [],
        "failed_start_count": 0,
        "sample_count": 0,
        "partial_usage": [],
        "step_out_of_memory": False,
        "submission": job["submission"],
        "status": "completed",
        "exit_code": 0,
        "starts": 1,
        "hosts": ["vm"],
        "log": str(log),
        "submitted_at": "2026-12-25T10:50:36Z",
        "started_at": "2026-12-25T10:50:37Z",
        "ended_at": "2026-12-25T10:50:38Z",
        "since": "2026-12-25T10:50:38Z",
        "usage": {
            "wall_seconds": 1,
            "cpu_seconds": 0,
            "memory_bytes": 5 * 1024**2,
            "disk_bytes": 209 * 1024,
            "sent_bytes": 100_000,
            "received_bytes": 100_069,
            "average_gpus": None,
        },
        "attempts": [
            {
                "host": "vm",
                "started_at": "2026-12-25T10:50:37Z",
                "ended_at": "2026-12-25T10:50:38Z",
                "cause": "terminated",
                "cpu_seconds": 0,
                "memory_bytes": 5 * 1024**2,
                "disk_bytes": 209 * 1024,
            }
        ],
        "request": {"cpus": 1, "gpus": None, "memory_bytes": 64 * 1024**2, "disk_bytes": 1024**2, "wall_seconds": None},
    }


@pytest.mark.parametrize("scenario", sorted(NEEDS_A_POLL))
async def test_the_daemon_gets_from_a_poll_what_the_log_cannot_tell(scenario, daemon, schedd):
    schedd.answer(**{file.stem: file.read_bytes() for file in (CORPUS / scenario).glob("[qh]*.json")})
    await daemon.start(*logs_of(scenario))
    await daemon.client.refresh()
    jobs = await daemon.jobs()
    assert jobs.keys() == truth_of(scenario).keys()
    for name, truth in truth_of(scenario).items():
        job = jobs[name]
        assert_true(truth, job.status, job.exit_code, job.signal, job.hold_code, await daemon.statuses(name))
