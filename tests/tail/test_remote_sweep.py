"""A write to one of many logs on another host is noticed without waiting for that log's round."""

import asyncio
import contextlib

import pytest

from monitor.model.pacing import Pace
from monitor.tail import remote_sweep, stat_schedule
from monitor.tail.remote_sweep import RemoteSweep
from tests.support.daemon import eventually
from tests.support.logs import append, execute, submit
from tests.support.programs import need
from tests.support.sources import source


@pytest.fixture(autouse=True)
def _quick_sweeps(monkeypatch):
    monkeypatch.setattr(remote_sweep, "_SWEEPS", Pace(factor=0, shortest=0.05))
    monkeypatch.setattr(remote_sweep, "_RESTARTS", Pace(factor=0))


@contextlib.asynccontextmanager
async def sweeping(shell):
    """Gives the sweep, and the list of the paths and sizes that it has reported."""
    reported = []
    sweep = RemoteSweep(reported.extend, shell)
    task = asyncio.create_task(sweep.run())
    try:
        yield sweep, reported
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize("program", ["dash", "bash"])
async def test_it_reports_only_what_changed_beside_other_work(connect, ssh_server, folder, monkeypatch, program):
    need(program)
    (folder / "sh").symlink_to(f"/bin/{program}")
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    quiet, busy, late = (str(folder / name) for name in ("quiet.log", "it's $(a) 100%s.log", "late.log"))
    for path in (quiet, busy):
        append(path, b"12")
    shell = connect("box", ssh_server.ssh_config).for_output

    async with sweeping(shell) as (sweep, reported):
        sweep.watch(frozenset([quiet, busy, late]))
        await eventually(lambda: set(reported) == {(quiet, 2), (busy, 2)})
        append(busy, b"3")
        append(late, b"1")
        await eventually(lambda: {(busy, 3), (late, 1)} <= set(reported))
        assert reported.count((quiet, 2)) == 1

        assert (await shell.run("echo other", doing="echo")).output == b"other\n"

        append(busy, b"4")
        await eventually(lambda: (busy, 4) in reported)
        append(added := str(folder / "added.log"), b"1")
        sweep.watch(frozenset([quiet, added]))
        await eventually(lambda: (added, 1) in reported)


async def test_a_log_that_no_round_reaches_is_read_when_it_grows(embedded, ssh_server, monkeypatch):
    monkeypatch.setattr(stat_schedule, "_LIVE_PER_ROUND", 1)
    monkeypatch.setattr(stat_schedule, "_MOST_RECENT", 0)
    monkeypatch.setattr(stat_schedule, "_spread", lambda logs, rounds: [[]])
    for job in (1, 2):
        append(ssh_server.home / f"{job}.log", submit(f"{job}.0"))
    await embedded.start_with(source("ap", "off", ssh="box", ssh_config=ssh_server.ssh_config, logs=["*.log"]))

    for job in (1, 2):
        append(ssh_server.home / f"{job}.log", execute(f"{job}.0"))
        await embedded.reaches(f"{job}.0", "running")
