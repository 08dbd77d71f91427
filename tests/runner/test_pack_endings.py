"""An allocation can end at any moment, and be started again."""

import os
import random
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

from monitor.model.pack_journal import AllocationBegan, AllocationDone, HookEnded, TaskInterrupted, TaskStarted
from monitor.runner import pack_checkpoints
from monitor.runner.orphans import signal_all
from monitor.runner.processes import read_process
from monitor.schedulers.pack_files import CHECKPOINT_EXIT_CODE, UNFINISHED_EXIT_CODE
from tests.support.allocation import is_gone, pid_in, tree_of, until, wait_for_file

slow = pytest.mark.slow
# Waits in the first attempt, and succeeds in the next.
ONCE = "test -e pid$JOBTRAIL_INDEX || { echo $$ >pid$JOBTRAIL_INDEX; sleep 600 & wait; }"


@slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_task_that_dies_just_before_the_runner_is_cut_short_and_runs_again(allocation, number):
    allocation.list_lines(
        "echo ran >>log", ONCE.replace("sleep 600 & wait", "exec sleep 600"), "true", blockers={2: [1]}
    )
    runner, pid = allocation.start(), pid_in(allocation.work / "pid1")
    until(allocation.ends)
    os.kill(pid, number)
    until(lambda: not read_process(pid))
    runner.send_signal(number)
    assert runner.wait() == (UNFINISHED_EXIT_CODE if number == signal.SIGTERM else -number)
    assert allocation.ends().keys() == {0}
    assert allocation.run() == 0
    assert [end.succeeded for end in allocation.ends().values()] == [True] * 3
    assert (allocation.work / "log").read_text() == "ran\n"
    assert [each.attempt for each in allocation.lines(AllocationBegan)] == [1, 2]


@slow
def test_a_task_that_exits_with_0_when_all_are_signalled_is_cut_short_and_post_run_runs(allocation):
    post_run = f"echo $$ >post; {wait_for_file('go')}"
    allocation.list_lines(f"trap 'exit 0' TERM; {ONCE}", "touch no", concurrency=1, post_run=post_run)
    runner, pid = allocation.start(), pid_in(allocation.work / "pid0")
    runner.send_signal(signal.SIGSTOP)
    until(lambda: read_process(runner.pid).state == "T")
    signal_all(reversed(tree_of(runner.pid)), signal.SIGTERM)
    until(lambda: is_gone(pid))
    runner.send_signal(signal.SIGCONT)
    pid_in(allocation.work / "post")
    # Slurm signals twice.
    signal_all(tree_of(runner.pid), signal.SIGTERM)
    (allocation.work / "go").touch()
    assert runner.wait() == UNFINISHED_EXIT_CODE
    assert (allocation.ends(), allocation.rows(TaskInterrupted), allocation.rows(TaskStarted)) == ({}, [0], [0])
    assert [(each.exit_code, each.signal) for each in allocation.lines(HookEnded)] == [(0, 0)]
    assert allocation.lines(AllocationDone)[0].why == "signal"


@slow
def test_a_post_run_that_fails_says_so_and_fails_no_task(allocation, capfd):
    allocation.list_lines("true", post_run="exit 5")
    assert allocation.run() == 0 and allocation.ends()[0].succeeded
    assert capfd.readouterr().err == "jobtrail: --post-run exited with code 5.\n"


@slow
def test_a_task_that_is_killed_alone_fails(allocation):
    allocation.list_lines("kill -TERM $$", "kill -KILL $PPID; sleep 600", "true")
    assert allocation.run() == 0
    ends = allocation.ends()
    assert (ends[0].signal, ends[1].cause, ends[2].succeeded) == (signal.SIGTERM, "lost", True)


@slow
@pytest.mark.parametrize("pre_run", [None, "sleep 600"])
def test_at_the_deadline_no_task_fails_and_post_run_runs(allocation, pre_run):
    allocation.list_lines("trap '' TERM; sleep 600", pre_run=pre_run, post_run="touch after")
    assert allocation.run(seconds_left=2) == UNFINISHED_EXIT_CODE
    assert not allocation.ends() and allocation.rows(TaskInterrupted) == allocation.rows(TaskStarted)
    assert allocation.lines(AllocationDone)[0].why == "deadline" and (allocation.work / "after").exists()


@slow
def test_the_time_of_a_suspension_is_not_a_tasks(allocation):
    allocation.list_lines(f"echo $$ >pid; {wait_for_file('go')}")
    runner, _ = allocation.start(), pid_in(allocation.work / "pid")
    processes = tree_of(runner.pid)
    signal_all(processes, signal.SIGSTOP)
    subprocess.run(["sleep", "2"])
    (allocation.work / "go").touch()
    signal_all(processes, signal.SIGCONT)
    assert runner.wait() == 0
    end, [start] = allocation.ends()[0], allocation.lines(TaskStarted)
    assert end.wall_seconds < end.time - start.time - 1


@slow
def test_a_runner_that_is_killed_again_and_again_never_repeats_a_task_whose_end_was_read(allocation):
    allocation.list_lines(*["echo $JOBTRAIL_INDEX | tee -a log; sleep 0.02"] * 150)
    log, runs_when_read, choice = allocation.work / "log", {}, random.Random(1)
    for _ in range(4):
        enough = min(len(runs_when_read) + choice.randint(1, 20), 150)
        runner = allocation.start()
        until(lambda enough=enough: len(allocation.ends()) >= enough)
        runner.kill()
        runner.wait()
        runs = Counter(map(int, log.read_text().split()))
        runs_when_read = {row: runs[row] for row in allocation.ends()} | runs_when_read
    assert allocation.run() == 0
    runs = Counter(map(int, log.read_text().split()))
    assert {row: runs[row] for row in runs_when_read} == runs_when_read
    assert sum(end.succeeded for end in allocation.ends().values()) == 150
    assert all(allocation.output(row) == b"%d\n" % row for row in range(0, 150, 5))


@slow
@pytest.mark.parametrize("kept_bytes", [0, -100])
def test_the_ends_that_a_crash_took_from_the_journal_are_put_back(allocation, kept_bytes):
    allocation.list_lines(*["echo ran >>log"] * 3)
    assert allocation.run() == 0
    journal, ends = Path(allocation.files.journal), allocation.ends()
    journal.write_bytes(journal.read_bytes()[:kept_bytes])
    assert len(allocation.ends()) < 3
    assert allocation.run() == 0
    assert allocation.ends() == ends and isinstance(allocation.lines()[0], AllocationBegan)
    assert (allocation.work / "log").read_text() == "ran\n" * 3


@slow
def test_ends_are_synced_in_groups_after_their_output_and_before_the_journal_shows_them(allocation):
    allocation.list_lines(*["echo printed"] * 60)
    trace = allocation.work / "trace"
    # Only the runner's own process is traced.
    assert allocation.run(under=f"strace -o {trace} -y -s 1000000 -e trace=write,fsync") == 0
    calls = re.findall(r"^(\w+)\(\d+<.*?/a0\.(\w+)>(.*)", trace.read_text(), re.MULTILINE)
    steps = [(call, file) for call, file, data in calls if call == "fsync" or "ended" in data]
    batches = [place for place, step in enumerate(steps) if step == ("write", "journal")]
    before = [("fsync", "output"), ("write", "index"), ("fsync", "index")]
    assert batches and all(steps[place - 3 : place] == before for place in batches[:1])
    assert all(steps[place - 2 : place] == before[1:] for place in batches)
    seconds = allocation.lines()[-1].time - allocation.lines()[0].time
    assert len(batches) <= 2 + 4 * seconds


@slow
def test_a_second_runner_waits_for_the_first(allocation):
    allocation.list_lines(f"echo ran >>log; {wait_for_file('go')}")
    first = allocation.start()
    until((allocation.work / "log").exists)
    second = allocation.start(stderr=subprocess.PIPE)
    with second.stderr:
        assert b"waiting for an earlier run" in second.stderr.readline()
    (allocation.work / "go").touch()
    assert (first.wait(), second.wait(), (allocation.work / "log").read_text()) == (0, 0, "ran\n")


@slow
def test_a_runner_gives_way_to_one_that_its_lock_did_not_keep_out(allocation):
    allocation.list_lines(ONCE)
    runner, pid = allocation.start(), pid_in(allocation.work / "pid0")
    with open(allocation.files.index_file, "a") as index:
        index.write('{"journal":1,"event":"began","attempt":2}\n')
    assert runner.wait() == 1 and is_gone(pid) and not allocation.ends()


@slow
def test_a_list_that_was_cut_short_runs_nothing(allocation):
    allocation.list_lines("true", "true")
    tasks = Path(allocation.files.tasks)
    tasks.write_bytes(b"".join(tasks.read_bytes().splitlines(keepends=True)[:-1]))
    runner = allocation.start(stderr=subprocess.PIPE)
    assert b"a0.tasks has been cut short" in runner.communicate()[1]
    assert (runner.returncode, allocation.lines()) == (1, [])


@slow
def test_checkpoints_kill_no_task_and_repeat_no_hook(allocation):
    lines = ["echo task >>log; sleep 1.1"] * 3
    allocation.list_lines(*lines, concurrency=1, pre_run="echo pre >>log", post_run="echo post >>log")
    codes = list(iter(lambda: allocation.run(checkpoint_seconds=1), 0))
    assert len(codes) >= 2 and set(codes) == {CHECKPOINT_EXIT_CODE}
    assert (allocation.work / "log").read_text() == "pre\ntask\ntask\ntask\npost\n"
    assert len(allocation.ends()) == 3


@pytest.mark.slow
def test_a_long_task_puts_a_checkpoint_off_rather_than_idle_the_cores():
    with mock.patch.object(pack_checkpoints, "time") as clock:
        clock.monotonic.return_value = 0
        checkpoints, held_back = pack_checkpoints.Checkpoints(600, concurrency=32), []
        for second in range(36000):
            clock.monotonic.return_value = second
            if checkpoints.holds_back(running=1):
                held_back.append(second)
    assert held_back[0] == 600 and held_back[-1] > 18000
    assert len(held_back) * 31 <= 0.1 * 32 * 36000
