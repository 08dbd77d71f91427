"""A job's problem comes from its whole story, and its advice is one that would work."""

import re
from pathlib import Path

import pytest

from monitor.model.evidence import ScriptEnd
from monitor.model.problems import ProblemKind
from monitor.rules.advice.problem_table import ProblemTable
from monitor.rules.jobs.tracked import TrackedAttempt
from monitor.schedulers.slurm.problems import PROBLEMS as SLURM
from tests.support.logs import CASES, aborted, evicted, execute, held, released, submit, terminated
from tests.support.problems import GB, MB, NO_INPUT, OVER_MEMORY, diagnosed, held_for
from tests.support.story import Story, ad

OVER_2G = OVER_MEMORY.format(limit=2048, used=2100)
POLICY = "The job attribute PeriodicHold expression '{}' evaluated to TRUE".format


def case(name):
    return Story().log((CASES / f"{name}.log").read_bytes())


def advice(job):
    return job.problem.advice, job.problem.advice_command


def test_a_held_job_is_told_the_command_that_mends_it():
    assert advice(held_for(OVER_2G, 34)) == ("Ask for 4 GB of memory.", "jobtrail release ap/48.7 --memory 4G")


def test_a_job_that_is_removed_while_held_keeps_the_problem_and_gets_a_rerun():
    story = case("oom-then-removed")

    assert advice(story.job()) == ("Ask for 4 GB of memory next time: --memory 4G", "jobtrail rerun ap/1.0 --memory 4G")
    kinds = [event.problem and event.problem.kind for event in story.events if event.job == "1.0"]
    assert (kinds[0], kinds[-2:], story.job("2.0").problem) == (None, ["out_of_memory"] * 2, None)


@pytest.mark.parametrize(
    ("later", "kind"),
    [
        ([], None),
        ([execute(at=9), evicted(at=12)], None),
        ([execute(at=9), terminated()], None),
        ([aborted(at=9)], "by_user"),
        ([execute(at=9), terminated(code=3)], "exit_code"),
        ([execute(at=9), terminated(signal=11)], "signal"),
    ],
)
def test_a_release_ends_the_problem(later, kind):
    job = Story().log(submit(), execute(), held(reason=OVER_2G, code=34), released(), *later).quiet().job()

    assert (job.problem and job.problem.kind) == kind


def test_a_poll_adds_the_figure_that_the_log_lacked():
    story = Story().log(submit(), execute(), held(reason="memory usage exceeded request_memory", code=21))
    assert advice(story.job()) == ("Ask for more memory at the release, with --memory.", None)

    story.poll(30, ad(status=5, entered=5, RequestMemory=1024))

    assert story.job().problem.advice_command == "jobtrail release ap/1.0 --memory 2G"


def test_an_old_wording_of_a_missing_output():
    problem = case("old-missing-output").job().problem

    assert (problem.kind, problem.summary) == ("missing_output", "missing output file result.txt")


def test_failed_starts_are_a_problem_until_the_job_runs():
    story = case("failed-starts")
    assert (story.job().problem.kind, "Job not found" in story.job().problem.summary) == ("cannot_start", True)

    assert story.log(execute(at=60 * 86400)).job().problem is None


def test_a_failed_post_script_is_the_problem_of_a_completed_job():
    assert (
        diagnosed("completed", post_script=ScriptEnd(exit_code=2)).problem.summary == "POST script failed with exit 2"
    )
    assert diagnosed("completed", post_script=ScriptEnd(exit_code=0)).problem is None


def test_advice_covers_what_the_job_was_seen_to_use():
    job = held_for("disk usage exceeded", 21, requested_disk_bytes=GB, disk_bytes=8 * GB)

    assert job.problem.advice_command == "jobtrail release ap/48.7 --disk 10G"


def test_what_must_be_done_before_a_release_is_said():
    job = held_for(NO_INPUT.format(path="/data/in.dat"), 13)

    assert advice(job) == ("Put /data/in.dat in place, and then release.", "jobtrail release ap/48.7")


@pytest.mark.parametrize(
    ("reason", "use", "kind"),
    [
        ("see the wiki", {"memory_bytes": 2 * GB}, "out_of_memory"),
        ("see the wiki", {"disk_bytes": 2 * GB}, "out_of_disk"),
        ("see the wiki", {"wall_seconds": 3600}, "out_of_time"),
        ("see the wiki", {"memory_bytes": GB}, "other"),
        ("see the wiki", {"memory_bytes": 2 * GB, "wall_seconds": 3600}, "other"),
        ("see the wiki", {"disk_bytes": GB, "requested_disk_bytes": 3072}, "other"),
        ("exceeded its memory or its run time", {"wall_seconds": 3700, "disk_bytes": 2 * GB}, "out_of_time"),
        (POLICY("NumJobStarts > 3"), {"memory_bytes": 2 * GB}, "other"),
        ("Job failed to complete in 72 hrs", {"disk_bytes": 2 * GB}, "out_of_time"),
    ],
)
def test_use_against_limits_decides_what_a_policy_leaves_open(reason, use, kind):
    request = {"requested_memory_bytes": GB, "requested_disk_bytes": GB, "requested_wall_seconds": 3600}

    assert held_for(reason, 26, **request | use).problem.kind == kind


@pytest.mark.parametrize(
    ("reason", "subcode", "memory", "kind"),
    [
        ("Job exceeded its memory limit", 0, 100 * MB, "out_of_disk"),
        ("Job exceeded its memory limit", 0, 2000 * MB, "out_of_memory"),
        ("Job exceeded its memory limit", 0, None, "out_of_memory"),
        ("Job exceeded its memory limit", 102, 100 * MB, "out_of_memory"),
        ("Held by SYSTEM_PERIODIC_HOLD due to memory usage 2500000.", 0, None, "out_of_memory"),
        ("Job failed to complete in 72 hrs", 0, 100 * MB, "out_of_time"),
        (POLICY("SiteLimits"), 0, 100 * MB, "out_of_disk"),
        (POLICY("NumJobStarts > 3"), 0, 100 * MB, "other"),
    ],
)
def test_use_overrules_a_wording_that_the_figures_contradict(reason, subcode, memory, kind):
    over_disk = {"requested_disk_bytes": GB, "disk_bytes": 3 * GB, "requested_memory_bytes": 2 * GB}
    assert held_for(reason, 26, subcode, memory_bytes=memory, **over_disk).problem.kind == kind


def test_only_the_last_attempt_is_held_against_the_request():
    attempts = TrackedAttempt(0, ended_at=3000), TrackedAttempt(4000, ended_at=5000)

    job = held_for("see the wiki", 26, starts=2, attempts=attempts, wall_seconds=4000, requested_wall_seconds=3600)

    assert job.problem.kind == "other"


@pytest.mark.parametrize(
    ("reason", "code", "story", "flags"),
    [
        ("The job exceeded allowed job duration of 01:00:00", 46, {}, "--time 2h"),
        ("wall time exceeded", 26, {"requested_wall_seconds": 1200, "wall_seconds": 1230}, "--time 40m"),
        ("Job failed to complete in 72 hrs", 21, {"wall_seconds": 72 * 3600}, None),
        ("Job failed to complete in 72 hrs", 21, {"requested_wall_seconds": 100 * 3600}, None),
        ("wall time exceeded", 26, {"requested_wall_seconds": 9000, "wall_seconds": 1230}, None),
        (POLICY("time() - JobStartDate > MaxRuntime"), 3, {"requested_wall_seconds": 600}, "--time 20m"),
        (POLICY("RequestMemory < MemoryUsage"), 3, {"requested_memory_bytes": GB}, "--memory 2G"),
        (POLICY("MemoryUsage > 100"), 3, {"requested_memory_bytes": GB, "memory_bytes": 101 * MB}, None),
        (POLICY("MemoryUsage > 100"), 3, {"requested_memory_bytes": 32 * MB, "memory_bytes": 101 * MB}, None),
        (POLICY("time() - JobStartDate > 60"), 3, {"requested_wall_seconds": 62, "wall_seconds": 61}, None),
    ],
)
def test_a_release_is_advised_only_if_it_can_raise_the_limit(reason, code, story, flags):
    sentence, command = advice(held_for(reason, code, **story))

    assert command == (flags and f"jobtrail release ap/48.7 {flags}")
    assert ("Split the work" in sentence) == (flags is None)


@pytest.mark.parametrize(
    ("status", "story", "kind"),
    [
        ("failed", {"reason": "out of memory"}, "out_of_memory"),
        ("failed", {"exit_code": 1, "step_out_of_memory": True}, "out_of_memory"),
        ("completed", {"step_out_of_memory": True}, "out_of_memory"),
        ("failed", {"signal": 9, "memory_bytes": 198 * MB}, "out_of_memory"),
        ("failed", {"exit_code": 137, "memory_bytes": 198 * MB}, "out_of_memory"),
        ("failed", {"signal": 9, "memory_bytes": 20 * MB}, "signal"),
        ("failed", {"exit_code": 1, "memory_bytes": 198 * MB}, "exit_code"),
        ("failed", {"exit_code": 0}, "exit_code"),
        ("failed", {"reason": "timeout", "memory_bytes": 198 * MB}, "out_of_time"),
        ("failed", {"reason": "node failure"}, "node_failure"),
        ("failed", {"reason": "preempted"}, "preempted"),
        ("failed", {"reason": "can't open its input or output file", "signal": 53}, "cannot_start"),
        ("failed", {}, "other"),
        ("removed", {"reason": "cancelled"}, "by_user"),
        ("held", {"reason": "launch_failed_requeued_held"}, "cannot_start"),
        ("blocked", {"reason": "DependencyNeverSatisfied"}, "dependency"),
        ("blocked", {"reason": "Dependency"}, None),
        ("completed", {"memory_bytes": 198 * MB}, None),
    ],
)
def test_a_slurm_job_has_this_problem(status, story, kind):
    problem = diagnosed(status, SLURM, requested_memory_bytes=100 * MB, **story).problem

    assert (problem and problem.kind) == kind


def test_memory_is_advised_for_each_node():
    job = diagnosed("failed", SLURM, reason="out of memory", requested_memory_bytes=800 * GB, requested_nodes=4)

    assert job.problem.summary == "over memory limit of 200 GB on each node"
    assert job.problem.advice == "Ask for 400 GB of memory on each node next time: --memory 400G"


def test_what_its_owner_cannot_mend_gets_no_command():
    assert diagnosed("held", SLURM, reason="JobHeldUser").problem.advice_command == "jobtrail release ap/48.7"
    assert diagnosed("held", SLURM, reason="JobHeldAdmin").problem.advice_command is None
    assert diagnosed("failed", SLURM, reason="deadline", requested_wall_seconds=60).problem.next_request is None


def test_a_scheduler_with_no_table_still_has_exits_and_reasons():
    assert diagnosed("failed", ProblemTable(), exit_code=2).problem.summary == "exit 2"
    assert diagnosed("held", ProblemTable(), reason="two\nlines").problem.summary == "two lines"


def test_the_manual_has_a_row_for_each_kind():
    manual = (Path(__file__).parents[3] / "docs" / "problems.md").read_text()

    assert re.findall(r"^\| `(\w+)` \|", manual.partition("## The problems")[2], re.M) == list(ProblemKind)
