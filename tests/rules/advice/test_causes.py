from datetime import UTC, datetime

import pytest

from monitor import Event, Job, JobStatus
from monitor.model.records import Request, Usage
from monitor.rules.advice.causes import MAX_PHRASE, advice, cause_of, describe, label

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MEMORY = (
    "Error from slot1_{n}@node{n}.example.org: Job has gone over cgroup memory limit of {limit} megabytes. "
    "Peak usage: 20{n} megabytes.  Consider resubmitting with a higher request_memory."
)
NO_INPUT = (
    "Transfer input files failure at access point ap while sending files to execution point slot1_5@ep. "
    "Details: reading from file /home/me/memory exceeded/in.dat: (errno 2) No such file or directory"
)


def event(reason=None, to=JobStatus.HELD, **fields):
    return Event(time=NOW, source="ap", job="48.7", to=to, reason=reason, **fields)


@pytest.mark.parametrize(
    ("reason", "phrase"),
    [
        (MEMORY.format(n=1, limit=2048), "over memory limit of 2 GB"),
        ("Job has gone over memory limit of 2000 megabytes. Peak usage: 1 megabytes.", "over memory limit of 2000 MB"),
        ("Docker job has gone over memory limit of 1536 Mb", "over memory limit of 1.5 GB"),
        ("Error from slot1@ep: memory usage exceeded request_memory", "over memory limit"),
        ("Job has encountered an out-of-memory event.", "over memory limit"),
        ("Worker node is out of memory", "Worker node is out of memory"),
        ("The job attribute PeriodicHold expression 'MemoryUsage > 100' evaluated to TRUE", "over memory limit"),
        (
            "The system macro SYSTEM_PERIODIC_HOLD expression 'MemoryUsage > 9 || Old' evaluated to TRUE",
            "SYSTEM_PERIODIC_HOLD: MemoryUsage > 9 || Old",
        ),
        ("Job has exceeded request_disk (1.00 GB). Consider increasing the value", "over disk limit of 1 GB"),
        ("Job has exceeded allocated disk (512.00 MB).", "over disk limit of 512 MB"),
        ("Failed to open 'out': Disk quota exceeded", "Failed to open 'out': Disk quota exceeded"),
        ("The job exceeded allowed execute duration of 00:04", "over time limit of 00:04"),
        (NO_INPUT, "missing input file in.dat"),
        (
            "Error from slot1@ep: STARTER at 10.0.0.1 failed to send file(s) to <10.0.0.2:9618>: error reading from "
            "file /x/out.dat: (errno 2) No such file or directory; SHADOW failed to receive file(s)",
            "missing output file out.dat",
        ),
        (
            NO_INPUT.replace("(errno 2) No such file or directory", "(errno 13) Permission denied"),
            "can't transfer input file /home/me/memory exceeded/in.dat: Permission denied",
        ),
        ("via condor_hold (by user alice)", "by alice"),
        ("waiting for more disk (by user alice)", "waiting for more disk (by user alice)"),
        ("went over its memory limit of 2 GB (by user admin)", "over memory limit of 2 GB"),
        ("Job exceeded GPU memory limit of 8000 MB", "Job exceeded GPU memory limit of 8000 MB"),
        ("CUDA out of memory", "CUDA out of memory"),
        ("shared memory size exceeded", "shared memory size exceeded"),
        ("no more disk space", "no more disk space"),
        ("Memory usage exceeded request (3000 MB > 2048 MB)", "over memory limit"),
        (
            "Failed to execute '/a/run' with arguments more memory: (errno=8: 'Exec format error')",
            "Failed to execute '/a/run': (errno=8: 'Exec format error')",
        ),
        ("two\nlines", "two lines"),
    ],
)
def test_a_reason_becomes_a_phrase(reason, phrase):
    assert describe(event(reason)) == phrase


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (MEMORY.format(n=1, limit=2048), MEMORY.format(n=2, limit=4096)),
        ("used 900 MB on node7", "used 1.2 GB on gpu.example.org"),
        ("scratch is full on host alpha.", "scratch is full on host beta."),
        ("Failed to execute '/a b/run': (errno=2: 'No such')", "Failed to execute '/c/go.sh': (errno=2: 'No such')"),
        ("can't read a.dat, try 1", "can't read /data/b, try 22"),
        ("Error from slot1@alpha: no licence", "Error from slot2@beta: no licence"),
    ],
)
def test_reasons_that_differ_in_a_host_path_or_number_are_one_cause(one, other):
    assert cause_of(event(one)) == cause_of(event(other))


def test_other_reasons_and_endings_are_other_causes():
    records = [event("no licence"), event("no space"), event(exit_code=1), event(exit_code=2), event(signal=9), event()]
    assert list(map(cause_of, records)) == ["no licence", "no space", "exit 1", "exit 2", "signal 9", ""]


def test_a_reason_beats_the_exit_code():
    assert cause_of(event("timeout", JobStatus.FAILED, exit_code=0)) == "timeout"


def test_a_label_keeps_a_limit_only_if_all_share_it():
    same = [event(MEMORY.format(n=n, limit=2048)) for n in range(3)]
    assert label(same) == "over memory limit of 2 GB"
    assert label([*same, event(MEMORY.format(n=1, limit=1024))]) == "over memory limit"


def test_a_huge_reason_is_cut():
    assert len(describe(event("a" * 1_000_000))) == MAX_PHRASE


def test_advice_names_the_request_to_raise():
    assert advice(event(MEMORY.format(n=1, limit=2048))) == "Ask for more memory: jobtrail release 48.7 --memory 4G"
    assert advice(event(NO_INPUT), "48") == "Put /home/me/memory exceeded/in.dat in place, then: jobtrail release 48"
    assert advice(event("out of memory", JobStatus.FAILED)) == "Submit it again with more memory."
    assert advice(event("via condor_hold (by user alice)", hold_code=1)) is None


def test_advice_covers_what_the_job_was_seen_to_use():
    job = Job(source="ap", job="1.0", submission="", status=JobStatus.HELD, since=NOW)
    job.reason = "disk usage exceeded allocated disk"
    job.request, job.usage = Request(disk_bytes=2**30), Usage(disk_bytes=8 * 2**30)
    assert advice(job) == "Ask for more disk: jobtrail release 1.0 --disk 10G"
