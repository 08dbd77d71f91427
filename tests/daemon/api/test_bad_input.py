"""Each mistake gets one line that says what to do, and the documented exit code."""

import os

import pytest

from tests.support.api import assert_refused
from tests.support.daemon import jobtrail

LONG = "s" * 120
NOT_UTF8 = os.fsdecode(b"\xff")


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("jobs 1.x", 2, "Write 123 for a cluster"),
        ("jobs --status runing", 2, 'Did you mean "running"'),
        ("jobs --since lately", 2, "Write 2h"),
        (f"show {NOT_UTF8}", 2, "not a job id"),
        ("jobs --colour", 2, "jobtrail jobs --help"),
        ("--colour", 2, "jobtrail --help"),
        ("jbos", 2, "jobtrail --help"),
        ("jobs", 3, "jobtrail run"),
        ("events --follow", 3, "jobtrail run"),
        ("status --socket file", 3, "jobtrail run"),
        (f"status --socket {LONG}", 2, "Give a shorter one"),
        (f"run --socket {LONG}", 2, "Give a shorter one"),
        ("run --socket file", 2, "is not a socket"),
        ("run --socket file/a.sock", 2, "Give another with --socket"),
        ("run --state-dir file", 2, "Give another with --state-dir"),
        ("run --poll-interval soon", 2, "not a duration"),
        ("run --poll-interval 0", 2, '"off"'),
        (f"run {NOT_UTF8}.log", 2, "a glob that matches it"),
        ("run --config absent.toml", 2, "Check the path"),
        ("run --config file", 2, '[sources.ap] has no key "pol_interval". Did you mean "poll_interval"?'),
        ("config check file", 2, '[sources.ap] has no key "pol_interval". Did you mean "poll_interval"?'),
        ("config check", 2, ".config/jobtrail/jobtrail.toml"),
    ],
    ids=lambda value: ascii(value)[:32],
)
async def test_a_mistake_gets_one_line_and_its_exit_code(folder, command, code, words):
    text = '[sources.ap]\npol_interval = "5s"\n'
    (folder / "file").write_text(text)

    result = await jobtrail(*command.split(), cwd=folder, env=os.environ | {"JOBTRAIL_SOCKET": "absent.sock"})

    assert_refused(result, code, words)
    assert (folder / "file").read_text() == text


async def test_no_command_prints_the_help():
    result = await jobtrail()

    assert result.code == 2 and "Commands:" in result.stderr
