"""A sampled job behaves as it does unsampled, whatever becomes of the sampling."""

import os
import signal

import pytest

from monitor.schedulers import sampling
from tests.support.daemon import eventually
from tests.support.runner import journal_lines

BYTES = bytes(range(256)) * 1000
# Prints what a process inherits.
INHERITED = """
cat; env; pwd; umask; ulimit -a; ls /proc/$$/fd; grep -E '^Sig(Ign|Blk)' /proc/self/status
echo "$PPID" "$@"; printf 'no newline' >&2; exit 3
"""


def outcome(job, *command, **options):
    process = job.start(*command, **options)
    return *process.communicate(BYTES), process.returncode


def assert_runs(job, **options):
    assert outcome(job, "/bin/sh", "-c", "/bin/cat; exit 3", **options) == (BYTES, b"", 3)


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_input_output_environment_and_exit_code_are_the_same(job, shell):
    job.env |= {"python": "mine", "limit": "1", "reason": "a\nb", "PYTHONHOME": "/absent", "PYTHONPATH": "."}
    (job.folder / "json.py").write_text("raise SystemExit(1)")
    command = "sh", "-c", INHERITED, "-", "two words", "$HOME"
    sampled = outcome(job, *command, shell=shell)
    assert sampled == outcome(job, *command, shell=shell, every=None)
    assert sampled[0].startswith(BYTES)
    assert sampled[1:] == (b"no newline", 3)
    assert journal_lines(job.journal)[0]["every"] == 0.2
    assert not job.events("unsampled")


def test_a_job_that_a_signal_kills_ends_by_that_signal(job):
    assert outcome(job, "sh", "-c", "kill -TERM $$") == (b"", b"", -signal.SIGTERM)


def test_the_job_has_no_child_that_it_did_not_start(job):
    assert b"ChildProcessError" in outcome(job, "python3", "-Sc", "import os; os.waitpid(-1, os.WNOHANG)")[1]


async def test_a_signal_to_all_of_the_jobs_processes_reaches_it_and_sampling_goes_on(job):
    numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN + 2
    code = f"""
from signal import *
numbers = {list(map(int, numbers))}
pthread_sigmask(SIG_BLOCK, numbers)
print()
while True: print(int(sigwait(numbers)))
"""
    process = job.start("python3", "-uSc", code)
    process.stdout.readline()
    [sampler] = job.samplers()
    for number in numbers:
        process.send_signal(number)
        sampler.send_signal(number)
        assert int(process.stdout.readline()) == number
    assert await job.next_sample()


async def test_the_sampler_holds_no_file_of_the_jobs_and_ends_with_it(job):
    reader, writer = os.pipe()
    process = job.start("bash", "-c", f"exec {writer}>&-; cat", pass_fds=[writer])
    os.close(writer)
    with open(reader) as pipe:
        assert pipe.read() == ""
    await job.next_sample()
    assert job.samplers()
    process.stdin.close()
    await eventually(lambda: not job.samplers())


def test_the_job_outlives_its_sampler(job):
    process = job.start("cat")
    process.stdin.write(b"\n")
    process.stdout.readline()
    job.samplers()[0].kill()
    assert (*process.communicate(b"on"), process.returncode) == (b"on", b"", 0)


@pytest.mark.parametrize("target", ["/dev/full", "absent/journal"])
@pytest.mark.parametrize("pythons", [("python3",), ("absent",)])
def test_the_job_runs_when_the_journal_cannot_be_written(job, monkeypatch, target, pythons):
    monkeypatch.setattr(sampling, "PYTHONS", pythons)
    job.journal.symlink_to(target)
    assert_runs(job)


@pytest.mark.parametrize("python", [None, "echo broken; echo broken >&2; cat; exit 1", "kill -TERM $$"])
def test_without_a_working_python_the_job_runs_and_the_journal_says_why(job, monkeypatch, python):
    monkeypatch.setattr(sampling, "PYTHONS", ("python0",))
    if python:
        job.add_program("python0", python)
    assert_runs(job, copy=["tee", "-a", "copy"])
    for header, line in map(journal_lines, (job.journal, job.folder / "copy")):
        assert (header["journal"], header["host"]) == (1, os.uname().nodename)
        assert (line["event"], line["reason"]) == ("unsampled", "the node has no working Python 3.6 or later")


def test_a_python_that_hangs_only_delays_the_job(job, monkeypatch):
    monkeypatch.setattr(sampling, "_START_SECONDS", 0.1)
    job.add_program("python3", "exec sleep 600")
    assert_runs(job)
    assert "did not start" in job.events("unsampled")[0]["reason"]


def test_the_journal_says_when_the_runner_did_not_reach_the_node(job):
    job.runner.unlink()
    assert_runs(job)
    assert "cannot read the runner" in job.events("unsampled")[0]["reason"]


async def test_a_job_with_no_programs_on_its_path_is_sampled_by_a_python_that_is_named_in_full(job, monkeypatch):
    monkeypatch.setattr(sampling, "PYTHONS", ("python3", str(job.programs / "python3")))
    job.env["PATH"] = "/absent"
    job.start("/bin/cat")
    assert await job.next_sample()


async def test_a_command_gets_a_copy_of_the_journal(job):
    job.start("cat", copy=["tee", "-a", "'a copy'"])
    await eventually(lambda: len(journal_lines(job.folder / "a copy")) >= 3)
    assert journal_lines(job.folder / "a copy")[:3] == journal_lines(job.journal)[:3]
