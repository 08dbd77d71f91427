"""The machine that tests/testbed/systemdbed boots, with jobtrail installed on it from the wheel."""

import contextlib
import json
import shlex
import subprocess
import sys

import pytest

from tests.support.daemon import eventually, run_command
from tests.support.logs import whole_life
from tests.support.packages import TOP, run

SYSTEMDBED = TOP / "tests/testbed/systemdbed"
_INSTALL = """
mkdir /wheels; tar -C /wheels -x
python3 -m venv /opt/jobtrail
/opt/jobtrail/bin/pip install --no-compile --no-index --find-links /wheels jobtrail
ln -s /opt/jobtrail/bin/jobtrail /usr/bin/
"""


class Machine:
    def __init__(self, env):
        self._env = env
        self.has_htcondor = env["DEBIAN"] != "12"
        # The keys by which an SSH source finds the jobs of `submit`.
        self.source_keys = "" if self.has_htcondor else 'logs = ["~/job.log"]\npoll_interval = "off"\n'

    async def attempt(self, script, user="root"):
        if user != "root":
            session = f'export XDG_RUNTIME_DIR="/run/user/$(id -u)"; cd; {script}'
            script = f"runuser -u {user} -- sh -ec {shlex.quote(session)}"
        return await run_command(SYSTEMDBED, "root", "sh", "-ec", script, env=self._env)

    async def run(self, script, user="root"):
        """Returns its stdout."""
        finished = await self.attempt(script, user)
        assert finished.code == 0, finished
        return finished.stdout.strip()

    async def until(self, script, user="root"):
        """Waits until it succeeds."""

        async def succeeds():
            return (await self.attempt(script, user)).code == 0

        await eventually(succeeds, 90, pause=0.25)

    async def write(self, path, text, user="root"):
        await self.run(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} >{path}", user)

    async def show(self, key):
        return await self.run(f"systemctl show jobtrail --value -p {key}")

    async def journal(self, *matches):
        await self.run("journalctl --sync")
        lines = await self.run(f"journalctl --all -o json _SYSTEMD_UNIT=jobtrail.service {shlex.join(matches)}")
        return list(map(json.loads, lines.splitlines()))

    async def submit(self, user, seconds=0):
        """To its own HTCondor, with a log in the user's home. Returns the job's id."""
        if not self.has_htcondor:
            await self.write("job.log", whole_life("1.0").decode(), user)
            return "1.0"
        job = f"executable=/bin/sleep arguments={seconds} log=job.log request_memory=32 -queue 1"
        await self.until("condor_q", user)
        return (await self.run(f"condor_submit -terse {job} </dev/null", user)).split()[0]


@contextlib.contextmanager
def booted(env, wheel, scratch):
    def inside(script, **options):
        command = SYSTEMDBED, "root", "sh", "-ec", script
        return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, timeout=600, **options).stdout

    machine = Machine(env)
    try:
        started = subprocess.run([SYSTEMDBED, "up"], env=env, capture_output=True, text=True)
        if started.returncode:
            pytest.skip(f"the systemd testbed did not start: {started.stderr.strip()[-300:]}")
        # It has no network, and a Python of its own.
        python = inside(f"systemctl start ssh {'condor' * machine.has_htcondor}; python3 -V", text=True).split()[1]
        wanted = "--only-binary=:all:", "--python-version", python, wheel
        run(sys.executable, "-m", "pip", "download", "--dest", scratch, *wanted)
        inside(
            _INSTALL, input=subprocess.run(["tar", "-C", scratch, "-c", "."], check=True, capture_output=True).stdout
        )
        yield machine
    finally:
        subprocess.run([SYSTEMDBED, "down"], env=env, check=True)
