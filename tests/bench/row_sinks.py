"""What the delivery loop costs: to pass over backfill, and to make one message of a burst of holds."""

import asyncio
import time

from monitor.daemon import config
from monitor.sinks.delivery.loop import Delivery
from monitor.store.database import Database
from tests.bench.rows import Figure, at_most
from tests.support import long_logs
from tests.support.api import health_is, logs_only, sql
from tests.support.daemon import Daemon, eventually
from tests.support.logs import append
from tests.support.receivers import Mailbox
from tests.support.sink_events import OVER_MEMORY, holds, sink


async def measure(bench):
    jobs, log, mailbox = bench.size(100_000), bench.folder / "job.log", await Mailbox().start()
    daemon = Daemon(bench.folder)
    store, settings = daemon.state_dir / "jobtrail.db", bench.folder / "sink.toml"
    settings.write_text(sink("notify", url=mailbox.url, digest=0.01))
    sink_config = config.load(settings).sinks["out"]

    async def read_log():
        try:
            await daemon.start_with(logs_only(log))
            await daemon.client.refresh()
            return (await health_is(daemon, lambda now: not now.sources[0].unread_bytes)).last_seq
        finally:
            await daemon.stop()

    try:
        long_logs.uniform(log, jobs)
        old = await read_log()
        sql(store, "INSERT INTO sinks VALUES ('out', 0)")
        yield Figure(
            f"Sink passing over {old:,} old events", await _deliver(store, sink_config), "CPU s", aim=at_most(1)
        )
        assert not mailbox.messages

        append(log, *(holds(f"900000.{n}", OVER_MEMORY.format(n=n), "scan") for n in range(jobs)))
        await read_log()
        yield Figure(f"Digest of {jobs:,} holds", await _deliver(store, sink_config), "CPU s", must=at_most(1))
        assert [text.splitlines()[0] for text in mailbox.texts] == [f"scan: {jobs:,} held (over memory limit of 2 GB)"]
    finally:
        await daemon.client.close()
        await mailbox.stop()


async def _deliver(store, sink_config):
    """Delivers what the store has after the sink's cursor, and returns the CPU seconds that this took."""
    async with Database.open(store) as db:
        delivery = await Delivery.load("out", sink_config, db)
        began, task = time.process_time(), asyncio.create_task(delivery.run())
        await eventually(lambda: not delivery.health().lag, timeout=600)
        task.cancel()
        await asyncio.wait([task])
        return time.process_time() - began
