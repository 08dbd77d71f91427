"""SIGHUP."""

import asyncio
import contextlib
import os
import pty
import signal
from collections import Counter

import pytest

from monitor.daemon import config
from monitor.daemon.wiring import running
from tests.support.api import jsonl_sink, lines_of, lives, logs_only, take
from tests.support.daemon import JOBTRAIL, assert_unbroken, eventually, without_announcements
from tests.support.logs import append, held, now, submit, whole_life
from tests.support.sources import is_up, source


async def start(daemon, folder, text, *flags):
    (folder / "c.toml").write_text(without_announcements(text))
    await daemon.start("--config", folder / "c.toml", *flags)


async def reload(daemon, folder, text):
    """Returns what the daemon logged of it."""
    (folder / "c.toml").write_text(without_announcements(text))
    seen = len(daemon.output)
    daemon.process.send_signal(signal.SIGHUP)
    await eventually(lambda: "reloaded" in daemon.output[seen:])
    return daemon.output[seen:]


async def test_sources_and_sinks_come_and_go_under_one_unbroken_subscription(daemon, log, folder):
    append(log, submit("1.0"))
    append(folder / "other.log", submit("2.0"))
    await start(daemon, folder, logs_only(log, name="old") + jsonl_sink(folder / "old.jsonl", "old"))
    reader, writer = await asyncio.open_unix_connection(daemon.socket)
    writer.write(b"GET /v1/events HTTP/1.1\r\nHost: x\r\nAccept: text/event-stream\r\n\r\n")
    await asyncio.wait_for(reader.readuntil(b'"job":"1.0"'), 30)

    await reload(daemon, folder, logs_only(folder / "other.log", name="new") + jsonl_sink(folder / "new.jsonl", "new"))

    await asyncio.wait_for(reader.readuntil(b'"job":"2.0"'), 30)
    writer.close()
    health = await daemon.client.health()
    assert [each.name for each in health.sources + health.sinks] == ["new", "new"]
    await eventually(lambda: (folder / "new.jsonl").exists() and len(lines_of(folder / "new.jsonl")) == 2)
    assert list(await daemon.jobs()) == ["2.0"]


async def test_what_is_unchanged_goes_on_running(daemon, log, folder, schedd):
    same = source("same", "1h") + jsonl_sink(folder / "out.jsonl")
    await start(daemon, folder, same + logs_only(log))
    await is_up(daemon)
    calls = schedd.calls

    said = await reload(daemon, folder, same + logs_only(log, folder / "more.log"))
    append(folder / "more.log", submit("3.0"))

    await daemon.reaches("3.0", "idle")
    assert "source local" in said and "same" not in said and "archive" not in said
    assert schedd.calls == calls


async def test_a_new_threshold_takes_effect_without_a_restart_of_the_source(daemon, log, folder):
    append(log, submit(at=now() - 120), held(at=now() - 60))
    await start(daemon, folder, logs_only(log))
    await daemon.reaches("1.0", "held")

    said = await reload(daemon, folder, logs_only(log) + '[alerts]\nheld_too_long = "10s"\n')

    async with contextlib.aclosing(daemon.client.subscribe()) as events:
        assert (await take(events, 3))[-1].alert == "held_too_long"
    assert "source local" not in said


async def test_a_bad_or_lost_config_is_reported_and_the_old_one_stays(daemon, log, folder, notifications):
    await start(daemon, folder, logs_only(log))

    said = await reload(daemon, folder, "[sources.ap]\npol_interval = 5\n")
    assert "error" in said and 'Did you mean "poll_interval"?' in said
    await eventually(lambda: any("config not reloaded" in line for line in notifications.lines))
    (folder / "c.toml").unlink()
    daemon.process.send_signal(signal.SIGHUP)
    await eventually(lambda: "Can't read the config" in daemon.output)

    append(log, submit())
    await daemon.reaches("1.0", "idle")
    await reload(daemon, folder, logs_only(log))
    await notifications.status_is("1 job: 1 idle")


async def test_flags_still_override_and_keys_that_need_a_restart_are_named(daemon, log, folder):
    append(log, submit())
    await start(daemon, folder, source("mine"), log, "--poll-interval", "off")

    said = await reload(
        daemon, folder, "[daemon]\nmetrics_listen = 9\nstate_dir = 'x'\n" + source("mine", 5, owners=["a"])
    )

    assert "only at a restart keys=metrics_listen\n" in said
    [health] = (await daemon.client.refresh()).sources
    assert (health.status, health.last_poll, health.logs) == ("up", None, 1)


@pytest.mark.slow
async def test_a_refresh_that_a_reload_overtakes_does_not_hang(daemon, folder, schedd):
    schedd.script("condor_q", "sleep 100")
    await start(daemon, folder, source("ap"))
    refresh = asyncio.create_task(daemon.client.refresh())
    await eventually(lambda: schedd.calls)
    schedd.mend()

    await reload(daemon, folder, source("ap", 2))

    with contextlib.suppress(ConnectionError):
        await asyncio.wait_for(refresh, 30)
    await is_up(daemon)


@pytest.mark.slow
async def test_reloads_in_the_middle_of_commits_lose_and_repeat_nothing(daemon, log, folder):
    def settings(number):
        sink = jsonl_sink(folder / "out.jsonl") + f"timeout = {100 + number}\n"
        alerts = f'[alerts]\nheld_too_long = "{1 + number}h"\nidle_too_long = "off"\ngroups = ["cluster"]\n'
        text = logs_only(log, folder / f"{number // 2}.log") + sink + alerts
        (folder / "c.toml").write_text(f'[daemon]\nstate_dir = "state"\nsocket = "{daemon.socket}"\n{text}')
        return config.load(folder / "c.toml")

    async with running(settings(0)) as supervisor:
        for number in range(1, 41):
            append(log, lives(25, cluster=number))
            await asyncio.sleep(number % 10 / 500)
            await supervisor.apply(settings(number))

        await eventually(lambda: supervisor.db.last_seq == supervisor.deliveries["archive"].cursor == 40 * 76, 60)
        events = [event async for event in daemon.client.events()]

    assert_unbroken(events)
    assert Counter(event.to for event in events) == {"idle": 1000, "running": 1000, "completed": 1000, None: 40}
    assert [line["seq"] for line in lines_of(folder / "out.jsonl")] == list(range(1, 40 * 76 + 1))


async def test_the_hangup_of_its_terminal_still_stops_it(daemon, log):
    append(log, whole_life())
    terminal, its_end = pty.openpty()
    # The tests may themselves run under nohup.
    command = "env", "--default-signal=HUP", JOBTRAIL, "run", log, "--poll-interval", "off", "--socket", daemon.socket
    daemon.process = await asyncio.create_subprocess_exec("setsid", "--ctty", *command, stdin=its_end, stderr=its_end)
    os.close(its_end)
    os.set_blocking(terminal, False)
    shown = bytearray()

    def shows(words):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(terminal, 65536))
        return words in shown

    await eventually(lambda: shows(b"ready"))
    daemon.process.send_signal(signal.SIGHUP)
    await eventually(lambda: shows(b"config was reloaded"))
    os.close(terminal)

    assert await asyncio.wait_for(daemon.process.wait(), 30) == 0


@pytest.mark.slow
async def test_a_reload_that_changes_a_sources_scheduler_is_refused(daemon, folder, schedd):
    await start(daemon, folder, source(poll_interval="1h"))
    await is_up(daemon)

    said = await reload(daemon, folder, source(poll_interval="1h", scheduler="slurm"))

    assert "was not reloaded" in said and "as htcondor" in said
    assert (await daemon.source()).status == "up"
