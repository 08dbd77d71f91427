"""A private daemon on some log files, so that a wait with no daemon has the same rules, and survives a rotation."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from monitor.cli.long_running import set_up_logging
from monitor.client import Client
from monitor.daemon.config import Config, DaemonConfig
from monitor.daemon.wiring import running
from monitor.engine.ingest.source_config import SourceConfig
from monitor.model.errors import UsageError


@contextlib.asynccontextmanager
async def following(logs: Sequence[str]) -> AsyncIterator[Client]:
    set_up_logging(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="jobtrail-") as scratch:
        for number in (signal.SIGTERM, signal.SIGHUP):
            # nohup must go on working.
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, _end, number, scratch)
        settings = DaemonConfig(state_dir=Path(scratch), socket=Path(scratch, "s"))
        config = Config(daemon=settings, sources={"local": SourceConfig(logs=list(logs), poll_interval="off")})
        async with running(config), Client(settings.socket) as client:
            yield client


async def check_logs(client: Client, logs: Sequence[str]) -> None:
    """Returns when they have been read. Raises if one of them can't be."""
    for source in (await client.refresh()).sources:
        for each in source.problems:
            if each.path in logs and each.problem.startswith(("not a", "unreadable")):
                raise UsageError(f"{each.path} is {each.problem}. Give the file that `log =` names in the submit file.")


def _end(number: int, scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
