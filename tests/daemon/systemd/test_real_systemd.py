"""The installed wheel under a real systemd: Debian 13's, beside a real HTCondor and OpenSSH, and Debian 12's 252."""

import asyncio
import json
import re

import pytest

from monitor.daemon.repeat_limiter import BURST
from tests.support.api import lives, logs_only
from tests.support.daemon import eventually, without_announcements
from tests.support.logs import submit, whole_life
from tests.support.systemd_machine import booted

CONFIG, DROP_IN = "/etc/jobtrail/jobtrail.toml", "/etc/systemd/system/jobtrail.service.d/test.conf"
QUIET = without_announcements(logs_only("/tmp/logs"))
_RESET = f"""
systemctl stop jobtrail.socket jobtrail || true
rm -rf /etc/jobtrail /var/lib/jobtrail /tmp/logs {DROP_IN}; mkdir /tmp/logs
journalctl --rotate --vacuum-time=1us 2>&1
"""


@pytest.fixture(scope="module", params=["13", "12"], ids="debian{}".format)
def booted_machine(request, pool, wheel, tmp_path_factory):
    """`pool` builds the folder that it boots from."""
    with booted(pool.env | {"DEBIAN": request.param}, wheel, tmp_path_factory.mktemp("wheels")) as machine:
        yield machine


@pytest.fixture
async def machine(booted_machine):
    """With the service installed, and not started."""
    await booted_machine.run(f"{_RESET}umask 077; jobtrail service install; systemd-sysusers; systemctl daemon-reload")
    yield booted_machine
    print(await booted_machine.run("journalctl -n 100 -u jobtrail -u 'user@*' --no-pager"))


async def start(machine, config=QUIET):
    await machine.write(CONFIG, config)
    await machine.run("systemctl start jobtrail")


async def follow_the_steps(machine, user, *flags, but=None):
    """Those that `service install` prints."""
    steps = re.findall(r"(?m)^  (\S.*)", await machine.run(f"jobtrail service install {' '.join(flags)}", user))
    return await machine.run("\n".join(step for step in steps if not (but and but in step)), user)


async def story(machine, job, user="root"):
    """Its statuses and what told of each, once it has succeeded."""
    await machine.run(f"jobtrail wait --timeout 100 {job}", user)
    events = map(json.loads, (await machine.run(f"jobtrail events --json {job}", user)).splitlines())
    return [(event["to"], event["via"]) for event in events if event["type"] == "job.transition"]


async def test_the_printed_steps_lead_to_a_job_followed_over_ssh_with_a_key_that_only_root_can_read(machine):
    keys = machine.source_keys.replace("\n", r"\n")
    await machine.run(f"""
        ssh-keygen -q -t ed25519 -N '' -f /etc/jobtrail/credentials/ssh_key
        cat /etc/jobtrail/credentials/ssh_key.pub >>/home/bob/.ssh/authorized_keys
        ssh -F /etc/jobtrail/ssh_config -o StrictHostKeyChecking=accept-new bob@localhost true
        sed -i 's/^#ssh = .*/ssh = "bob@localhost"/; s|^poll_interval.*|{keys}|' {CONFIG}
        echo '[sources.own]\nssh = "bob@localhost"\nssh_config = "ssh_config"\ntransport = "openssh"' >>{CONFIG}
        echo '{machine.source_keys}' >>{CONFIG}
    """)
    job = await machine.submit("bob")

    assert "ok       login      bob on bob@localhost" in await follow_the_steps(machine, "root")

    for source in ("ap", "own"):
        assert await story(machine, f"{source}/{job}") == [("idle", "log"), ("running", "log"), ("completed", "log")]
    assert (await machine.attempt("cat /etc/jobtrail/credentials/ssh_key", "jobtrail")).code
    assert await machine.run("systemctl is-enabled jobtrail jobtrail.socket") == "enabled\nenabled"
    await machine.run("systemd-analyze security --threshold=25 jobtrail")


@pytest.mark.parametrize("booted_machine", ["13"], ids="debian{}".format, indirect=True)
async def test_it_follows_local_jobs_and_logs_and_answers_its_group_alone(machine):
    await machine.run("chmod 755 /home/alice; usermod -aG jobtrail zsh")
    await start(machine, '[sources.ap]\nowners = ["alice"]\n')

    assert await story(machine, await machine.submit("alice")) == [
        ("idle", "log"),
        ("running", "log"),
        ("completed", "log"),
    ]

    await machine.until("systemctl status jobtrail | grep -E 'Status: \"[0-9]+ jobs?: [0-9]+ completed\"'")
    assert "completed" in await machine.run("jobtrail jobs", "zsh")
    assert "may not use /run/jobtrail/jobtrail.sock" in (await machine.attempt("jobtrail jobs", "bob")).stderr


async def test_reload_applies_a_sink_with_a_secret_and_fails_on_a_bad_config_and_a_subscriber_stays(machine):
    await machine.write("/etc/jobtrail/credentials/hook", "http://127.0.0.1:9/secret-token\n")
    await start(machine)
    subscriber = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('/run/jobtrail/jobtrail.sock'); "
    subscriber += r"s.send(b'GET /v1/events HTTP/1.1\r\nHost: x\r\nAccept: text/event-stream\r\n\r\n'); "
    subscriber += (
        "lines = s.makefile(); next(lines); open('/tmp/logs/in', 'w'); print(next(x for x in lines if 'data' in x))"
    )
    listening = asyncio.create_task(machine.run(f'timeout 100 python3 -c "{subscriber}"'))
    await machine.until("test -e /tmp/logs/in")
    pid = await machine.show("MainPID")

    hook = '[sinks.hook]\ntype = "webhook"\nurl_file = "credentials/hook"\nbackfill = true\n'
    await machine.write(CONFIG, QUIET + hook)
    await machine.run("systemctl reload jobtrail; jobtrail status | grep hook")
    await machine.write(CONFIG, "[sink.hook]")
    assert (await machine.attempt("systemctl reload jobtrail")).code
    await machine.until("systemctl status jobtrail | grep 'Status.*config not reloaded.*Did you mean'")
    await machine.write("/tmp/logs/a.log", submit("7.0").decode())

    assert '"job":"7.0"' in await listening and await machine.show("MainPID") == pid
    await machine.until("journalctl -u jobtrail -p warning | grep sink=hook")
    assert "secret-token" not in json.dumps(await machine.journal())
    [error] = await machine.journal("JOBTRAIL_EVENT=config was not reloaded, and the old one stays")
    assert error["PRIORITY"] == "3"


async def test_sinks_write_to_its_own_folder_and_elsewhere_once_a_drop_in_allows_it(machine):
    await machine.write("/etc/jobtrail/credentials/token", "secret-token")
    await machine.write("/tmp/logs/a.log", whole_life().decode())
    sinks = """
        [sinks.home]
        type = "jsonl"
        path = "~/jobs.jsonl"
        [sinks.outside]
        type = "jsonl"
        path = "/srv/jobs/jobs.jsonl"
        [sinks.program]
        type = "command"
        command = ["sh", "-c", 'cat "$CREDENTIALS_DIRECTORY/credentials_token" >$JOBTRAIL_TO']
        workdir = "~"
        backfill = true
    """
    await machine.run("install -d -o jobtrail /srv/jobs")
    await start(machine, QUIET + sinks)

    await machine.until("cd /var/lib/jobtrail; grep completed jobs.jsonl; grep secret-token completed")
    await machine.until("jobtrail status | grep 'Read-only'")
    await machine.write(DROP_IN, "[Service]\nReadWritePaths=/srv/jobs\n")
    await machine.run("systemctl daemon-reload; systemctl restart jobtrail")
    await machine.until("cmp /srv/jobs/jobs.jsonl /var/lib/jobtrail/jobs.jsonl")


async def test_a_client_starts_it_and_waits_through_a_restart_and_a_kill(machine):
    await machine.write("/tmp/logs/a.log", whole_life().decode())
    await machine.write(CONFIG, QUIET)
    # Without any such folder, as after an install by hand.
    await machine.run("rmdir /etc/jobtrail/credentials; systemctl start jobtrail.socket")
    assert await machine.show("ActiveState") == "inactive"

    await machine.run("jobtrail wait 1.0")
    await machine.run("systemctl restart --no-block jobtrail; jobtrail status; systemctl start jobtrail")
    await machine.run("systemctl kill --kill-whom=main -s KILL jobtrail; jobtrail status")

    assert await machine.show("NRestarts") == "1" and len(await story(machine, "1.0")) == 3


async def test_the_watchdog_restarts_a_frozen_daemon(machine):
    await machine.write(DROP_IN, "[Service]\nWatchdogSec=5\n")
    await machine.run("systemctl daemon-reload")
    await start(machine)
    frozen = await machine.show("MainPID")

    await machine.run(f"kill -STOP {frozen}")

    await machine.until("journalctl -u jobtrail | grep 'Watchdog timeout'")
    await machine.until("jobtrail status")
    assert await machine.show("MainPID") not in (frozen, "0")


async def test_a_bad_config_is_an_error_in_the_journal_and_no_cause_to_restart(machine):
    await machine.write(CONFIG, "[sources.ap]\npol_interval = 1\n")
    await machine.run("systemctl start jobtrail.socket")

    assert (await machine.attempt("jobtrail status")).code == 3

    await machine.until("systemctl is-failed jobtrail")
    await machine.until("journalctl -u jobtrail -p err | grep 'Did you mean'")
    assert [await machine.show(key) for key in ("ExecMainStatus", "NRestarts", "SubState")] == ["2", "0", "failed"]
    await start(machine)


async def test_entries_have_fields_and_priorities_and_a_catch_up_does_not_flood(machine):
    await machine.write("/tmp/logs/old.log", lives(200).decode())
    far = '[sources.far]\nssh = "127.0.0.1:9"\n'
    await start(machine, QUIET + far + '[sinks.all]\ntype = "log"\non = ["idle", "running", "completed"]\n')

    async def all_are_told_of():
        entries = await machine.journal("JOBTRAIL_EVENT=job.transition")
        return sum(int(entry.get("JOBTRAIL_LEFT_OUT", 1)) for entry in entries) == 600 and entries

    entries = await eventually(all_are_told_of, 60, pause=1)
    assert len(entries) <= 2 * (BURST + 1)
    assert [entries[0][key] for key in ("PRIORITY", "JOBTRAIL_JOB", "JOBTRAIL_TO")] == ["6", "1.0", "idle"]
    down = (await machine.journal("JOBTRAIL_SOURCE=far"))[0]
    assert (down["PRIORITY"], down["SYSLOG_IDENTIFIER"]) == ("4", "jobtrail")
    assert down["MESSAGE"].startswith("source is down") and "Can't reach" in down["JOBTRAIL_REASON"]


async def test_root_backs_up_and_restores_the_service_as_the_manual_says(machine):
    await machine.write("/tmp/logs/a.log", whole_life().decode())
    await start(machine)
    await machine.run("""
        jobtrail wait 1.0
        jobtrail backup --state-dir /var/lib/jobtrail --force /var/backups/jobtrail.db
        systemctl stop jobtrail.socket jobtrail
        rm -r /tmp/logs/a.log /var/lib/jobtrail
        jobtrail restore --state-dir /var/lib/jobtrail /var/backups/jobtrail.db
        systemctl start jobtrail
    """)

    assert len(await story(machine, "1.0")) == 3


async def test_a_user_runs_their_own_over_ssh_and_their_commands_prefer_it_to_the_systems(machine):
    await start(machine)
    # loginctl can't enable lingering in a container. This is what it would do.
    await machine.run("usermod -aG jobtrail chaos; systemctl start user@$(id -u chaos)")
    own = """ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cat .ssh/id_ed25519.pub >>.ssh/authorized_keys
        ssh -o StrictHostKeyChecking=accept-new localhost true"""
    await machine.run(own, "chaos")
    config = f'[sources.mine]\nssh = "localhost"\ntransport = "openssh"\n{machine.source_keys}'
    await machine.write(".config/jobtrail/jobtrail.toml", config, "chaos")
    assert "--user" in (await machine.attempt("jobtrail service install", "chaos")).stderr
    assert "mine" not in await machine.run("jobtrail status", "chaos")

    await follow_the_steps(machine, "chaos", "--user", but="enable-linger")

    assert (await story(machine, await machine.submit("chaos"), "chaos"))[-1] == ("completed", "log")
    await machine.run("systemctl --user reload jobtrail; test -s .local/state/jobtrail/jobtrail.db", "chaos")
    # As from cron.
    assert "mine" in await machine.run("env -u XDG_RUNTIME_DIR jobtrail status", "chaos")
    await machine.run("systemctl --user stop jobtrail.socket jobtrail", "chaos")
    assert "mine" not in await machine.run("jobtrail status", "chaos")


LOCAL_JOBS = "jobtrail submit --count 2 -- sh -c 'until [ -e go ]; do sleep 0.1; done; touch ran$JOBTRAIL_INDEX'"


async def test_local_jobs_outlive_a_restart_and_a_stop_of_the_users_service(machine):
    await machine.run("systemctl start user@$(id -u alice)")
    await machine.write(".config/jobtrail/jobtrail.toml", '[sources.lab]\nscheduler = "local"\ncpus = 1\n', "alice")
    await follow_the_steps(machine, "alice", "--user", but="enable-linger")
    assert "killed when you log out" in await machine.run(f"{LOCAL_JOBS} 2>&1", "alice")
    await machine.until("jobtrail jobs 1.0 | grep running", "alice")

    await machine.run("systemctl --user restart jobtrail; systemctl --user stop jobtrail.socket jobtrail", "alice")
    await machine.run("touch go", "alice")
    await machine.until("test -e ran1", "alice")
    await machine.run("systemctl --user start jobtrail", "alice")

    for job in ("1.0", "1.1"):
        assert await story(machine, job, "alice") == [("idle", "log"), ("running", "log"), ("completed", "log")]
    await machine.run("systemctl --user stop jobtrail.socket jobtrail", "alice")


async def test_the_systems_service_refuses_local_jobs_which_it_would_kill_and_says_why(machine):
    await start(machine, '[sources.lab]\nscheduler = "local"\n')

    refused = await machine.attempt("cd /tmp; jobtrail submit -- true", "jobtrail")

    assert refused.code == 2 and "Nothing was submitted" in refused.stderr
    assert "systemd kills all of a service's processes" in refused.stderr and "--user" in refused.stderr


async def test_over_ssh_to_a_machine_that_kills_a_logins_processes_local_jobs_need_lingering(machine):
    kills = "/etc/systemd/logind.conf.d/test.conf"
    await machine.write(kills, "[Login]\nKillUserProcesses=yes\n")
    await machine.run("""
        ssh-keygen -q -t ed25519 -N '' -f /etc/jobtrail/credentials/ssh_key
        cat /etc/jobtrail/credentials/ssh_key.pub >>/home/bob/.ssh/authorized_keys
        ssh -F /etc/jobtrail/ssh_config -o StrictHostKeyChecking=accept-new bob@localhost true
        systemctl restart systemd-logind
    """)
    try:
        source = 'scheduler = "local"\ncpus = 1\nssh = "bob@localhost"\nssh_config = "ssh_config"'
        await start(machine, f"[sources.box]\n{source}\n")
        assert "loginctl enable-linger" in (await machine.attempt(LOCAL_JOBS, "jobtrail")).stderr

        # loginctl can't enable lingering in a container. This is what it would write.
        await machine.write("/var/lib/systemd/linger/bob", "")
        await machine.run(LOCAL_JOBS, "jobtrail")
        await machine.run("systemctl stop jobtrail.socket jobtrail")
        await machine.until("! systemctl list-units 'session-*.scope' | grep bob")
        await machine.run("touch go", "bob")

        await machine.until("test -e ran1", "bob")
    finally:
        await machine.run(f"rm -f {kills} /var/lib/systemd/linger/bob; systemctl restart systemd-logind")
