"""Bad answers that a real schedd won't give on demand."""

import json
import re
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path

import pytest

from monitor.model.errors import SourceError
from monitor.schedulers.htcondor.backend import BACKEND
from monitor.schedulers.scheduler import Scheduler
from tests.support import logs
from tests.support.daemon import eventually
from tests.support.recorded_schedd import ad
from tests.support.sources import is_down, is_up, outages, source

ONE_OF_TWO = json.dumps([ad("1.0", status=5)])


def peak_memory(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


@pytest.mark.slow
async def test_no_bad_answer_changes_a_job_and_together_they_are_one_outage(daemon, schedd):
    schedd.answer(queue=[ad("1.0"), ad("2.0")])
    await daemon.start_with(source(poll_interval=0.1))
    await is_up(daemon)
    before = await daemon.jobs()
    for tool, body, reason in [
        ("condor_q", f"echo '{ONE_OF_TWO[:-1]}'", "condor_q is cut short"),
        ("condor_q", f"echo '{ONE_OF_TWO}'; echo Failed to fetch ads >&2; exit 1", "condor_q failed: Failed to fetch"),
        ("condor_q", "echo All queues are empty", "condor_q is cut short or unreadable"),
        ("condor_q", "kill -KILL $$", "condor_q failed"),
        ("condor_q", r"printf '\033[2J\377' >&2; exit 1", r"failed: \x1b[2J"),
        ("condor_history", "echo [", "condor_history is cut short"),
    ]:
        schedd.script(tool, body)
        if tool == "condor_history":
            schedd.script("condor_q", f"echo '{ONE_OF_TWO}'")
        await daemon.client.refresh()
        assert reason in (await daemon.source()).reason
    assert await daemon.jobs() == before
    schedd.mend()
    await daemon.client.refresh()
    assert await daemon.jobs() == before
    assert await outages(daemon, "ap") == ["source.down", "source.up"]


@pytest.mark.slow
async def test_an_outage_that_spans_a_restart_is_still_one(daemon, schedd):
    schedd.script("condor_q", "exit 1")
    await daemon.start_with(source())
    await is_down(daemon)
    await eventually(lambda: outages(daemon, "ap"))
    await daemon.kill()
    await daemon.start()
    await is_down(daemon)
    schedd.mend()
    await daemon.client.refresh()
    assert await outages(daemon, "ap") == ["source.down", "source.up"]


@pytest.mark.slow
async def test_a_host_that_returns_before_its_scheduler_is_still_down(daemon, schedd, ssh_server):
    ssh_server.env, log = schedd.env, ssh_server.home / "job.log"
    await daemon.start_with(source(poll_interval="1h", ssh="box", ssh_config=ssh_server.ssh_config, logs=[log]))
    await is_up(daemon)
    await ssh_server.stop()
    await is_down(daemon)
    schedd.script("condor_q", "exit 1")
    await ssh_server.start()
    await is_down(daemon, saying="condor_q failed")
    logs.append(log, logs.whole_life())
    await daemon.reaches("1.0", "completed")
    schedd.mend()
    await daemon.client.refresh()
    assert await outages(daemon, "ap") == ["source.down", "source.up"]


@pytest.mark.slow
async def test_a_hung_poll_delays_no_log_and_ends_with_the_daemon(daemon, schedd, folder):
    schedd.script("condor_q", f"echo $$ >{folder}/pid; exec sleep 600")
    await daemon.start_with(source(logs=[folder / "job.log"]))
    await eventually((folder / "pid").exists)
    logs.append(folder / "job.log", logs.whole_life())
    await daemon.reaches("1.0", "completed")
    command = Path("/proc", (folder / "pid").read_text().strip(), "cmdline")
    await daemon.kill()
    await eventually(lambda: not command.exists() or not command.read_bytes())


@pytest.mark.slow
async def test_an_endless_answer_is_refused_in_bounded_memory(daemon, schedd):
    schedd.answer(queue=[ad("1.0")])
    await daemon.start_with(source())
    await is_up(daemon)
    before = peak_memory(daemon.process)
    schedd.script("condor_q", f"yes '{ONE_OF_TWO[1:-1]},'")
    for _ in range(3):
        await daemon.client.refresh()
    assert "over 256 MiB. Name fewer `owners`" in (await daemon.source()).reason
    assert peak_memory(daemon.process) - before < 400 << 20
    assert await daemon.statuses("1.0") == ["idle"]


@pytest.mark.slow
async def test_the_limit_is_on_a_whole_poll_and_not_on_each_command(daemon, schedd):
    for tool in ("condor_q", "condor_history"):
        schedd.script(tool, "head -c 100M /dev/zero")
    await daemon.start_with(source())
    await is_down(daemon, saying="over 256 MiB")


@pytest.mark.slow
async def test_a_poll_of_a_thousand_clusters_takes_as_many_commands_as_one_of_none(daemon, schedd):
    await daemon.start_with(source(poll_interval="1h"))
    await is_up(daemon)
    for_none = len(schedd.calls)
    schedd.answer(queue=[ad(f"{cluster}.0") for cluster in range(1, 1001)])
    await daemon.client.refresh()
    assert (len(await daemon.jobs()), len(schedd.calls)) == (1000, 2 * for_none)
    # Jobs that have vanished cost one more, for all of them.
    schedd.answer(queue=[])
    await daemon.client.refresh()
    await daemon.client.refresh()
    assert len(schedd.calls) <= 4 * for_none + 2


async def test_a_setup_that_ends_the_shell_is_reported_though_another_condor_q_is_at_hand(daemon, schedd):
    await daemon.start_with(source(setup="echo no such module >&2; exit 1"))
    await is_down(daemon, saying="`setup` ended the login shell (no such module)")
    assert schedd.calls == []


async def test_setup_works_for_an_account_with_no_login_shell(daemon, schedd):
    daemon.env = {"SHELL": "/usr/sbin/nologin"}
    schedd.answer(queue=[ad("1.0")])
    await daemon.start_with(source(setup=f"PATH={schedd.folder}:$PATH"))
    await daemon.reaches("1.0", "idle")


async def test_a_cut_zone_file_neither_hangs_nor_crashes(connect, folder, monkeypatch):
    if Path("/etc/condor").exists():
        pytest.skip("with a system HTCondor, TZ is ignored")
    rules, schedd = (files("tzdata") / "zoneinfo/America/Chicago").read_bytes(), Scheduler(BACKEND, connect())
    monkeypatch.setenv("TZ", f":{folder}/zone")
    (folder / "zone").write_bytes(rules)
    assert datetime(2026, 7, 1, tzinfo=UTC).astimezone(await schedd.log_zone()).utcoffset() == timedelta(hours=-5)
    (folder / "zone").write_bytes(rules[:-3])
    assert (await schedd.log_zone()).utcoffset(None) is not None
    (folder / "zone").write_bytes(rules[:100] + b"\n")
    with pytest.raises(SourceError, match="Set `timezone`"):
        await schedd.log_zone()
