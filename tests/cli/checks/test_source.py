"""`config check --connect`: the login, the poll, the clock, the zone and the logs."""

import re

from tests.support.config_check import check, said
from tests.support.logs import CORPUS, append, whole_life
from tests.support.pool import free_port
from tests.support.sources import pool_login, source


def verdicts(lines):
    return [f"{step} {verdict}" for verdict, step, _ in lines]


async def test_a_real_access_point_passes_every_step(pool, folder):
    workdir = await pool.workdir()
    await pool.submit(folder=workdir)
    await pool.run(f"condor_wait {workdir}/job.log")

    code, lines = await check(folder, source(**pool_login(pool, folder, "alice"), logs=[f"{workdir}/job.log"]))

    assert code == 0 and verdicts(lines)[:5] == ["login ok", "scheduler ok", "clock ok", "zone ok", "logs ok"]
    assert lines[0][2] == "alice on ap" and lines[3][2] == "UTC (UTC+0000), from the host"


async def test_logs_that_the_login_cannot_read_are_told_from_those_yet_to_come(pool, folder):
    here = await pool.workdir("ap-bob")
    await pool.run(f"cd {here}; echo x >secret.log; seq 999 >text.log; mkdir shut; chmod 0 shut secret.log", "ap-bob")
    names = "secret.log", "text.log", "shut", "shut/a.log", "absent/*.log", "later.log", "*.none"
    login = pool_login(pool, folder, "bob")

    code, lines = await check(folder, source(poll_interval="off", logs=[f"{here}/{name}" for name in names], **login))

    told = {
        text.split()[0] + " " + text.split()[1]: (verdict, text.replace(f"{here}/", "")) for verdict, _, text in lines
    }
    assert code == 1
    assert told["bob can't"][0] == "failed" and "secret.log (Permission denied)" in told["bob can't"][1]
    assert told["No job"][0] == "failed" and "text.log" in told["No job"][1]
    assert told["The folder"][0] == "failed" and "shut/a.log, shut, absent/*.log" in told["The folder"][1]
    assert told["No log"][0] == "warning" and "later.log, *.none" in told["No log"][1]


async def test_each_failed_login_says_its_cure_and_the_other_sources_are_still_tried(pool, folder, log):
    unknown_key = pool_login(pool, folder, "bob", "UserKnownHostsFile /dev/null")
    text = source("far", ssh=f"127.0.0.1:{free_port()}") + source("key", **unknown_key)
    text += source("refused", **pool_login(pool, folder, "nobody")) + source("here", "off", logs=[log])

    code, lines = await check(folder, text)

    far, key, refused, here = (text for _, step, text in lines if step == "login")
    assert code == 1 and verdicts(lines)[:2] == ["login failed", "scheduler skipped"]
    assert "Can't reach" in far and "fingerprint" in key and "without a prompt" in refused and "this machine" in here


async def test_a_scheduler_that_fails_is_quoted_and_the_logs_are_still_tried(schedd, folder, log, monkeypatch):
    append(log, whole_life())
    schedd.script("condor_q", "echo 'no queue here' >&2; exit 1")
    monkeypatch.setenv("PATH", schedd.env["PATH"])

    code, lines = await check(folder, source(logs=[log]))

    assert code == 1 and verdicts(lines)[:5] == ["login ok", "scheduler failed", "clock ok", "zone ok", "logs ok"]
    assert "condor_q failed: no queue here" in lines[1][2]


async def test_a_scheduler_without_logs_has_no_steps_for_them(folder):
    text = source("far", scheduler="slurm", ssh=f"127.0.0.1:{free_port()}") + source("here", scheduler="slurm")

    _, lines = await check(folder, text)

    assert said(lines, "clock") and not said(lines, "zone") + said(lines, "logs")


async def test_a_clock_that_is_off_is_a_warning(schedd, folder, monkeypatch):
    schedd.script("date", 'exec /bin/date -d "+1 hour" "$@"')
    monkeypatch.setenv("PATH", schedd.env["PATH"])

    code, lines = await check(folder, source())

    assert code == 0 and lines[2][:2] == ("warning", "clock") and re.match(r"3[56]\d\d s ahead", lines[2][2])


async def test_a_log_that_contradicts_the_zone_fails(folder):
    logs = [CORPUS / "timezone_chicago/job.log"]

    wrong, lines = await check(folder, source(poll_interval="off", logs=logs))
    right, _ = await check(folder, source(poll_interval="off", logs=logs, timezone="America/Chicago"))

    assert (wrong, right) == (1, 0) and "(UTC-6)" in said(lines, "logs") and "`timezone`" in said(lines, "logs")
