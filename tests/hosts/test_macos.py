"""A laptop with macOS, simulated by taking away what that lacks. No test runs on macOS itself."""

import os
import shutil
import socket
import struct
from types import SimpleNamespace

import pytest

from monitor.daemon.api.sockets import peer_uid
from tests.support import logs
from tests.support.daemon import jobtrail
from tests.support.programs import need
from tests.support.recorded_schedd import ad
from tests.support.sources import is_down, is_up, source

# The modules in its first line would look for parts that were built for macOS.
SITECUSTOMIZE = """
import asyncio, ctypes.util, sysconfig, urllib.request, uuid, zoneinfo
import os, socket, sys
for name in ("pipe2", "O_PATH", "O_TMPFILE", "eventfd", "pidfd_open", "sched_getaffinity", "fdatasync", "memfd_create",
             "posix_fadvise", "posix_fallocate", "getxattr", "getresuid"):
    delattr(os, name)
del socket.SO_PEERCRED, socket.AF_NETLINK
sys.modules["asyncinotify"] = None
sys.platform = "darwin"
"""
# No timeout, and none of the programs whose GNU options we use on a host.
PROGRAMS = ("sh", "cat", "grep", "id", "ssh", "ssh-keygen")
DATE = '#!/bin/sh\nexec {date} "$(printf %s "$1" | {sed} s/%N/N/)"\n'


@pytest.fixture
def macos(folder):
    """The variables that make a process run as on macOS."""
    need(*PROGRAMS)
    programs = folder / "macos"
    programs.mkdir()
    (programs / "sitecustomize.py").write_text(SITECUSTOMIZE)
    for name in PROGRAMS:
        (programs / name).symlink_to(shutil.which(name))
    (programs / "date").write_text(DATE.format(date=shutil.which("date"), sed=shutil.which("sed")))
    (programs / "date").chmod(0o755)
    return {"PATH": str(programs), "PYTHONPATH": os.pathsep.join([str(programs), os.environ.get("PYTHONPATH", "")])}


@pytest.mark.slow
async def test_the_daemon_follows_a_host_and_says_what_needs_linux(daemon, ssh_server, schedd, folder, macos):
    ssh_server.env, daemon.env = schedd.env, macos
    schedd.answer(queue=[ad("2.0")])
    remote = source("ap", ssh="box", ssh_config=ssh_server.ssh_config, logs=["*.log"])
    await daemon.start_with(remote + source("here") + source("copied", "off", logs=[folder / "*.log"]))
    logs.append(ssh_server.home / "job.log", logs.whole_life("1.0"))
    logs.append(folder / "copied.log", logs.whole_life("3.0"))
    for job, status in {"1.0": "completed", "2.0": "idle", "3.0": "completed"}.items():
        await daemon.reaches(job, status)
    await is_up(daemon, "ap", "copied")
    await is_down(daemon, "here", saying="needs Linux")
    # Only the daemon's own user may do this.
    tracked = await daemon.cli("track", "--source", "ap", "other.log", env=os.environ | macos)
    assert (tracked.code, tracked.stderr) == (0, "")
    assert await daemon.stop() == 0


@pytest.mark.slow
async def test_commands_that_need_no_daemon(folder, macos):
    logs.append(folder / "job.log", logs.whole_life())
    waited = await jobtrail("wait", "--log", folder / "job.log", env=os.environ | macos)
    assert waited.code == 0, waited
    installed = await jobtrail("service", "install", "--user", env=os.environ | macos)
    assert installed.code == 2 and "needs Linux" in installed.stderr


def test_the_peer_is_read_from_the_record_that_macos_gives(monkeypatch):
    monkeypatch.delattr(socket, "SO_PEERCRED")
    answers = {(0, 1, 76): struct.pack("<IIh2x16I", 0, 501, 1, 20, *[0] * 15)}
    assert peer_uid(SimpleNamespace(getsockopt=lambda *option: answers[option])) == 501
