"""Settings for every test, and the fixtures that most of them use."""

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
from tests.support.short_pauses import SHORT_PAUSES
from tests.support.ssh_server import SshServer

pytest_plugins = [
    "tests.support.browser",
    "tests.support.embedded",
    "tests.support.failing_jobs",
    "tests.support.followed_pack",
    "tests.support.host_fixtures",
    "tests.support.notifications",
    "tests.support.pool_user",
    "tests.support.real_marker",
    "tests.support.receiver_fixtures",
    "tests.support.runner",
    "tests.support.sites",
    "tests.support.slurm_fixtures",
    "tests.support.terminal",
    "tests.support.two_schedds",
]

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile("quick")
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
    """An empty temporary folder. Unlike that of `tmp_path`, its path is short enough to hold a socket."""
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


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    for setting in SHORT_PAUSES:
        monkeypatch.setattr(*setting)


@pytest.fixture
async def daemon(folder):
    """A daemon that runs as a process, and is not yet started."""
    daemon = Daemon(folder)
    yield daemon
    await daemon.client.close()
    await daemon.stop()
    print(daemon.output)
    assert "Traceback" not in daemon.output


@pytest.fixture
def schedd(folder, daemon):
    """Stand-ins for HTCondor's programs, which give recorded answers and are on the daemon's PATH."""
    schedd = RecordedSchedd(folder / "schedd")
    daemon.env |= schedd.env
    return schedd


@pytest.fixture
async def ssh_server(folder):
    """An SSH server in the test's process."""
    server = await SshServer(folder / "ssh").start()
    yield server
    await server.stop()


@pytest.fixture(scope="session")
def pool():
    """A real HTCondor pool, which the tests of one worker share."""
    with running_pool() as pool:
        yield pool
