"""A sink gets a job's command and stderr only if its key `include` asks for them."""

import time

import pytest

from monitor.daemon import config
from monitor.sinks.delivery.loop import Delivery
from monitor.store.database import Database
from tests.support.logs import append
from tests.support.recorded_schedd import ad
from tests.support.sink_events import fails, holds, sink, sink_is, try_sink, wait_until_delivered

NOT_STARTED = "Error from slot1@node7: Failed to execute '/fit.sh' with arguments --token hunter2: (errno=2: 'No file')"


@pytest.fixture
def fail_a_job(embedded, schedd, log, folder, monkeypatch):
    """Starts the daemon with these sinks, and has a job fail whose log comes before its ad."""
    monkeypatch.setenv("PATH", schedd.env["PATH"])

    async def fail(sinks):
        await embedded.start_with(f'[sources.local]\npoll_interval = "1h"\nlogs = ["{log}"]\n{sinks}')
        (folder / "err").write_text("Traceback (most recent call last):\nKeyError: 'energy'\n")
        described = {"Cmd": "/fit.sh", "Arguments": "--mass 900", "Iwd": str(folder), "Err": "err", "ExitCode": 1}
        schedd.answer(history=[ad("1.0", 4, int(time.time()) + 1, **described)])
        append(log, fails("1.0"))
        await embedded.reaches("1.0", "failed")
        await wait_until_delivered(embedded)

    return fail


@pytest.mark.slow
async def test_each_sink_gets_the_parts_that_it_asks_for(fail_a_job, receiver, mailbox, folder):
    await fail_a_job(
        sink("webhook", url=receiver.url, on="failed", include="stderr")
        + sink("notify", "mail", url=mailbox.url, digest=0.1, include=["command", "stderr"])
        + sink("jsonl", "file", path="all.jsonl", digest=0.1)
    )

    [event], [text], archive = receiver.events, mailbox.texts, (folder / "all.jsonl").read_text()
    assert event["stderr_line"] == "KeyError: 'energy'" and "command" not in event
    assert text.splitlines()[-3:-1] == ["→ 1 × KeyError: 'energy'", "→ 1.0 ran: /fit.sh --mass 900"]  # noqa: RUF001
    assert "failed" in archive and "energy" not in archive and "mass" not in archive


async def test_a_reason_that_quotes_the_command_does_so_only_for_a_sink_that_asks(embedded, log, receiver, folder):
    plain = sink("jsonl", "file", path="all.jsonl")
    await embedded.follow(log, more=sink("webhook", url=receiver.url, on="held", include="command") + plain)

    append(log, holds("1.0", NOT_STARTED, code=6))
    await wait_until_delivered(embedded)

    archive = (folder / "all.jsonl").read_text()
    assert receiver.events[0]["reason"] == NOT_STARTED
    assert "Failed to execute" in archive and "hunter2" not in archive and "fit.sh" not in archive


async def test_a_rejected_event_is_sent_again_with_only_what_the_sink_asks_for_now(embedded, log, receiver):
    receiver.answer = lambda _: 422
    await embedded.follow(log, more=sink("webhook", url=receiver.url, on="held", include="command"))
    append(log, holds("1.0", NOT_STARTED, code=6))
    await sink_is(embedded, lambda out: out.kept)
    await embedded.stop()
    receiver.answer = lambda _: 200

    await embedded.follow(log, more=sink("webhook", url=receiver.url, on="held"))
    await embedded.client.resend("out")

    assert [b"hunter2" in each.body for each in receiver.requests] == [True, False]


async def test_other_users_do_not_see_an_answer_that_may_quote_the_command(embedded, log, folder):
    append(log, holds("1.0", NOT_STARTED, code=6))
    quoting = ["sh", "-c", 'echo "$JOBTRAIL_REASON"; exit 65']
    await embedded.follow(log, more=sink("command", command=quoting, on="held", include="command", backfill=True))
    await wait_until_delivered(embedded)
    await embedded.stop()

    async with Database.open(embedded.state_dir / "jobtrail.db") as db:
        delivery = await Delivery.load("out", config.load(folder / "embedded.toml").sinks["out"], db)

    assert "hunter2" in repr(delivery.health()) and "hunter2" not in repr(delivery.health(for_own_user=False))


async def test_a_part_that_is_misspelt_is_refused(folder):
    result = await try_sink(folder, sink("log", include=["stdrr"]))

    assert result.code == 2 and 'Did you mean "stderr"?' in result.stderr
