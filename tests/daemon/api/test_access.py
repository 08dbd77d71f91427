"""Who may do what, and what other people's text can't do."""

import json
import re
import stat

import pytest

from tests.support.api import SSE, assert_refused, delivered, jsonl_sink, logs_only, needs, needs_root, request
from tests.support.daemon import jobtrail, run_command
from tests.support.logs import append, held, submit, whole_life
from tests.support.other_user import GROUP, NOBODY, as_nobody, curl_as_nobody, jobtrail_as_nobody
from tests.support.recorded_schedd import ad

OUTSIDE_GID = 54321


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.slow
async def test_the_state_folder_and_the_socket_are_private_whatever_the_umask(daemon, log):
    daemon.prefix = "sh", "-c", 'umask 0; exec "$@"', "sh"
    daemon.state_dir.mkdir(0o755)

    await daemon.follow(log)

    assert mode(daemon.state_dir) == mode(daemon.socket.parent) == 0o700
    files = [*daemon.state_dir.iterdir(), *daemon.socket.parent.iterdir()]
    assert {"jobtrail.db", "jobtrail.db-wal", "j.sock"} <= {path.name for path in files}
    assert {mode(path) for path in files} == {0o600}


async def test_a_folder_that_is_for_other_things_too_keeps_its_mode(embedded, log):
    for path, wanted in [(embedded.state_dir, 0o755), (embedded.socket.parent, 0o1777)]:
        path.mkdir()
        path.chmod(wanted)
    (embedded.state_dir / "thesis.tex").touch()

    await embedded.follow(log)

    assert (mode(embedded.state_dir), mode(embedded.socket.parent)) == (0o755, 0o1777)
    assert mode(embedded.state_dir / "jobtrail.db") == mode(embedded.socket) == 0o600


@needs_root
@needs("setpriv")
@needs("curl")
class TestOtherUsers:
    @pytest.fixture(autouse=True)
    def _reachable(self, folder, log):
        folder.chmod(0o755)
        append(log, whole_life())

    async def test_by_default_another_user_cannot_connect(self, embedded, log):
        await embedded.follow(log)

        assert (await curl_as_nobody(NOBODY.pw_gid, embedded, "/v1/jobs")).code == 7
        assert_refused(await jobtrail_as_nobody(NOBODY.pw_gid, "jobs", "--socket", embedded.socket), 3, "socket_group")

    @pytest.mark.parametrize("socket_folder", ["run", "state"])
    async def test_the_socket_group_may_read_but_not_track_or_open_the_store(self, embedded, log, socket_folder):
        embedded.move_socket(log.parent / socket_folder / "j.sock")
        await embedded.follow(log, more=f'[daemon]\nsocket_group = "{GROUP}"\n')

        read = await curl_as_nobody(NOBODY.pw_gid, embedded, "/v1/summary")
        change = await curl_as_nobody(NOBODY.pw_gid, embedded, "/v1/track", "-d", json.dumps({"paths": [f"{log}.2"]}))
        peek = await run_command(*as_nobody(NOBODY.pw_gid), "cat", embedded.state_dir / "jobtrail.db")

        assert read.records[0]["total"] == 1
        assert change.records[0]["status"] == 403 and not (await embedded.source()).problems
        assert peek.code == 1 and "Permission denied" in peek.stderr
        assert (await curl_as_nobody(OUTSIDE_GID, embedded, "/v1/summary")).code == 7

    async def test_a_group_member_is_told_who_may_track_and_is_shut_out_when_the_key_goes(self, embedded, log):
        await embedded.follow(log, more=f'[daemon]\nsocket_group = "{GROUP}"\n')

        refused = await jobtrail_as_nobody(NOBODY.pw_gid, "track", log, "--socket", embedded.socket)
        await embedded.stop()
        await embedded.follow(log)

        assert_refused(refused, 2, "Only the user that the daemon runs as")
        assert (await curl_as_nobody(NOBODY.pw_gid, embedded, "/v1/jobs")).code == 7

    async def test_a_daemon_is_refused_a_group_or_a_folder_that_is_not_its_own(self, folder, log):
        (folder / "c.toml").write_text(f'[daemon]\nsocket_group = "{GROUP}"\n' + logs_only(log))

        assert_refused(
            await jobtrail_as_nobody(OUTSIDE_GID, "run", "--config", folder / "c.toml"), 2, "not in the group"
        )
        assert_refused(await jobtrail_as_nobody(NOBODY.pw_gid, "run", "--config", folder / "c.toml"), 2, "--state-dir")


NASTY = "a\x1b[2Jb\x1b]0;title\x07c\x9b31md\x08e\x7ff\u202eg"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.mark.slow
async def test_control_characters_never_reach_a_terminal_and_json_still_has_them(daemon, schedd, folder):
    log, archive = folder / f"{NASTY}.log", folder / "events.jsonl"
    append(log, submit("1.0"), held("1.0", reason=NASTY), f"{NASTY}\n...\n".encode(), submit("3.0"))
    schedd.answer(queue=[ad("2.0", 5, HoldReason=f"{NASTY}\r\nforged line", JobBatchName=NASTY)])
    sinks = jsonl_sink(archive) + '[sinks.diary]\ntype = "log"\n'
    await daemon.start_with(f"[sources.ap]\nlogs = [{json.dumps(str(log))}, {json.dumps(NASTY)}]\n{sinks}")
    await daemon.client.refresh()
    schedd.script("condor_q", f"echo '{NASTY}' >&2; exit 1")
    await delivered(daemon, (await daemon.client.refresh()).last_seq)

    commands = ["jobs", "show 1.0", "events", "status", "jobs --json", "status --json", f"jobs --batch x{NASTY}"]
    results = {command: await daemon.cli(*command.split()) for command in commands}
    results["config"] = await jobtrail("config", "check", folder / "jobtrail.toml")
    results["usage"] = await jobtrail("status", NASTY)
    shown = {command: result.stdout + result.stderr for command, result in results.items()}
    async with request(daemon, "/v1/jobs") as page, request(daemon, "/v1/events", headers=SSE) as stream:
        shown |= {"page": await page.text(), "stream": (await stream.content.readuntil(b"title")).decode()}
    shown |= {"log": daemon.output, "archive": archive.read_text()}

    for where, text in shown.items():
        assert "title" in text and not CONTROL.search(text) and "\nforged" not in text, where
    assert results["jobs --json"].records[1]["batch"] == NASTY
