"""The real OpenPBS cluster of tests/testbed. Its tests are collected only where $OPENPBS names an installed OpenPBS."""

import contextlib
import fcntl
import os
import subprocess
from pathlib import Path

from tests.support.daemon import run_command
from tests.support.pool import run_or_skip

PBSBED = Path(__file__).parent.parent / "testbed" / "pbsbed"
HAS_OPENPBS = bool(os.environ.get("OPENPBS"))
_FOLDER = Path(os.environ.get("TESTBED", "/var/tmp/jobtrail-testbed"))


class PbsCluster:
    """Runs scripts on the login node, where alice is an operator and bob is not."""

    def __init__(self):
        self.root, self.ssh_config = _FOLDER / "pbs", _FOLDER / "pbs_ssh_config"
        self.env = os.environ | {"TESTBED": str(_FOLDER)}

    async def run(self, script, host="pbs"):
        """Runs a shell script as alice, or on the host `pbs-bob` as bob, and returns its stdout."""
        stdin = f"PATH=$PATH:/opt/pbs/bin\n{script}".encode()
        return self._output(await run_command("ssh", "-F", self.ssh_config, host, "sh -es", stdin=stdin))

    async def as_root(self, script):
        return self._output(await run_command(PBSBED, "root", "sh", "-ec", script, env=self.env))

    async def workdir(self):
        return await self.run("mktemp -d ~/XXXXXX")

    @contextlib.asynccontextmanager
    async def changed(self, change, undo):
        """Runs these commands of qmgr before and after the block."""
        await self.as_root(f"qmgr <<'END'\n{change}\nEND")
        try:
            yield
        finally:
            await self.as_root(f"qmgr <<'END'\n{undo}\nEND")

    @staticmethod
    def _output(finished):
        assert finished.code == 0, finished
        return finished.stdout.strip()


@contextlib.contextmanager
def running_pbs():
    """Starts a new cluster, once no other run of the tests has one in this folder, and stops it afterwards."""
    cluster = PbsCluster()
    _FOLDER.mkdir(parents=True, exist_ok=True)
    with open(_FOLDER / "pbs.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            run_or_skip("OpenPBS", PBSBED, "up", cluster.env)
            yield cluster
        finally:
            subprocess.run([PBSBED, "down"], env=cluster.env, check=True)
