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
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Pool:
    def __init__(self, folder):
        self.folder, self.root, self.ssh_config = folder, folder / "root", folder / "ssh_config"
        self.ssh_port = free_port()
        ports = {"SSH_PORT": str(self.ssh_port), "CONDOR_PORT": str(free_port())}
        self.env = {**os.environ, "TESTBED": str(folder), **ports}
        self.ssh_arguments = ("--ssh", "ap", "--ssh-config", self.ssh_config)

    async def run(self, script, host="ap"):
        """As alice, or with `ap-bob` as bob. Returns its stdout."""
        return self._output(await run_command("ssh", "-F", self.ssh_config, host, "sh -es", stdin=script.encode()))

    async def as_root(self, script):
        return self._output(await run_command(CONDORBED, "root", "sh", "-ec", script, env=self.env))

    async def workdir(self, host="ap"):
        """A new folder with `work.sh SECONDS EXIT` in it. EXIT is a code, or KILL."""
        make = f'cd "$(mktemp -d ~/XXXXXX)"; chmod 755 .; printf %s {shlex.quote(WORK)} >work.sh; chmod +x work.sh; pwd'
        return await self.run(make, host)

    async def submit(self, arguments="0 0", *lines, count=1, log="job.log", folder=None, host="ap"):
        """Returns the cluster's id."""
        description = ["executable = work.sh", f"arguments = {arguments}", "request_memory = 32", *lines]
        description += [f"log = {log}"] * bool(log) + [f"queue {count}"]
        text, folder = shlex.quote("\n".join(description)), folder or await self.workdir(host)
        answer = await self.run(f"cd {folder}; printf '%s\\n' {text} >job.sub; condor_submit -terse job.sub", host)
        return answer.partition(".")[0]

    @staticmethod
    def _output(finished):
        assert finished.code == 0, finished
        return finished.stdout.strip()


@contextlib.contextmanager
def running_pool():
    """Each start has an empty queue and history. The file system is built once, and kept in $TESTBED."""
    if os.geteuid() != 0:
        pytest.skip("the HTCondor testbed needs root")
    if subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode:
        pytest.skip("the HTCondor testbed needs mount and PID namespaces")
    pool = Pool(Path(os.environ.get("TESTBED", "/var/tmp/jobtrail-testbed")))
    pool.folder.mkdir(parents=True, exist_ok=True)
    with open(pool.folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            subprocess.run([CONDORBED, "down"], env=pool.env, check=True)
            started = subprocess.run([CONDORBED, "up"], env=pool.env, capture_output=True, text=True)
            if started.returncode:
                pytest.skip(f"the HTCondor testbed did not start: {started.stderr.strip()[-300:]}")
            yield pool
        finally:
            subprocess.run([CONDORBED, "down"], env=pool.env, check=True)
