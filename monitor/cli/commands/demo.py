"""`jobtrail demo`, which shows the daemon at work on a recorded user log."""

import asyncio
import logging
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from monitor.cli import render
from monitor.cli.long_running import run_until_stopped, set_up_logging
from monitor.client import Client


@click.command(epilog="Example: jobtrail demo")
# Not from JOBTRAIL_SOCKET, which is the real daemon's.
@click.option("--socket", metavar="PATH", help="Where its daemon listens. Default: in a scratch folder.")
def demo(socket: str | None) -> None:
    """Watch the real daemon follow a recorded user log. Needs no pool."""
    set_up_logging(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="jobtrail-demo-") as scratch:
        run_until_stopped(_demo(Path(scratch), Path(socket or f"{scratch}/demo.sock")))


async def _demo(scratch: Path, socket: Path) -> None:
    """Runs a daemon in a scratch folder, plays the recording into its log, and prints the events and then the jobs."""
    from monitor.cli.demo.player import play
    from monitor.daemon.config import Config, DaemonConfig
    from monitor.daemon.wiring import running
    from monitor.engine.ingest.source_config import SourceConfig

    log = scratch / "campaign.log"
    source = SourceConfig(logs=[str(log)], poll_interval="off")
    config = Config(daemon=DaemonConfig(state_dir=scratch / "state", socket=socket), sources={"demo": source})

    async with running(config), Client(socket) as client:
        render.write("Playing a campaign from a real HTCondor pool into a log that the daemon follows.")
        render.write("")
        player = asyncio.create_task(play(log))
        last_shown_seq = 0
        is_over = False
        while not is_over:
            await asyncio.wait([player], timeout=0.05)
            is_over = player.done()
            if is_over:
                player.result()
                await client.refresh()
            async for event in client.events(after=last_shown_seq):
                render.write_event(event)
                last_shown_seq = event.seq
            sys.stdout.flush()
        jobs = [job async for job in client.jobs()]
        render.write("")
        render.write_jobs(jobs, Counter(job.status for job in jobs))
        if sys.stdin.isatty() and sys.stdout.isatty():
            render.write("")
            render.write("The daemon runs until you press Ctrl-C. Ask it from another terminal:")
            restarted = max(jobs, key=lambda job: job.starts).job
            render.write("  " + shlex.join([sys.argv[0], "show", restarted, "--socket", str(socket)]))
            await asyncio.Future()
