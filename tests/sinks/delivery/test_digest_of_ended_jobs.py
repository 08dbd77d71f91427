"""A digest advises a rerun of the jobs that have ended, unless they have had one."""

import time

import pytest

from monitor.rules.advice import groups
from tests.support.logs import aborted, append, now
from tests.support.sink_events import OVER_MEMORY, holds, sink, submitted, wait_until_delivered


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "selector"), [(3, "local/1.1 local/1.2"), (9, "local/1 --status removed --problem out_of_memory")]
)
async def test_its_command_leaves_out_a_job_that_has_been_rerun(embedded, log, mailbox, monkeypatch, count, selector):
    monkeypatch.setattr(groups, "SHORT_IDS_LENGTH", 45)
    keys = {"url": mailbox.url, "backfill": True, "on": ["removed"]}
    await embedded.follow(log, more=sink("notify", digest="1h", **keys))
    append(log, *(holds(f"1.{n}", OVER_MEMORY.format(n=1)) + aborted(f"1.{n}", now() + 2) for n in range(count)))
    await embedded.client.refresh()

    link = "1.0", (await embedded.client.job("1.0")).submission, "2.0"
    await embedded.supervisor.sources["local"].link_tries([link], None, time.time() - 60)
    append(log, submitted("2.0"))
    await embedded.client.refresh()
    await embedded.stop()
    await embedded.follow(log, more=sink("notify", digest=0.01, **keys))
    await wait_until_delivered(embedded)

    assert f"Run: jobtrail rerun {selector} --memory 4G" in mailbox.texts[0]
