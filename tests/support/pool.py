"""The real HTCondor pool of tests/testbed, behind its real OpenSSH server."""

import contextlib
import fcntl
import os
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import run_command

CONDORBED = Path(__file__).parent.parent / "testbed" / "condorbed"
WORK = '#!/bin/sh\nsleep "$1"\ncase $2 in KILL) kill -KILL $$ ;; *) exit "$2" ;; esac\n'


def free_port():
    """Returns a port on loopback that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Pool:
    """Runs scripts and submits jobs on the access point. `root` is its file system, as this machine sees it."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "root"
        self.ssh_config = folder / "ssh_config"
        self.ssh_port = free_port()
        ports = {"SSH_PORT": str(self.ssh_port), "CONDOR_PORT": str(free_port())}
        self.env = {**os.environ, "TESTBED": str(folder), **ports}
        self.ssh_arguments = ("--ssh", "ap", "--ssh-config", self.ssh_config)

    async def run(self, script, host="ap"):
        """Runs a shell script as alice, or on the host `ap-bob` as bob, and returns its stdout."""
        return self._output(await run_command("ssh", "-F", self.ssh_config, host, "sh -es", stdin=script.encode()))

    async def as_root(self, script):
        return self._output(await run_command(CONDORBED, "root", "sh", "-ec", script, env=self.env))

    async def workdir(self, host="ap"):
        """Makes a folder on the access point with `work.sh SECONDS EXIT` in it. EXIT is a code, or KILL."""
        make = f'cd "$(mktemp -d ~/XXXXXX)"; chmod 755 .; printf %s {shlex.quote(WORK)} >work.sh; chmod +x work.sh; pwd'
        return await self.run(make, host)

    async def submit(self, arguments="0 0", *lines, count=1, log="job.log", folder=None, host="ap"):
        """Submits `work.sh` with these arguments and further lines of description. Returns the cluster's id."""
        description = ["executable = work.sh", f"arguments = {arguments}", "request_memory = 32", *lines]
        if log:
            description.append(f"log = {log}")
        text = shlex.quote("\n".join([*description, f"queue {count}"]))
        folder = folder or await self.workdir(host)
        answer = await self.run(f"cd {folder}; printf '%s\\n' {text} >job.sub; condor_submit -terse job.sub", host)
        return answer.partition(".")[0]

    @staticmethod
    def _output(finished):
        assert finished.code == 0, finished
        return finished.stdout.strip()


@contextlib.contextmanager
def running_pool():
    """Starts a pool with an empty queue and history. Its file system is built once, and kept in $TESTBED.

    Tests stop daemons and move programs, so each worker of pytest-xdist gets a copy of that folder to itself.
    """
    if os.geteuid() != 0:
        pytest.skip("the HTCondor testbed needs root")
    if subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode:
        pytest.skip("the HTCondor testbed needs mount and PID namespaces")
    original = Path(os.environ.get("TESTBED", "/var/tmp/jobtrail-testbed"))
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    pool = Pool(original.with_name(f"{original.name}-{worker}") if worker else original)
    with _locked(pool.folder):
        try:
            subprocess.run([CONDORBED, "down"], env=pool.env, check=True)
            if worker:
                _copy_testbed(original, pool.folder)
            run_or_skip("HTCondor", CONDORBED, "up", pool.env)
            yield pool
        finally:
            subprocess.run([CONDORBED, "down"], env=pool.env, check=True)


def run_or_skip(name, script, action, env):
    """Runs one action of a testbed's script, and skips the test if that fails."""
    finished = subprocess.run([script, action], env=env, capture_output=True, text=True)
    if finished.returncode:
        pytest.skip(f"the {name} testbed did not start: {finished.stderr.strip()[-300:]}")


@contextlib.contextmanager
def _locked(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _copy_testbed(original, copy):
    """Builds the original if need be, and copies it unless the copy comes from the same recipe."""
    with _locked(original):
        run_or_skip("HTCondor", CONDORBED, "build", os.environ | {"TESTBED": str(original)})
        stamp, recipe = copy / "built", (original / "built").read_text()
        if stamp.exists() and stamp.read_text() == recipe:
            return
        stamp.unlink(missing_ok=True)
        subprocess.run(["rm", "-rf", "--one-file-system", copy / "root"], check=True)
        subprocess.run(["cp", "-a", original / "root", original / "key", original / "key.pub", copy], check=True)
        stamp.write_text(recipe)
