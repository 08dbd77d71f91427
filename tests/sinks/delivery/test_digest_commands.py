"""A digest's command reaches the jobs that it speaks of, and no others."""

import re
import shlex
import time

import pytest

from monitor.rules.advice import groups
from tests.support.logs import append, held, now, released
from tests.support.recorded_schedd import ad
from tests.support.sink_events import OVER_MEMORY, holds, send_as_digest, sink, submitted, wait_until_delivered

REASON = OVER_MEMORY.format(n=1)


@pytest.fixture(autouse=True)
def _few_ids(monkeypatch):
    """A selector is preferred to more than four ids."""
    monkeypatch.setattr(groups, "SHORT_IDS_LENGTH", 45)


async def reached_by(daemon, text):
    """Returns the jobs that the selector of the first command in this text means."""
    selector = re.search(r"jobtrail release (.*) --memory \d+G", text)[1]
    return [job["job"] for job in (await daemon.cli("jobs", *shlex.split(selector), "--json")).records]


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 12])
async def test_it_leaves_out_the_rest_of_the_cluster(embedded, log, mailbox, count):
    meant = [f"1.{n}" for n in range(count)]
    others = holds("1.50"), submitted("1.51"), holds("1.52", REASON), released("1.52", now() + 2)

    await send_as_digest(embedded, log, [*(holds(job, REASON) for job in meant), *others], "notify", url=mailbox.url)

    assert await reached_by(embedded, mailbox.texts[0]) == meant


@pytest.mark.parametrize(("name", "other"), [("ok?", "oks"), ("a@b #1 [x]_*", "a@b #1 x_y"), ("-it's", "its")])
async def test_it_leaves_out_a_batch_that_the_name_matches_as_a_pattern(embedded, log, mailbox, name, other):
    meant = [f"{n}.0" for n in range(1, 13)]
    events = [*(holds(job, REASON, name) for job in meant), holds("20.0", REASON, other)]

    await send_as_digest(embedded, log, events, "notify", url=mailbox.url)

    assert await reached_by(embedded, mailbox.texts[0]) == meant


async def test_it_leaves_out_the_jobs_that_were_held_before_the_digest(embedded, log, mailbox):
    append(log, held("1.50", now() - 60, REASON, 34))
    await embedded.follow(log, more=sink("notify", url=mailbox.url, digest=0.1))
    meant = [f"1.{n}" for n in range(12)]

    append(log, *(holds(job, REASON) for job in meant))
    await wait_until_delivered(embedded)

    assert await reached_by(embedded, mailbox.texts[0]) == meant


@pytest.mark.parametrize(("count", "named"), [(212, 212), (300, 10)])
async def test_where_no_selector_is_exact_it_names_all_that_fit_or_says_so(embedded, log, mailbox, count, named):
    meant = [f"1.{n}" for n in range(count)]
    events = [holds(job, REASON) for job in [*meant, "1.500"]]

    await send_as_digest(embedded, log, events, "notify", url=mailbox.url, id=meant)

    assert await reached_by(embedded, mailbox.texts[0]) == meant[:named]
    assert ("For 10 of them, run: " in mailbox.texts[0]) == (named == 10)


@pytest.fixture
def digest_after_poll(embedded, schedd, log, mailbox, monkeypatch):
    """Has these jobs held in the log and then described by these ads, and returns the digest."""
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    source = f'[sources.local]\npoll_interval = "1h"\nowners = ["*"]\nlogs = ["{log}"]\n'

    async def digest(reason, ads):
        await embedded.start_with(source + sink("notify", url=mailbox.url, digest="1h", backfill=True))
        append(log, *(holds(job, reason, code=34) for job in ads))
        await embedded.reaches([*ads][-1], "held")
        hold = {"HoldReason": reason, "HoldReasonCode": 34}
        schedd.answer(queue=[ad(job, 5, int(time.time()) + 1, **hold, **more) for job, more in ads.items()])
        await embedded.client.refresh()
        await embedded.stop()
        await embedded.start_with(source + sink("notify", url=mailbox.url, digest=0.01, backfill=True))
        await wait_until_delivered(embedded)
        return mailbox.texts[0]

    return digest


@pytest.mark.slow
async def test_it_leaves_out_another_owners_batch_of_that_name(embedded, digest_after_poll):
    ads = {f"{n}.0": {"JobBatchName": "scan", "Owner": "alice" if n < 13 else "bob"} for n in range(1, 15)}

    text = await digest_after_poll(REASON, ads)

    assert await reached_by(embedded, text) == [f"{n}.0" for n in range(1, 13)]


@pytest.mark.slow
async def test_its_figure_is_the_jobs_own_where_only_a_later_poll_gave_the_request(embedded, digest_after_poll):
    text = await digest_after_poll("Job used too much memory", {"1.0": {"RequestMemory": 3072}})

    command = (await embedded.client.job("1.0")).problem.advice_command
    assert f"Run: {command}\n" in text and command.endswith("--memory 6G")
