"""`jobtrail demo`, which shows the product at work on a small campaign."""

import asyncio
import logging
import shlex
import sys
import tempfile
from pathlib import Path

import click

from monitor.cli import render
from monitor.cli.commands.web import show_page
from monitor.cli.long_running import run_until_stopped, set_up_logging


@click.command(epilog="Example: jobtrail demo --web")
@click.option("--web", is_flag=True, help="Also open the web page, and serve it until Ctrl-C.")
# Not from JOBTRAIL_SOCKET, which is the real daemon's.
@click.option("--socket", metavar="PATH", help="Where its daemon listens. Default: in a scratch folder.")
def demo(web: bool, socket: str | None) -> None:
    """Run a small campaign on this machine, and see a policy mend it. Needs no pool, and leaves nothing."""
    set_up_logging(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="jobtrail-demo-", ignore_cleanup_errors=True) as scratch:
        run_until_stopped(_demo(Path(scratch), Path(socket or f"{scratch}/demo.sock"), web))


async def _demo(scratch: Path, socket: Path, web: bool) -> None:
    from monitor.cli.demo.campaign import run_campaign, scratch_daemon

    async with scratch_daemon(scratch, socket) as (client, db), asyncio.TaskGroup() as tasks:
        if web:
            tasks.create_task(show_page(socket))
        retried = await run_campaign(client, db, scratch)
        if web or (sys.stdin.isatty() and sys.stdout.isatty()):
            render.write("")
            render.write("The daemon runs until you press Ctrl-C. Ask it from another terminal:")
            render.write("  " + shlex.join([sys.argv[0], "show", retried.job, "--socket", str(socket)]))
            sys.stdout.flush()
            await asyncio.Future()
