"""What `show`, `events` and `status` say."""

from datetime import UTC, datetime

import pytest

from monitor.cli import render
from monitor.model.records import Event
from monitor.model.responses import Health, Rejection, SinkHealth
from tests.support.campaigns import ended, over_memory
from tests.support.logs import START, append, evicted, execute, sample, submit
from tests.support.recorded_schedd import ad

NOON = datetime(2026, 1, 10, 12, tzinfo=UTC)


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


async def test_it_shows_each_attempt_and_a_few_samples_with_the_peak(embedded, log):
    readings = [sample(at=101 + n, megabytes=2048 if n == 17 else 100 + n) for n in range(50)]
    append(log, submit(), execute(host="a"), sample(), evicted(at=61), execute(at=100, host="b"), *readings)
    append(log, ended("1.0", 400, code=3, cpu=250, memory=149), submit("2.0"), execute("2.0"), over_memory("2.0"))
    await embedded.follow(log)

    lines = squeezed((await embedded.cli("show", "1.0")).stdout)

    attempts, samples = (
        lines.index("ATTEMPT HOST LASTED CPU MEMORY DISK END"),
        lines.index("SAMPLE MEMORY MEMORY / REQUEST"),
    )
    assert lines[attempts + 1 : samples - 1] == [
        "01-10 12:00:01 a 0:01:00 5 MiB evicted",
        "01-10 12:01:40 b 0:05:00 0:04:10 2 GiB 2 MiB failed",
    ]
    assert len(lines[samples + 1 :]) <= 13 and f"2026-01-10 12:01:58 2 GiB 200% {'#' * 20}" in lines
    assert "jobtrail release local/2.0 --memory 2G" in (await embedded.cli("show", "2.0")).stdout


@pytest.mark.slow
async def test_a_failure_comes_with_the_end_of_its_stderr_or_with_why_not(daemon, schedd, folder):
    (folder / "1.err").write_text("".join(f"line {n}\n" for n in range(50)) + "\x1b[2Jbad\tend\n")
    failed = {"ExitCode": 1, "Iwd": str(folder), "submitted": START}
    schedd.answer(history=[ad("1.0", 4, Err="1.err", **failed), ad("2.0", 4, Err="gone.err", **failed)])
    await daemon.start()
    await daemon.client.refresh()

    there, gone = await daemon.cli("show", "1.0"), await daemon.cli("show", "2.0")

    assert squeezed(there.stdout)[-11:] == [
        "The end of its stderr:",
        *(f"line {n}" for n in range(41, 50)),
        r"\x1b[2Jbad end",
    ]
    assert gone.code == 0 and "is failed" in gone.stdout and "can't be read" in gone.stdout
    assert (await daemon.cli("show", "1.0", "--json")).records[0]["stderr_lines"][0] == "line 41"


def test_alerts_and_finished_groups_read_as_sentences(capsys):
    common = {"time": NOON, "source": "ap"}
    render.write_event(Event(type="job.alert", job="1.0", alert="held_too_long", reason="held for 2h", **common))
    counts = {"completed": 9, "failed": 1}
    render.write_event(Event(type="group.finished", kind="batch", name="a\n", counts=counts, success=False, **common))
    assert [line.split(" ", 3)[3] for line in squeezed(capsys.readouterr().out)] == [
        "ap/1.0 job.alert held_too_long: held for 2h",
        r"ap group.finished batch a\n failed. 10 jobs: 9 completed, 1 failed",
    ]


def test_a_sink_that_waits_for_its_digest_is_told_from_one_in_trouble(capsys):
    refusal = Rejection(seq=7, time=NOON, job="1.0", reason="422")
    sinks = [
        SinkHealth(name="mail", type="notify", lag=3, last_error=None, digest_due=NOON),
        SinkHealth(name="hook", type="webhook", lag=9, last_error="503", failing_since=NOON, warning="Soon lost."),
        SinkHealth(name="api", type="webhook", lag=0, last_error="422", rejected=1, kept=1, rejections=[refusal]),
    ]
    render.write_health(Health(version="1", store_id="", store_error=None, last_seq=9, sources=[], sinks=sinks), {})
    text = "\n".join(squeezed(capsys.readouterr().out))
    for words in (
        "mail notify 3 digest at ",
        "hook webhook 9 failing since ",
        ": 503\napi webhook 0 up to date, 1 rejected",
    ):
        assert words in text
    assert text.splitlines()[-3:] == [
        "hook: Soon lost.",
        "api: rejected event 7 of 1.0: 422",
        "api: 1 rejected event is kept. To send again: jobtrail sink resend api",
    ]
