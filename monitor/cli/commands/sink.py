"""`jobtrail sink`, which tries a sink of the config file, and resends or discards the events that one rejected."""

import asyncio
import getpass
import logging
import os
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from monitor.cli import render
from monitor.cli.options import config_option, json_option, with_client
from monitor.client import Client
from monitor.model import locations
from monitor.model.errors import UsageError
from monitor.model.problems import ProblemKind
from monitor.model.records import Event, Problem
from monitor.model.sink import Rejected
from monitor.model.status import Cause, JobStatus
from monitor.model.text import suggest

if TYPE_CHECKING:
    from monitor.sinks.delivery.sink_config import SinkConfig

_SAMPLE_REASON = "only a test of this sink"
_SEQ = click.IntRange(1, 2**63 - 1)


@click.group()
def sink() -> None:
    """Try a sink, or deal with the events that it has rejected."""


@sink.command(epilog="Example: jobtrail sink test mail")
@click.argument("name")
@click.option("--owner", metavar="NAME", help='Whom a sink with per = "owner" sends it to. By default, you.')
@config_option
def test(name: str, owner: str | None, config_file: Path | None) -> None:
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
    if config.per_owner:
        owner = owner or getpass.getuser()
        if not config.has_recipient(owner):
            raise UsageError(f'{name} has no recipient for "{owner}". Name one of its owners with --owner.')
        config = config.for_owner(owner)
    elif owner:
        raise UsageError(f'--owner is for a sink with per = "owner", which {name} is not.')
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


@sink.command(epilog="Example: jobtrail sink resend hook")
@click.argument("name")
@click.argument("seqs", nargs=-1, type=_SEQ, metavar="[SEQ]...")
@json_option
@with_client
async def resend(client: Client, name: str, seqs: tuple[int, ...], as_json: bool) -> None:
    """Send a sink the events that it rejected: all of them, or those with these numbers. Exits 1 if any is left."""
    result = await client.resend(name, *seqs)
    left = result.rejected + result.unsent
    if as_json:
        render.write_json(result)
    elif result.delivered or left:
        render.write(f"{name} took {result.delivered:,} of {_events(result.delivered + left)}.")
    else:
        render.write(f"No rejected event is kept for {name}.")
    if left:
        verdict = "failed" if result.unsent else f"rejected {_events(left)} again"
        render.warn(f"What {name} did not take is still kept. It {verdict}: {result.reason}")
        sys.exit(1)


@sink.command(epilog="Example: jobtrail sink discard hook 42")
@click.argument("name")
@click.argument("seqs", nargs=-1, type=_SEQ, metavar="[SEQ]...")
@json_option
@with_client
async def discard(client: Client, name: str, seqs: tuple[int, ...], as_json: bool) -> None:
    """Give up on the events that a sink rejected: all of them, or those with these numbers."""
    count = await client.discard(name, *seqs)
    if as_json:
        render.write_json({"discarded": count})
    else:
        render.write(f"Discarded {_events(count)} that {name} rejected.")


def _events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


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
        reason=_SAMPLE_REASON,
        problem=Problem(kind=ProblemKind.EXIT_CODE.value, summary=_SAMPLE_REASON, heading=_SAMPLE_REASON),
        exit_code=1,
        owner="jobtrail",
        batch="sample",
    )
    try:
        return await config.send([sample])
    finally:
        await config.close()
