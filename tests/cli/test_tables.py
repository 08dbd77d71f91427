"""What people see in a real terminal of 80 columns."""

import os
import re
import shlex

import pytest

from tests.support.api import lives
from tests.support.daemon import jobtrail
from tests.support.logs import append
from tests.support.recorded_schedd import RecordedSchedd, ad

REASON = "Error from slot1@node7.example.org: the job has gone over its memory limit of 2048 megabytes [bold]again"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["jobs", "events", "show 123456.0", "status"])
async def test_tables_fit_and_keep_every_id_status_and_reason_whole(embedded, folder, monkeypatch, terminal, command):
    schedd = RecordedSchedd(folder / "schedd")
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    names = {"JobBatchName": "calibration-of-the-forward-calorimeter-2026", "DAGNodeName": "reconstruct_" * 4}
    held = ad("123456.0", 5, Owner="alexandra", HoldReason=REASON, HoldReasonCode=34, DAGManJobId=7, **names)
    schedd.answer(queue=[held, ad("123456.1000", 7, Owner="bob", JobBatchName="宽字符" * 9)])
    sink = '[sinks.archive]\ntype = "jsonl"\npath = "/dev/null/a-folder-that-can-never-be-made/events.jsonl"\n'
    await embedded.start_with(f'[sources.access-point]\nowners = ["*"]\n{sink}')

    lines = await terminal.run(*command.split(), "--socket", embedded.socket)

    text = " ".join(" ".join(lines).split())
    assert max(len(line) + len(re.findall("[宽字符]", line)) for line in lines) <= 80, "\n".join(lines)
    if command == "status":
        assert "1 held, 1 suspended" in text and "Not a directory" in text
    else:
        assert "123456.0" in text and REASON in text
    if command == "jobs":
        assert re.search(r"123456\.1000 suspended \d\d-\d\d \d\d:\d\d:\d\d bob", text)


async def test_a_long_table_is_cut_says_so_and_has_colour(embedded, log, terminal):
    append(log, lives(600))
    await embedded.follow(log)

    lines = await terminal.run("jobs", "--socket", embedded.socket)

    assert len(lines) == 503 and lines[-2] == "600 jobs: 600 completed" and "first 500" in lines[-1]
    assert "\x1b[32mcompleted" in (await terminal.shows("ended with", "-e"))[1]


@pytest.mark.slow
async def test_in_a_terminal_the_demo_stays_to_be_asked_until_ctrl_c(terminal):
    await terminal.start("demo")
    *lines, suggestion = await terminal.shows("--socket")
    _, *arguments = shlex.split(suggestion)

    shown = await jobtrail(*arguments)
    await terminal.tmux("send-keys", "C-c")

    assert max(map(len, lines)) <= 80, "\n".join(lines)
    assert shown.code == 0 and "is completed" in shown.stdout
    assert (await terminal.shows("ended with"))[-1].endswith("ended with 0")
    assert not os.path.exists(os.path.dirname(arguments[-1]))
