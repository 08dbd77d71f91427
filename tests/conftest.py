import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.daemon import Daemon
from tests.support.pool import running_pool
from tests.support.recorded_schedd import RecordedSchedd
from tests.support.ssh_server import SshServer

pytest_plugins = [
    "tests.support.embedded",
    "tests.support.host_fixtures",
    "tests.support.notifications",
    "tests.support.pool_user",
    "tests.support.receiver_fixtures",
    "tests.support.slurm_fixtures",
    "tests.support.terminal",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure. {report.longrepr[2]}"
    return report


@pytest.fixture
def folder():
    """Unlike `tmp_path`, short enough to hold a socket."""
    path = Path(tempfile.mkdtemp(prefix="jt"))
    yield path
    shutil.rmtree(path)


@pytest.fixture(autouse=True)
def _own_environment(folder, monkeypatch):
    """No test may find the config, daemon or SSH keys of whoever runs it."""
    for name in list(os.environ):
        if name.startswith(("XDG_", "JOBTRAIL_")) or name in ("STATE_DIRECTORY", "RUNTIME_DIRECTORY", "SSH_AUTH_SOCK"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("TZ", "UTC")


@pytest.fixture
async def daemon(folder):
    """Not yet started."""
    daemon = Daemon(folder)
    yield daemon
    await daemon.client.close()
    await daemon.stop()
    print(daemon.output)
    assert "Traceback" not in daemon.output


@pytest.fixture
def schedd(folder, daemon):
    """On the daemon's PATH."""
    schedd = RecordedSchedd(folder / "schedd")
    daemon.env |= schedd.env
    return schedd


@pytest.fixture
async def ssh_server(folder):
    server = await SshServer(folder / "ssh").start()
    yield server
    await server.stop()


@pytest.fixture(scope="session")
def pool():
    with running_pool() as pool:
        yield pool
