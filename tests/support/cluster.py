"""The real Slurm cluster of tests/testbed, behind its real OpenSSH server."""

import asyncio
import contextlib
import shlex
import subprocess
from pathlib import Path

from tests.support.daemon import run_command
from tests.support.pool import run_or_skip

SLURMBED = Path(__file__).parent.parent / "testbed" / "slurmbed"
_COUNTED = '#!/bin/sh\necho "${0##*/}" >>"${0%/*}/calls"\nexec "/usr/bin/${0##*/}" "$@"\n'
# Scripts for `Cluster.as_root`. This one starts a second cluster, named `second`.
SECOND_CLUSTER = """
install -d -o slurm /var/lib/slurm/second
sed -e '/^NodeName=n2/d; s/n\\[1-2\\]/n1/; s/=testbed/=second/; s/17001/17003/; s,slurm/slurmctld$,slurm/second,' \
    -e 's,slurmd/%n,second-%n,; s/\\.pid/2.pid/; s/\\.log/2.log/; $a SlurmctldPort=16817' \
    /etc/slurm/slurm.conf >/run/second.conf
slurmctld -f /run/second.conf
slurmd -f /run/second.conf -N n1
for try in $(seq 200); do [ "$(sinfo -M second -h -p main -o %T)" = idle ] && exit; sleep .3; done; exit 1
"""
# Dates the jobs ten minutes back, makes the controller forget them, and lets a query cover five minutes.
LIMIT_RANGE = """
scontrol shutdown slurmctld; kill $(cat /run/slurmdbd.pid); while pgrep -x 'slurm(ctld|dbd)'; do sleep .1; done
for time in submit eligible start end; do
    mariadb slurm_acct_db -e "UPDATE testbed_job_table SET time_$time = time_$time - 600"
done
echo MaxQueryTimeRange=00:05:00 >>/etc/slurm/slurmdbd.conf
rm /var/lib/slurm/slurmctld/job_state*
slurmdbd; until sacct; do sleep .2; done; slurmctld -i
"""
_RESTART = """
echo DebugFlags=NO_CONF_HASH >>/etc/slurm/slurm.conf
scontrol shutdown slurmctld; while pgrep -x slurmctld; do sleep .1; done
slurmctld; until [ "$(sinfo -h -p main -o %T)" = idle ]; do sleep .2; done
"""


class Cluster:
    """Runs scripts and submits jobs on the login node. `arguments` make `jobtrail run` watch it."""

    def __init__(self, pool):
        self.root, self.env, self.ssh_config = pool.root, pool.env, pool.folder / "slurm_ssh_config"
        self.arguments = ("--scheduler", "slurm", "--ssh", "slurm", "--ssh-config", self.ssh_config)

    def source(self, *lines, poll_interval="1s"):
        """Returns the table of a config file that makes this cluster a source, with these further lines."""
        keys = (
            f'scheduler = "slurm"\nssh = "slurm"\nssh_config = "{self.ssh_config}"\npoll_interval = "{poll_interval}"'
        )
        return "\n".join(["[sources.slurm]", keys, *lines, ""])

    async def run(self, script, host="slurm"):
        """Runs a shell script as alice, or on the host `slurm-bob` as bob, and returns its stdout."""
        stdin = script.encode(errors="surrogateescape")
        return self._output(await run_command("ssh", "-F", self.ssh_config, host, "sh -es", stdin=stdin))

    async def as_root(self, script):
        return self._output(await run_command(SLURMBED, "root", "sh", "-ec", script, env=self.env))

    async def scontrol(self, words):
        """Runs `scontrol`, with retries, as a busy controller may answer "Resource temporarily unavailable"."""
        await self.run(f"for try in 1 2 3 4 5; do scontrol {words} && exit; sleep .5; done; exit 1")

    async def configure(self, *lines):
        """Adds these lines to slurm.conf, where they override earlier ones, and starts the controller anew."""
        await self.as_root(f"printf '%s\\n' {shlex.join(lines)} >>/etc/slurm/slurm.conf\n{_RESTART}")

    async def write(self, path, text):
        """Writes a file as alice, and lets it be executed."""
        await self.run(f"printf %s {shlex.quote(text)} >{path}; chmod +x {path}")

    async def workdir(self):
        return await self.run("mktemp -d ~/XXXXXX")

    async def submit(self, script, *options, host="slurm"):
        """Submits a shell script with these options of `sbatch`, and returns the job's number."""
        return await self.run(shlex.join(["sbatch", "--parsable", "--wrap", script, *options]), host)

    async def count_commands(self):
        """Returns a line of config that makes a source log each Slurm program that it runs, and that log's path."""
        folder = await self.workdir()
        wrap = f"for tool in squeue sacct scontrol scancel sbatch; do printf %s {shlex.quote(_COUNTED)} >$tool; done"
        await self.run(f"cd {folder}; {wrap}; chmod +x *; touch calls")
        return f'setup = "PATH={folder}:$PATH"', self.root / folder.lstrip("/") / "calls"

    @staticmethod
    def _output(finished):
        assert finished.code == 0, finished
        return finished.stdout.strip()


async def run_cases(cases, *arguments):
    """Runs these parts of a test side by side, so that they share one cluster, and raises all of their failures."""
    outcomes = await asyncio.gather(*(case(*arguments) for case in cases), return_exceptions=True)
    if failures := [outcome for outcome in outcomes if outcome]:
        raise ExceptionGroup("some cases failed", failures)


@contextlib.contextmanager
def running_cluster(pool, accounting="on", nodes=2):
    """Starts a new cluster, in the folder that the pool has built and locked."""
    cluster = Cluster(pool)
    try:
        run_or_skip("Slurm", SLURMBED, "up", cluster.env | {"ACCOUNTING": accounting, "NODES": str(nodes)})
        yield cluster
    finally:
        subprocess.run([SLURMBED, "down"], env=cluster.env, check=True)
