"""The runner's part in `--pre-run`, `--post-run` and `--image`, started as a job's script starts it."""

import os
import signal
import subprocess

import pytest

from monitor.model.control import JobDescription, SubmitContext
from monitor.runner.end_signals import NO_PYTHON_SIGNAL, PRE_RUN_SIGNAL
from monitor.schedulers import around_command
from tests.support.images import MARKER, apptainer_variables, make_image

pytestmark = pytest.mark.slow


@pytest.fixture
def start(folder, node_python, monkeypatch):
    """Returns a function that starts a command with these flags."""
    monkeypatch.setattr(around_command, "PYTHONS", [node_python])
    started = []

    def start(*command, workdir=folder, words_outside=0, **flags):
        description = JobDescription(**flags)
        context = SubmitContext(key="k", workdir=str(workdir), folder=str(folder), user="me", time=0)
        (folder / "starter").write_bytes(around_command.starter_file(description, context, (), words_outside))
        pipe, env = subprocess.PIPE, {"PATH": "/usr/bin:/bin"} | description.env
        words = ["/bin/sh", folder / "starter", *command]
        job = subprocess.Popen(words, cwd=workdir, env=env, stdout=pipe, stderr=pipe, text=True, start_new_session=True)
        started.append(job)
        return job

    yield start
    for job in started:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
        job.communicate()


def ended(job):
    stdout, stderr = job.communicate(timeout=120)
    return job.returncode, stdout.splitlines(), stderr


@pytest.mark.parametrize(
    ("ending", "code"), [("exit 0", 0), ("exit 137", 137), ("kill -9 $$", -9), ("kill -13 $$", -13)]
)
def test_the_job_ends_as_its_command_did_whatever_post_run_does(start, ending, code):
    job = start("sh", "-c", f"echo work; {ending}", pre_run="echo 'né'", post_run="echo after; exit 4")
    assert ended(job) == (code, ["né", "work", "after"], "jobtrail: --post-run exited with code 4.\n")


def test_after_a_failed_pre_run_only_post_run_runs(start):
    job = start("echo", "work", pre_run="exit 3", post_run="echo after")
    why = "jobtrail: the command was not run, as --pre-run exited with code 3.\n"
    assert ended(job) == (-PRE_RUN_SIGNAL, ["after"], why)


@pytest.mark.parametrize("flag", ["pre_run", "post_run"])
def test_the_command_gets_its_words_variables_and_signals_unchanged(start, flag):
    show = ["sh", "-c", 'printf "%s\\n" "$@"; env | sort; exec grep "^Sig[BI]" /proc/self/status', "sh", "$é 'x'", ""]
    job = start(*show, env={"A": "1 $B"}, **{flag: "export C=1"})
    plain = subprocess.run(
        show, cwd=job.args[1].parent, env={"PATH": "/usr/bin:/bin", "A": "1 $B"}, capture_output=True
    )
    assert ended(job) == (0, plain.stdout.decode().splitlines(), "")


def test_a_missing_program_ends_as_in_a_shell(start):
    assert ended(start("./gone", post_run="echo after")) == (
        127,
        ["after"],
        "jobtrail: can't run ./gone: No such file or directory.\n",
    )


def test_signals_reach_the_command_and_a_second_sigterm_spares_post_run(start, folder):
    work = 'trap "echo warned" USR1; trap "exit 9" TERM; echo ready; while :; do sleep .1; done'
    job = start("sh", "-c", work, post_run="echo begun; until [ -e go ]; do sleep .1; done; echo after")
    for line, number in [("ready", signal.SIGUSR1), ("warned", signal.SIGTERM)]:
        assert job.stdout.readline() == f"{line}\n"
        job.send_signal(number)
    assert job.stdout.readline() == "begun\n"
    os.killpg(job.pid, signal.SIGTERM)
    (folder / "go").touch()
    assert ended(job) == (9, ["after"], "")


def test_a_job_that_is_stopped_during_pre_run_does_not_blame_it(start):
    job = start("echo", "work", pre_run="echo ready; exec sleep 600", post_run="echo after")
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert ended(job) == (-signal.SIGTERM, ["after"], "")


@pytest.mark.parametrize("node_python", ["present"], indirect=True)
def test_a_command_that_ignores_sigterm_is_killed_so_that_post_run_runs(start):
    job = start("sh", "-c", "trap '' TERM; echo ready; exec sleep 600", post_run="echo after")
    assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert ended(job) == (-signal.SIGKILL, ["after"], "")


def test_without_python_the_job_says_so(start, monkeypatch):
    monkeypatch.setattr(around_command, "PYTHONS", ["/no/python3"])
    code, lines, errors = ended(start("echo", "work", pre_run="true"))
    assert (code, lines) == (-NO_PYTHON_SIGNAL, [])
    assert "Python 3.6 or later is needed for --pre-run" in errors


def test_only_the_command_is_in_the_image_with_its_folder_and_variables(start, folder):
    image, real = make_image(folder / "image"), folder / 'a,b:c "d'
    real.mkdir()
    (workdir := folder / "link").symlink_to(real)
    (real / "input").write_text("data\n")
    # Without the usual folders, only what jobtrail asks for is visible.
    env = apptainer_variables() | {"APPTAINER_NO_MOUNT": "tmp,home,cwd", "COLOUR": "$(echo blue)"}
    work = ["sh", "-c", 'cat /etc/marker input "$1"; echo "$COLOUR $RANK"; kill -USR1 $$', "sh", f"{workdir}/input"]
    hook = "[ -e /etc/marker ] || echo outside"
    job = start(
        "env", "RANK=2", *work, words_outside=2, workdir=workdir, image=str(image), env=env, pre_run=hook, post_run=hook
    )
    assert ended(job)[:2] == (-signal.SIGUSR1, ["outside", MARKER, "data", "data", "$(echo blue) 2", "outside"])
