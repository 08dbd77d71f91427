"""`jobtrail sink test`, which tries a sink of the config file without a daemon."""

import asyncio
import logging
import os
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from monitor.cli import render
from monitor.cli.options import config_option
from monitor.model import locations
from monitor.model.errors import UsageError
from monitor.model.records import Event
from monitor.model.sink import Rejected
from monitor.model.status import Cause, JobStatus
from monitor.model.text import suggest

if TYPE_CHECKING:
    from monitor.sinks.delivery.sink_config import SinkConfig


@click.group()
def sink() -> None:
    """Work with the sinks in the config file."""


@sink.command(epilog="Example: jobtrail sink test mail")
@click.argument("name")
@config_option
def test(name: str, config_file: Path | None) -> None:
    """Send a sample event through a sink, whatever its filters, and print the answer. Needs no daemon."""
    from monitor.cli.long_running import set_up_logging
    from monitor.daemon.config import load

    default = locations.SYSTEM_CONFIG if os.path.exists(locations.SYSTEM_CONFIG) else locations.config_file()
    path = config_file or locations.existing_config() or default
    configs = load(path).sinks
    if name not in configs:
        advice = suggest(name, configs) if configs else f"Add a table [sinks.{name}]."
        raise UsageError(f'{path} has no sink "{name}". {advice}')
    set_up_logging(logging.INFO)
    config = configs[name]
    with asyncio.Runner() as runner:
        try:
            answer = runner.run(_send_sample(config))
        except Exception as error:
            verdict = "rejected the sample" if isinstance(error, Rejected) else "failed"
            render.warn(f"{name} {verdict}: {config.redact(error)}")
            # An orderly exit would wait for a thread that is still stuck in the sink.
            sys.stdout.flush()
            os._exit(1)
    render.write(f"{name} took the sample" + (f": {config.redact(answer)}" if answer else "."))


async def _send_sample(config: "SinkConfig") -> object:
    """Sends the failure of a made-up job through the sink, and returns the sink's answer."""
    # A new id each time, or a receiver would drop the second sample as a repeat.
    sample = Event(
        seq=1,
        id=f"{uuid.uuid4()}:1",
        time=datetime.now(UTC).replace(microsecond=0),
        source="sink-test",
        job="0.0",
        submission="sample",
        from_=JobStatus.RUNNING,
        to=JobStatus.FAILED,
        cause=Cause.TERMINATED,
        via="log",
        reason="only a test of this sink",
        exit_code=1,
        owner="jobtrail",
        batch="sample",
    )
    try:
        return await config.send([sample])
    finally:
        await config.close()
