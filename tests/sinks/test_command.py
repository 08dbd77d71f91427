"""The `command` sink, running real programs."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.api import http, lines_of
from tests.support.daemon import eventually
from tests.support.logs import append
from tests.support.sink_events import (
    fails,
    holds,
    send_as_digest,
    sink,
    sink_is,
    submitted,
    try_sink,
    wait_until_delivered,
)

RECORD = """
import json, os, sys
seen = {name: value for name, value in os.environ.items() if name.startswith(("JOBTRAIL_", "NOTIFY_"))}
seen |= {"stdin": [json.loads(line) for line in sys.stdin], "arguments": sys.argv[1:]}
print(json.dumps(seen), file=open("runs", "a"))
"""


def script(folder, body):
    (folder / "hook").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "hook").chmod(0o755)
    return ["./hook"]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def test_the_event_is_on_stdin_and_in_variables_and_no_shell_reads_any_of_it(embedded, log, folder, monkeypatch):
    await embedded.follow(log, more=sink("command", command=[sys.executable, "-c", RECORD, "$HOME; *"], on="held"))
    monkeypatch.setenv("NOTIFY_SOCKET", str(folder / "systemd"))

    append(log, holds("1.0", "$(touch pwned); `touch pwned`"))
    await wait_until_delivered(embedded)

    [run], event = lines_of(folder / "runs"), (await http(embedded, "/v1/events")).body["events"][1]
    assert (run["stdin"], run["arguments"]) == ([event], ["$HOME; *"])
    assert (json.loads(run["JOBTRAIL_PROBLEM"]), run["JOBTRAIL_PROBLEM_KIND"]) == (event.pop("problem"), "by_user")
    for name, value in event.items():
        expected = "" if value is None else value if isinstance(value, str) else json.dumps(value)
        assert run[f"JOBTRAIL_{name.upper()}"] == expected
    assert "NOTIFY_SOCKET" not in run and not (folder / "pwned").exists()


async def test_a_digest_is_one_run_with_a_line_for_each_event(embedded, log, folder):
    burst = [fails(f"1.{n}") for n in range(1200)]

    await send_as_digest(embedded, log, burst, "command", command=[sys.executable, "-c", RECORD], on="failed")

    [run] = lines_of(folder / "runs")
    assert (len(run["stdin"]), run["JOBTRAIL_COUNT"]) == (1200, "1200")
    assert run["JOBTRAIL_SUMMARY"].splitlines()[0] == "cluster 1: 1,200 failed (exit 1)"


async def test_a_failure_is_tried_again_and_exit_65_rejects(embedded, log, folder):
    body = "[ -e ok ] || { echo not yet >&2; exit 1; }; [ $JOBTRAIL_JOB != 1.0 ] || exit 65; echo $JOBTRAIL_JOB >>got"
    await embedded.follow(log, more=sink("command", command=script(folder, body)))

    append(log, submitted("1.0"), submitted("2.0"))
    failing = await sink_is(embedded, lambda out: out.last_error)
    (folder / "ok").touch()
    [out] = (await wait_until_delivered(embedded)).sinks

    assert (failing.last_error, out.last_error) == ("exit 1: not yet", "rejected event 1: exit 65")
    assert (folder / "got").read_text() == "2.0\n"


@pytest.mark.parametrize("timeout", [1, 600], ids=["at its deadline", "when the daemon stops"])
async def test_a_program_that_hangs_is_killed_with_its_children(embedded, log, folder, timeout):
    command = script(folder, "sleep 100 & echo $! >pid.new; mv -n pid.new pid; wait")
    await embedded.follow(log, more=sink("command", command=command, timeout=timeout))

    append(log, submitted("1.0"))
    await eventually((folder / "pid").exists)
    await (sink_is(embedded, lambda out: "timed out" in (out.last_error or "")) if timeout == 1 else embedded.stop())

    await eventually(lambda: not is_running((folder / "pid").read_text().strip()))


async def test_a_program_may_ignore_its_input_print_a_lot_and_leave_a_child(embedded, log, folder):
    command = script(folder, "head -c 5000000 /dev/zero; (until [ -e over ] || [ ! -e hook ]; do sleep 0.1; done) &")
    await embedded.follow(log, more=sink("command", command=command, digest=0.1))

    append(log, *(submitted(f"1.{n}") for n in range(1000)))
    [out] = (await wait_until_delivered(embedded)).sinks
    (folder / "over").touch()

    assert out.last_error is None


async def test_sink_test_shows_what_the_program_said_or_why_it_did_not_start(folder):
    said = await try_sink(folder, sink("command", command=script(folder, "echo got $JOBTRAIL_TO")))
    missing = await try_sink(folder, sink("command", command=["./nothing"]))

    assert said == (0, "out took the sample: exit 0: got failed\n", "")
    assert missing.code == 1 and "No such file or directory: './nothing'" in missing.stderr
