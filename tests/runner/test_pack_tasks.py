"""How an allocation runs its tasks: their ends, order, variables and limits."""

import os
import signal
import subprocess
import sys

import pytest

from monitor.model.pack_journal import AllocationBegan, AllocationDone, HookEnded, TaskSample, TaskStarted
from monitor.model.row_jobs import RowJob
from monitor.runner.pack_commands import TaskCommands
from monitor.schedulers.pack_files import UNFINISHED_EXIT_CODE, ListedTask, run_lines
from tests.support.allocation import VALUE, Allocation, is_gone, pid_in, until, wait_for_file

slow = pytest.mark.slow
HOG = f"{sys.executable} -c 'import time; held = b\"x\" * 400_000_000; time.sleep(600)'"


def test_each_kind_of_end_is_recorded_and_the_allocation_succeeds_all_the_same(allocation):
    for name, mode in ("bare", 0o755), ("locked", 0o644):
        (allocation.work / name).write_text("exit 7\n")
        (allocation.work / name).chmod(mode)
    (allocation.work / "abort").write_text("#!/bin/sh\nkill -ALRM $$\n")
    (allocation.work / "abort").chmod(0o755)
    programs = ["true", "false", "./bare", "./abort", "./locked", "nö-such"]
    allocation.list_tasks(RowJob([VALUE], {}, None, None), [ListedTask(10 + n, [p]) for n, p in enumerate(programs)])
    assert allocation.run() == 0
    assert {row: (end.exit_code, end.signal, end.cause, end.error) for row, end in allocation.ends().items()} == {
        10: (0, 0, None, None),
        11: (1, 0, None, None),
        12: (7, 0, None, None),
        13: (0, signal.SIGALRM, None, None),
        14: (0, 0, "unstarted", "./locked: Permission denied"),
        15: (0, 0, "unstarted", "nö-such: No such file or directory"),
    }
    first, *_, last = allocation.lines()
    assert (type(first), first.host, first.attempt, last.why) == (AllocationBegan, os.uname().nodename, 1, "finished")


def test_a_task_gets_its_values_as_text_and_nothing_of_the_runners(allocation):
    value = "é {0} $(x) 'y'\n\\"
    script = 'printf "%s|" "$1" "$OWN" "$ALL" "$JOBTRAIL_INDEX" "$KEPT" "$LC_CTYPE"; cat; ls /proc/$$/fd'
    script += "; grep SigIgn /proc/$$/status; kill -USR1 0"
    job = RowJob(["sh", "-c", script, "sh", "{\0" + "2\0}"], {"OWN": "\0" + "2\0", "ALL": "{}"}, None, None)
    allocation.list_tasks(job, [ListedTask(4, ["unused", "unused", value])])
    allocation.env |= {"KEPT": "yes", "JOBTRAIL_INDEX": "0"}
    assert allocation.run(stdin=subprocess.PIPE) == 0
    allocation.processes[0].stdin.close()
    printed, ignored = allocation.output(4).decode().split("SigIgn:")
    assert printed == f"{{{value}}}|{value}|{{}}|4|yes||0\n1\n2\n"
    assert not int(ignored, 16) & sum(1 << (each - 1) for each in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM))


@slow
def test_as_many_run_at_once_as_were_asked_for_and_no_more(allocation):
    line = f"touch began$JOBTRAIL_INDEX; {wait_for_file('began2')}"
    allocation.list_lines(*[line] * 12, concurrency=3)
    assert allocation.run() == 0
    running = most = 0
    for each in allocation.lines()[1:-1]:
        running += 1 if isinstance(each, TaskStarted) else -1
        most = max(most, running)
    assert (most, running, len(allocation.ends())) == (3, 0, 12)


@slow
def test_more_run_at_once_than_the_soft_limit_on_open_files_allows_and_each_has_that_limit(allocation):
    allocation.list_lines(*["ulimit -n"] * 16, concurrency=16)
    assert allocation.run(under="prlimit --nofile=24:") == 0
    assert [allocation.output(row) for row in range(16)] == [b"24\n"] * 16


def commands(inherited, env=None, **settings):
    common = {"job": [["fit"], env or {}, None, None], "cpus": 8, "gpus": 0, "task_cpus": 0}
    return TaskCommands(common | settings, [], inherited)


@pytest.mark.parametrize(
    "at_once, shares", [(1, ["a,b,c,d"]), (2, ["a,c", "b,d"]), (3, ["a,d", "b", "c"]), (6, [*"abcdab"])]
)
def test_the_tasks_that_run_at_once_share_out_the_gpus(at_once, shares):
    tasks = commands({b"CUDA_VISIBLE_DEVICES": b"a,b,c,d"}, gpus=4, concurrency=at_once)
    assert [tasks.command(0, [], place)["env"]["CUDA_VISIBLE_DEVICES"] for place in range(at_once)] == shares


def test_a_program_that_the_scheduler_has_moved_is_run_from_there():
    tasks = commands({}, concurrency=1)
    tasks.programs = {"fit": "./fit"}
    assert tasks.command(0, [], 0)["words"] == ["./fit"]


def test_thread_counts_are_lowered_to_a_tasks_share_unless_the_user_gave_them():
    inherited = {b"MKL_NUM_THREADS": b"8", b"GOMAXPROCS": b"1", b"JULIA_NUM_THREADS": b"8"}
    assert commands(inherited, {"JULIA_NUM_THREADS": "5"}, concurrency=4).task_env == {
        b"MKL_NUM_THREADS": b"2",
        b"GOMAXPROCS": b"1",
        b"JULIA_NUM_THREADS": b"5",
        b"OMP_NUM_THREADS": b"2",
    }
    assert commands(inherited, concurrency=1).task_env == inherited


def test_a_task_waits_for_its_blockers_and_a_failure_removes_all_that_depend_on_it(allocation):
    lines = "test -e one && test -e two", "touch one", "touch two", "false", "touch no", "touch no"
    allocation.list_lines(*lines, blockers={0: [1, 2], 4: [1, 3], 5: [4]})
    assert allocation.run() == 0
    ends, order = allocation.ends(), [(type(each), each.row) for each in allocation.lines()[1:-1]]
    assert ends[0].succeeded and not (allocation.work / "no").exists()
    assert order.index((TaskStarted, 0)) > max(order.index((type(ends[row]), row)) for row in (1, 2))
    assert (ends[4].blocker, ends[4].reason) == (3, "it depends on p3.3, which failed")
    assert (ends[5].blocker, ends[5].reason) == (4, "it depends on p3.4, which was removed")


@slow
def test_a_long_chain_is_removed_when_its_first_task_fails(allocation):
    allocation.list_lines("false", *["true"] * 5000, blockers={row: [row - 1] for row in range(1, 5001)})
    assert allocation.run() == 0
    assert (allocation.rows(TaskStarted), len(allocation.ends())) == ([0], 5001)


@slow
def test_blockers_elsewhere_are_read_from_their_journal_and_one_with_no_end_is_left_waiting(allocation, node_python):
    allocation.list_lines("true", "false")
    assert allocation.run() == 0
    with Allocation(allocation.work, node_python, 1) as later:
        blockers = {10: [(0, 0)], 11: [(1, 0)], 12: [(0, 0), (7, 2)], 13: [12]}
        later.list_lines(*["true"] * 4, first_row=10, blockers=blockers)
        assert later.run() == UNFINISHED_EXIT_CODE
        assert later.ends().keys() == {10, 11} and later.ends()[10].succeeded and later.ends()[11].blocker == 1
        assert later.rows(TaskStarted) == [10] and later.lines(AllocationDone)[0].why == "blocked"


@slow
def test_a_task_that_is_out_of_time_fails_alone_with_all_its_processes(allocation):
    stubborn = "trap '' TERM; (setsid sleep 600 & echo $! >orphan); sleep 600"
    allocation.list_lines(stubborn, "sleep 600", task_wall_seconds=3)
    assert allocation.run() == 0
    assert [end.cause for end in allocation.ends().values()] == ["timeout", "timeout"]
    assert is_gone(pid_in(allocation.work / "orphan"))


@slow
@pytest.mark.parametrize("limit", ["task_memory_bytes", "memory_bytes"])
def test_a_greedy_task_fails_alone_even_if_an_orphan_holds_the_memory(allocation, limit):
    allocation.list_lines(f"(setsid {HOG} &); sleep 600", wait_for_file("go"), **{limit: 200_000_000})
    runner = allocation.start()
    assert until(allocation.ends)[0].cause == "out of memory"
    (allocation.work / "go").touch()
    assert runner.wait() == 0 and allocation.ends()[1].succeeded


@slow
def test_removed_tasks_are_stopped_or_skipped_with_their_dependants(allocation):
    allocation.remove([4, 900], "early")
    lines = "echo $$ >pid; exec sleep 600", "touch no", "touch no", "true", "touch no"
    allocation.list_lines(*lines, concurrency=1, blockers={2: [0]})
    runner, pid = allocation.start(), pid_in(allocation.work / "pid")
    with open(allocation.pack / "removals", "ab") as file:
        file.write(b'{"rows":[[3,3]],"rea')
    allocation.remove([0, 1], "not needed")
    assert runner.wait() == 0 and is_gone(pid) and not (allocation.work / "no").exists()
    assert {row: getattr(end, "reason", None) for row, end in allocation.ends().items()} == {
        0: "not needed",
        1: "not needed",
        2: "it depends on p3.0, which was removed",
        3: None,
        4: "early",
    }


@slow
def test_samples_name_their_task(allocation):
    allocation.list_lines(wait_for_file("go"), first_row=7, sample_seconds=1)
    allocation.start()
    line = until(lambda: allocation.lines(TaskSample))[0]
    assert line.row == 7 and line.sample.memory_bytes > 0


@slow
def test_the_hooks_run_once_around_the_tasks_and_what_the_first_starts_stays(allocation):
    pre_run = f'echo "pre $ALL" >>log; ({wait_for_file("stop")}; echo served >>log) &'
    post_run = "touch stop; until grep -q served log; do sleep 0.05; done; exit 4"
    allocation.list_lines(*["echo task >>log; false"] * 2, env={"ALL": "é"}, pre_run=pre_run, post_run=post_run)
    assert allocation.run() == 0
    assert (allocation.work / "log").read_text() == "pre é\ntask\ntask\nserved\n"
    assert [(each.hook, each.exit_code) for each in allocation.lines(HookEnded)] == [("pre-run", 0), ("post-run", 4)]


@slow
def test_no_task_runs_if_pre_run_fails_and_each_says_why(allocation):
    allocation.list_lines("true", "true", blockers={1: [0]}, pre_run="exit 3", post_run="touch after")
    assert allocation.run() == 0
    ends = [(end.cause, end.error) for end in allocation.ends().values()]
    assert ends == [("pre-run failed", "--pre-run exited with code 3")] * 2
    assert not allocation.lines(TaskStarted) and (allocation.work / "after").exists()


APPTAINER = """#!/bin/sh
if [ "$1" = pull ]; then echo "$3" >>pulls; echo "pulled" >"$2"; exit $PULL_CODE; fi
while [ "$1" != -- ]; do shift; done
echo "$2" >image; cat "$2"; echo "$APPTAINERENV_JOBTRAIL_INDEX"; shift 2; exec "$@"
"""


@pytest.fixture
def with_apptainer(allocation):
    """A stand-in, since a test may reach no registry."""
    (allocation.work / "apptainer").write_text(APPTAINER)
    (allocation.work / "apptainer").chmod(0o755)
    allocation.env["PATH"] = f"{allocation.work}:{allocation.env['PATH']}"
    return allocation


@slow
def test_an_image_from_a_registry_is_pulled_once_and_then_deleted(with_apptainer, folder):
    with_apptainer.list_lines("echo a", "echo b", image="docker://fit:2", concurrency=1)
    assert with_apptainer.run() == 0
    assert [with_apptainer.output(row) for row in (0, 1)] == [b"pulled\n0\na\n", b"pulled\n1\nb\n"]
    assert (folder / "pulls").read_text() == "docker://fit:2\n"
    assert not os.path.exists((folder / "image").read_text().strip())


@slow
@pytest.mark.parametrize(
    "image, error",
    [("docker://x", "the pull of the image docker://x exited with code 9"), ("x.sif", "the node has no image x.sif")],
)
def test_each_task_says_why_its_image_cannot_be_had(with_apptainer, image, error):
    with_apptainer.list_lines("true", "true", image=image, env={"PULL_CODE": "9"})
    assert with_apptainer.run() == 0
    assert [(end.cause, end.error) for end in with_apptainer.ends().values()] == [("unstarted", error)] * 2


def test_the_job_scripts_lines_pass_over_a_python_that_does_not_work(folder):
    (folder / "python3").write_text("#!/bin/sh\nexit 1\n")
    (folder / "python3").chmod(0o755)
    (folder / "python").symlink_to(sys.executable)
    with Allocation(folder, None) as allocation:
        allocation.list_lines("echo hello")
        script = run_lines('"$1"', '"$2"', "0", seconds_left='"$UNSET"')
        command = ["/bin/sh", "-c", script, "sh", allocation.runner, allocation.pack]
        subprocess.run(command, env={"PATH": str(folder)}, cwd=folder, check=True)
        assert allocation.output(0) == b"hello\n"
