"""What HTCondor's codes and wordings mean. The sites' wordings are as their users have reported them."""

import pytest

from monitor.rules.advice.phrases import MAX_PHRASE
from tests.support.problems import GB, MB, NO_INPUT, OVER_MEMORY, diagnosed, held_for

POLICY = "The job attribute PeriodicHold expression '{}' evaluated to TRUE".format
ABSENT = "(errno 2) No such file or directory"
MISSING_OUTPUT = "Transfer output files failure at execution point e while sending files to access point a. Details: "


@pytest.mark.parametrize(
    ("reason", "code", "subcode", "kind", "summary"),
    [
        (OVER_MEMORY.format(limit=2048, used=2100), 34, 102, "out_of_memory", "over memory limit of 2 GB"),
        ("Docker job has gone over memory limit of 1536 Mb", 34, 0, "out_of_memory", "over memory limit of 1.5 GB"),
        ("Job has encountered an out-of-memory event.", 34, 0, "out_of_memory", "over memory limit"),
        ("", 34, 0, "out_of_memory", "over memory limit"),
        ("Job has exceeded allocated disk (512.00 MB).", 34, 0, "out_of_disk", "over disk limit of 512 MB"),
        ("Job has exceeded request_disk (1.00 GB). Consider more", 34, 104, "out_of_disk", "over disk limit of 1 GB"),
        ("see the wiki", 21, 102, "out_of_memory", "over memory limit"),
        ("memory is fine, see the wiki", 26, 104, "out_of_disk", "over disk limit"),
        ("Error from slot1@ep: disk usage exceeded request_disk", 21, 103, "out_of_disk", "over disk limit"),
        ("Memory usage exceeded request (3000 MB > 2048 MB)", 26, 0, "out_of_memory", "over memory limit"),
        ("Memory usage too high (> 3 x requested-memory)", 26, 3, "out_of_memory", "over memory limit"),
        ("Used too much disk space", 26, 0, "out_of_disk", "over disk limit"),
        (" SYSTEM_PERIODIC_HOLD  Memory/limit 2100/2.048E+03", 26, 1, "out_of_memory", "over memory limit of 2 GB"),
        ("SYSTEM_PERIODIC_HOLD Run Time/limit 10853/1.0800E+04", 26, 8, "out_of_time", "over time limit of 3 h"),
        ("Error from slot1@e: Job failed to complete in 72 hrs", 21, 0, "out_of_time", "over time limit of 72 h"),
        ("Job runtime longer than reserved", 26, 1, "out_of_time", "over time limit"),
        ("Job held by SYSTEM_PERIODIC_HOLD due to wall time exceeded.", 26, 0, "out_of_time", "over time limit"),
        ("Maximum wallclock time exceeded", 26, 0, "out_of_time", "over time limit"),
        ("The job exceeded allowed execute duration of 00:04", 47, 0, "out_of_time", "over time limit of 4 s"),
        ("The job exceeded allowed job duration of 1+02:00:00", 46, 0, "out_of_time", "over time limit of 26 h"),
        (POLICY("MemoryUsage > RequestMemory"), 3, 0, "out_of_memory", "over memory limit"),
        (POLICY("time() - JobCurrentStartDate > 60"), 3, 0, "out_of_time", "over time limit"),
        (NO_INPUT.format(path="/memory exceeded/in.dat"), 13, 2, "missing_input", "missing input file in.dat"),
        (f"{MISSING_OUTPUT}reading from file /x/o.dat: {ABSENT}", 12, 2, "missing_output", "missing output file o.dat"),
        (
            f"Error from slot1@e: STARTER at 1.2.3.4 failed to send file(s) to <a>: error reading from /x/o: {ABSENT}; "
            "SHADOW failed to receive file(s) from <e>",
            *(13, 2, "missing_output", "missing output file o"),
        ),
        (
            f"Error from slot1@e: SHADOW at 10.0.0.1 failed to send file(s) to <e>: error reading from /x/i: {ABSENT}; "
            "STARTER failed to receive file(s) from <a>",
            *(13, 2, "missing_input", "missing input file i"),
        ),
        ("the plugin got 404", 13, 1, "missing_input", "the plugin got 404"),
        # This subcode is an errno.
        ("Connection reset by peer", 12, 104, "missing_output", "Connection reset by peer"),
        (
            f"{MISSING_OUTPUT}writing to file /home/o: (errno 122) Disk quota exceeded",
            *(12, 122, "other", "can't transfer output file /home/o: Disk quota exceeded"),
        ),
        (
            "Failed to execute '/a/run' with arguments more memory: (errno=8: 'Exec format error')",
            *(6, 8, "cannot_start", "Failed to execute '/a/run': (errno=8: 'Exec format error')"),
        ),
        ("Error from slot1@e: Worker node is out of memory", 0, 0, "node_failure", "Worker node is out of memory"),
        ("PostCmd failed", 44, 1, "script_failed", "PostCmd failed"),
        ("via condor_hold (by user alice)", 1, 0, "by_user", "by alice"),
        ("over memory limit of 2 GB (by user al)", 1, 102, "by_user", "over memory limit of 2 GB (by user al)"),
        ("submitted on hold at user's request", 15, 0, "by_user", "submitted on hold at user's request"),
    ],
)
def test_a_hold_has_this_problem(reason, code, subcode, kind, summary):
    problem = held_for(reason, code, subcode).problem

    assert (problem.kind, problem.summary) == (kind, summary)


@pytest.mark.parametrize(
    "reason",
    [
        "Job exceeded GPU memory limit of 8000 MB",
        "CUDA out of memory",
        "shared memory size exceeded",
        "no more disk space",
        "Disk quota exceeded",
        "exceeding max run count",
        "no more than /data/memory/x may be read",
        "exceeded its memory or its run time",
        POLICY("MemoryUsage > 9 || NumJobStarts > 3"),
        POLICY("JobStatus == 1 && RequestMemory > 64000"),
        POLICY("NumJobStarts > 3 && MemoryUsage < 10"),
    ],
)
def test_a_wording_that_does_not_say_gives_no_guess(reason):
    problem = held_for(reason, 26, requested_memory_bytes=GB, memory_bytes=MB).problem

    assert (problem.kind, problem.advice, problem.advice_command) == ("other", None, None)


def test_a_hold_while_input_is_spooled_is_no_problem():
    assert held_for("Spooling input data files", 16).problem is None


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("via condor_rm (by user alice)", "by_user"),
        ("Job removed by SYSTEM_PERIODIC_REMOVE due to wall time exceeded allowed max.", "out_of_time"),
        ("removed because <OtherJobRemoveRequirements = DAGManJobId =?= 5> fired when job (5.0) was removed", "other"),
        (None, "other"),
    ],
)
def test_a_removal_has_this_problem(reason, kind):
    assert diagnosed("removed", reason=reason).problem.kind == kind


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("used 900 MB on node7", "used 1.2 GB on gpu.example.org"),
        ("scratch is full on host alpha.", "scratch is full on host beta."),
        ("Failed to execute '/a b/run': (errno=2: 'No such')", "Failed to execute '/c/go.sh': (errno=2: 'No such')"),
        ("can't read a.dat, try 1", "can't read /data/b, try 22"),
        ("Error from slot1@alpha: no licence", "Error from slot2@beta: no licence"),
    ],
)
def test_reasons_that_differ_in_a_host_path_or_number_have_one_heading(one, other):
    assert held_for(one, 26).problem.heading == held_for(other, 26).problem.heading != ""


@pytest.mark.parametrize("piece", ["a", "reading from ", "limit 1", "1.", "\n with arguments "])
@pytest.mark.parametrize("code", [13, 26])
def test_a_huge_reason_is_cut(piece, code):
    assert len(held_for(piece * 100_000, code).problem.summary) == MAX_PHRASE
