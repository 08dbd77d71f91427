"""What the tasks of an allocation print, and how it is read."""

import hashlib
import os
import random
import subprocess

import pytest

from monitor.model.pack_journal import AllocationDone, TaskStarted
from monitor.runner.memory import peak_bytes
from monitor.schedulers.pack_files import parse_line
from tests.support.allocation import VALUE, Allocation, is_gone, pid_in, tree_of, until, wait_for_file

slow = pytest.mark.slow


@pytest.mark.slow
def test_output_is_kept_byte_for_byte_in_a_few_files_and_any_range_can_be_read(allocation):
    data = [random.Random(row).randbytes(2_500_000) for row in range(2)]
    for row in range(2):
        (allocation.work / f"data{row}").write_bytes(data[row])
    allocation.list_lines("cat data0; cat data1 >&2", "cat data1", "true")
    assert allocation.run() == 0
    assert [allocation.output(0), allocation.output(0, "stderr"), allocation.output(1)] == [*data, data[1]]
    assert allocation.output(1, "stderr") == allocation.output(2) == b""
    assert allocation.output(0, "stdout", 1_000_000, 1_200_000) == data[0][1_000_000:2_200_000]
    assert allocation.output(0, "stdout", 2**33) == b""
    assert allocation.ends()[0].stderr_bytes == 2_500_000
    assert allocation.ask_runner("p3.0", "stderr").stdout == data[1]
    assert sorted(os.listdir(allocation.pack)) == ["a0.index", "a0.journal", "a0.output", "a0.tasks", "runner.pyz"]


@slow
def test_output_survives_a_reopened_stdout_and_children_that_are_left_behind(allocation):
    reopening = "echo one; echo two >/dev/stdout; echo three >/dev/stderr; : >/dev/stdout; echo four"
    allocation.list_lines(reopening, "setsid sleep 600 & echo $! >pid; echo first", "echo next", concurrency=1)
    assert allocation.run() == 0
    assert [allocation.output(row) for row in range(3)] == [b"one\ntwo\nfour\n", b"first\n", b"next\n"]
    assert allocation.ends()[1].succeeded and is_gone(pid_in(allocation.work / "pid"))


@slow
def test_what_a_child_prints_just_after_the_task_has_exited_is_kept(allocation):
    allocation.list_lines("(while kill -0 $$ 2>/dev/null; do :; done; echo late) &")
    assert allocation.run() == 0
    assert allocation.output(0) == b"late\n"


@slow
def test_output_can_be_read_while_the_task_runs_and_begins_anew_when_it_runs_again(allocation):
    allocation.list_lines("test -e again || { echo old; echo old >&2; sleep 600; }; echo new")
    assert allocation.output(0) == b""
    runner = allocation.start()
    until(lambda: allocation.output(0) == allocation.output(0, "stderr") == b"old\n")
    runner.kill()
    runner.wait()
    (allocation.work / "again").touch()
    assert allocation.run() == 0
    assert (allocation.output(0), allocation.output(0, "stderr")) == (b"new\n", b"")
    assert (allocation.ask_runner("0").stdout, allocation.ask_runner("0", "stderr").stdout) == (b"new\n", b"")


@slow
def test_a_task_that_prints_much_costs_the_runner_no_memory(allocation):
    allocation.list_lines(f"head -c 200000000 /dev/zero; echo $$ >pid; {wait_for_file('go')}")
    runner, _ = allocation.start(), pid_in(allocation.work / "pid")
    assert max(map(peak_bytes, tree_of(runner.pid))) < 50_000_000
    (allocation.work / "go").touch()
    assert runner.wait() == 0
    assert hashlib.md5(allocation.output(0)).digest() == hashlib.md5(bytes(200_000_000)).digest()


@slow
def test_a_task_whose_output_could_not_be_written_has_failed_and_no_more_are_started(allocation):
    allocation.list_lines("echo fits", "head -c 200000 /dev/zero; true", "echo later", concurrency=1)
    assert allocation.run(under="prlimit --fsize=100000") == 1
    assert allocation.rows(TaskStarted) == [0, 1] and allocation.lines(AllocationDone)[0].why == "error"
    fits, lost = allocation.ends()[0], allocation.ends()[1]
    assert fits.succeeded and (lost.cause, lost.error) == ("output lost", "File too large")


@slow
def test_a_runner_that_cannot_record_ends_stops_its_tasks_and_the_next_goes_on(allocation):
    allocation.list_lines(*["true"] * 60, post_run="touch after")
    runner = allocation.start(under="prlimit --fsize=1500", stderr=subprocess.PIPE)
    assert b"File too large" in runner.communicate()[1] and runner.returncode == 1
    assert len(allocation.ends()) < 60 and (allocation.work / "after").exists()
    assert allocation.run() == 0
    assert len(allocation.ends()) == 60 and allocation.lines(AllocationDone)[-1].why == "finished"


@slow
def test_a_task_can_have_files_of_its_own(allocation):
    line = "echo out; echo err >&2; echo more >/dev/stdout"
    allocation.list_lines(line, stdout="logs/é.out")
    assert allocation.run() == 0
    assert (allocation.work / "logs/é.out").read_text() == "out\nmore\n" and allocation.output(0, "stderr") == b"err\n"
    assert allocation.lines(TaskStarted)[0].stdout == "logs/é.out"
    assert allocation.ask_runner("0").stdout == b"out\nmore\n"


@slow
def test_both_streams_can_share_a_file_and_one_that_cannot_be_written_fails_its_task(allocation):
    (allocation.work / "echo full").symlink_to("/dev/full")
    (allocation.work / "true").mkdir()
    allocation.list_lines("echo a; echo b >&2; echo c", "echo full", "true", stdout=VALUE, stderr=VALUE)
    assert allocation.run() == 0
    assert (allocation.work / "echo a; echo b >&2; echo c").read_text() == "a\nb\nc\n"
    assert [allocation.ends()[row].error for row in range(3)] == [
        None,
        "No space left on device",
        "true: Is a directory",
    ]


@slow
def test_the_runner_lists_the_tasks_of_all_allocations_and_refuses_what_it_cannot_give(allocation, node_python):
    allocation.list_lines("echo zero", "exit 3", "true", "true", blockers={2: [1], 3: [(9, 5)]})
    allocation.run()
    with Allocation(allocation.work, node_python, 1) as later:
        later.list_lines("true", first_row=3)
    assert allocation.ask_runner().stdout.decode().splitlines()[1:] == [
        "0\t0\tcompleted",
        "1\t0\tfailed: exit code 3",
        "2\t0\tremoved: it depends on p3.1, which failed",
        "3\t1\tnot started",
    ]
    assert (allocation.ask_runner("3").returncode, allocation.ask_runner("three").returncode) == (1, 2)
    os.truncate(allocation.files.output, 2)
    finished = allocation.ask_runner("0")
    assert finished.returncode == 1 and b"has been cut short" in finished.stderr
    assert allocation.output(0) is None


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b'{"event":"ended","time":1,"row":3',
        b'{"event":"ended","time":1e300,"row":3}',
        b'{"event":"ended","time":1,"row":3,"cpu_seconds":1e300}',
        b'{"event":"later","time":1}',
        b'{"event":"sample","time":1}',
        b'{"event":"removed","time":1,"row":3,"reason":"\xff"}',
        b'{"event":"done","x":' + b"[" * 100_000,
    ],
    ids=lambda line: repr(line[:40]),
)
def test_a_damaged_or_unknown_line_says_nothing(line):
    assert parse_line(line) is None
