"""A job that is started as a scheduler's script starts it, with the lines that sample it."""

import contextlib
import os
import shlex
import signal
import subprocess
from pathlib import Path

import psutil

from monitor.schedulers.runner_file import RUNNER_NAME, runner_file
from monitor.schedulers.sampling import sampling_lines
from tests.support.daemon import eventually
from tests.support.runner import journal_lines


class SampledJob:
    """Starts jobs in a folder, where `python3` is the given Python, and kills what is left of them at the end."""

    def __init__(self, folder, python):
        self.folder = folder
        self.programs = folder / "bin"
        self.programs.mkdir()
        (self.programs / "python3").symlink_to(python)
        self.runner = folder / RUNNER_NAME
        self.runner.write_bytes(runner_file())
        self.journal = folder / "it's a $job.journal"
        self.env = {"PATH": f"{self.programs}:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""}
        self._started = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # First, so that none writes in the folder while it is being removed.
        for sampler in self.samplers():
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                sampler.kill()
                os.killpg(sampler.pid, signal.SIGKILL)
        self._started.close()

    def start(self, *command, every=0.2, shell="/bin/sh", pass_fds=(), **options):
        """Starts the command, unsampled if `every` is None, with pipes for its input and output."""
        paths = shlex.quote(str(self.runner)), shlex.quote(str(self.journal))
        lines = sampling_lines(*paths, every, **options) if every else ""
        process = subprocess.Popen(
            [shell, "-c", f'set -eu\n{lines}exec "$@"', "job", *map(str, command)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            bufsize=0,
            cwd=self.folder,
            env=self.env,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        self._started.enter_context(process)
        self._started.callback(_kill_group, process)
        return process

    def add_program(self, name, script):
        path = self.programs / name
        path.unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def events(self, event):
        return [line for line in journal_lines(self.journal) if line.get("event") == event]

    async def next_sample(self):
        """Returns a sample that was begun after this call."""
        count = len(self.events("sample"))
        return (await eventually(lambda: self.events("sample")[count + 1 :]))[0]

    def samplers(self):
        """The live processes that run this job's runner."""
        return [each for each in psutil.process_iter(["cmdline"]) if str(self.runner) in (each.info["cmdline"] or [])]


def named_python(folder, name):
    """Returns the path of a Python whose processes have this name."""
    path = folder / name
    path.symlink_to(Path("/proc/self/exe").resolve())
    return path


def _kill_group(process):
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
