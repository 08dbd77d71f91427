"""Runs an ordinary job's command between its `--pre-run` and `--post-run`, and in its `--image`."""

import contextlib
import errno
import json
import os
import resource
import signal
import time
from typing import Any, Dict, List

from .end_signals import NO_APPTAINER_SIGNAL, PRE_RUN_SIGNAL
from .images import NO_APPTAINER, find_apptainer, image_variables, image_words

# How long a command may take to end once it is told to. Slurm's usual 30 seconds then leave some for `--post-run`.
STOP_SECONDS = 15
_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_WAITED_FOR = {*_PASSED_ON, signal.SIGCHLD}

Words = List[bytes]
Variables = Dict[bytes, bytes]


def main(arguments: List[str]) -> int:
    """Takes the settings as JSON, and then the command. It ends by the command's own exit code or signal."""
    settings, command = json.loads(arguments[0]), [os.fsencode(word) for word in arguments[1:]]
    # Python may have added a locale to `os.environ`.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    env = {name: value for name, has_value, value in entries if name and has_value}
    # They stay pending until they are asked for, so that none is lost between two commands.
    signal.pthread_sigmask(signal.SIG_BLOCK, _WAITED_FOR)
    code = _run_pre_run(settings["pre_run"], env) or _run_command(settings, command, env)
    if settings["post_run"]:
        _run_post_run(settings["post_run"], env)
    if code < 0:
        _end_by_signal(-code)
    return code


def _run_pre_run(line: str, env: Variables) -> int:
    """Returns 0 if the command should run, and otherwise the negative of the signal to end by."""
    if not line:
        return 0
    child = _Child([b"/bin/sh", b"-c", line.encode()], env)
    code = child.wait()
    if child.was_told_to_end:
        return -signal.SIGTERM
    if code:
        _say(f"the command was not run, as --pre-run {_how_it_ended(code)}")
        return -PRE_RUN_SIGNAL
    return 0


def _run_command(settings: Dict[str, Any], command: Words, env: Variables) -> int:
    """Returns the command's exit code, or the negative of its signal. With no `--post-run` it becomes the command."""
    if settings["image"]:
        apptainer = find_apptainer(env)
        if not apptainer:
            _say(f"can't use --image, as {NO_APPTAINER}")
            return -NO_APPTAINER_SIGNAL
        files, outside = [path.encode() for path in settings["files"]], settings["words_outside"]
        words = image_words(apptainer, settings["image"].encode(), files, settings["has_gpus"])
        command = [*command[:outside], *words, *command[outside:]]
        given = {name: env[name] for name in map(str.encode, settings["variables"]) if name in env}
        env = {**env, **image_variables(apptainer, given)}
    if not settings["post_run"]:
        _become(command, env)
    return _Child(command, env).wait()


def _run_post_run(line: str, env: Variables) -> None:
    # Slurm sends SIGTERM twice at a time limit. Ignoring it also lets this go on until the SIGKILL that follows.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _, status = os.waitpid(_Child([b"/bin/sh", b"-c", line.encode()], env).pid, 0)
    if status:
        _say(f"--post-run {_how_it_ended(_code(status))}")


class _Child:
    """A command that has been started, to which the signals for the job are passed on."""

    def __init__(self, words: Words, env: Variables) -> None:
        self.was_told_to_end = False
        self.pid = os.fork()
        if not self.pid:
            _become(words, env)

    def wait(self) -> int:
        """Returns its exit code, or the negative of its signal. It is killed if it outlasts a SIGTERM."""
        kill_at = float("inf")
        while True:
            received = signal.sigtimedwait(_WAITED_FOR, min(max(kill_at - time.monotonic(), 0), 3600))
            if received and received.si_signo in _PASSED_ON:
                os.kill(self.pid, received.si_signo)
                if received.si_signo == signal.SIGTERM:
                    self.was_told_to_end, kill_at = True, min(kill_at, time.monotonic() + STOP_SECONDS)
            elif time.monotonic() >= kill_at:
                os.kill(self.pid, signal.SIGKILL)
                kill_at = float("inf")
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                return _code(status)


def _become(words: Words, env: Variables) -> None:
    """Replaces this process with a command, or ends it as a shell does that can't run one."""
    # Python ignores these two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _WAITED_FOR)
    try:
        os.execvpe(words[0], words, env)
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            # A script with no #! line.
            _become([b"/bin/sh", b"-c", b'exec "$@"', b"sh", *words], env)
        _say("can't run {}: {}".format(words[0].decode(errors="replace"), error.strerror))
        os._exit(127 if error.errno == errno.ENOENT else 126)


def _end_by_signal(number: int) -> None:
    # A core file of ours would replace the command's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)


def _code(status: int) -> int:
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _how_it_ended(code: int) -> str:
    return f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"


def _say(text: str) -> None:
    # The job's stderr may be on a disk that is full.
    with contextlib.suppress(OSError):
        os.write(2, f"jobtrail: {text}.\n".encode())
