"""Runs the demo's jobs on this machine under a real daemon, and shows them as the commands would."""

import asyncio
import contextlib
import json
import shlex
import sys
from collections.abc import AsyncIterator
from importlib.resources import files
from pathlib import Path

from monitor.cli import render
from monitor.cli.live.screen import write_board
from monitor.cli.render.report_text import write_report
from monitor.cli.render.tables import write_with_note
from monitor.client import Client
from monitor.daemon import config, wiring
from monitor.model.errors import NoMatch
from monitor.model.records import ACTION, GROUP_FINISHED, Job
from monitor.render.formatting import format_counts, format_size
from monitor.sinks.delivery import digest_text
from monitor.sinks.delivery.feed import EventFeed
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.sinks.log import LogSink
from monitor.store.database import Database

_BATCH = "scan"
_ROWS = [{"mass": mass, "seed": seed} for mass in (300, 500, 700, 900) for seed in range(4)]
_MEMORY = "64M"
# The jobs mostly sleep, so eight can run at once on any machine. Only a poll shows that a batch has finished.
_SOURCE = '[sources.demo]\nscheduler = "local"\ncpus = 8\npoll_interval = "2s"'
_POLICY = '[policies.more_memory]\nproblem = "out_of_memory"\nmemory = "2x"'
_PROGRESS_SECONDS = 2
_REMOVAL_SECONDS = 1.5
_DIGEST_CHARACTERS = 4000


@contextlib.asynccontextmanager
async def scratch_daemon(scratch: Path, socket: Path) -> AsyncIterator[tuple[Client, Database]]:
    """Runs a daemon that keeps everything in a scratch folder, its queue too. Its jobs are removed at the end."""
    setup = json.dumps(f"export XDG_STATE_HOME={shlex.quote(str(scratch))}", ensure_ascii=False)
    path = scratch / "jobtrail.toml"
    path.write_text(f"{_SOURCE}\nsetup = {setup}\n{_POLICY}")
    settings = config.load(path)
    settings.daemon = config.DaemonConfig(state_dir=scratch / "state", socket=socket)
    async with wiring.running(settings) as supervisor, Client(socket) as client:
        try:
            yield client, supervisor.db
        finally:
            # A job that is left ends by itself within seconds.
            with contextlib.suppress(NoMatch, TimeoutError):
                async with asyncio.timeout(_REMOVAL_SECONDS):
                    await client.remove(source="demo")
                    await client.wait(source="demo")


async def run_campaign(client: Client, db: Database, scratch: Path) -> Job:
    """Submits the jobs, tells of them until they have ended, and returns one that had to be run again."""
    (scratch / "fit.py").write_bytes(files(__package__).joinpath("fit.py").read_bytes())
    _heading(f"Running {len(_ROWS)} small jobs on this machine, with {_MEMORY} of memory each")
    _sentence("Some need more than that, and some have a bug. The config has this policy:")
    for line in ["", *_POLICY.splitlines(), ""]:
        render.write(f"  {line}")
    command = sys.executable, "-IS", "fit.py", "{mass}", "{seed}"
    await client.submit(*command, each=_ROWS, batch=_BATCH, memory=_MEMORY, sample="1s", workdir=scratch)
    async with asyncio.TaskGroup() as tasks:
        progress = tasks.create_task(_tell_progress(client))
        await _tell_problems(client)
        progress.cancel()

    _heading("jobtrail watch")
    write_board(await client.board(batch=_BATCH), as_json=False)
    _heading("The one message that you would get, by mail or chat")
    await _write_digest(db)
    _heading("jobtrail report")
    write_report(await client.report(batch=_BATCH))
    jobs = [job async for job in client.jobs()]
    return max(jobs, key=lambda job: bool(job.rerun_of))


async def _tell_progress(client: Client) -> None:
    told = None
    while True:
        if (counts := (await client.board(batch=_BATCH)).counts) != told:
            _sentence(format_counts(told := counts))
        await asyncio.sleep(_PROGRESS_SECONDS)


async def _tell_problems(client: Client) -> None:
    """Writes a line for the first job with each problem, and for the policy's first action, until the batch ends."""
    told = set()
    async with contextlib.aclosing(client.subscribe()) as events:
        async for event in events:
            if event.type == GROUP_FINISHED and event.kind == "batch":
                return
            if not event.problem or (event.type, event.problem.kind) in told:
                continue
            told.add((event.type, event.problem.kind))
            if event.type == ACTION and event.request and event.rerun_as:
                memory = format_size(event.request.memory_bytes)
                _sentence(f"  The policy ran {event.job} again with {memory}, as {event.rerun_as}.", "green")
            elif event.to:
                _sentence(f"  Job {event.job} {event.to}: {event.problem.summary}.", "red")


async def _write_digest(db: Database) -> None:
    """Writes what a `notify` sink would send about all that has happened."""
    on = frozenset({"failed", ACTION, GROUP_FINISHED})
    sink = SinkConfig(type="notify", sink=LogSink(), on=on, backfill=True, digest=1)
    digest = await EventFeed(db, sink).digest(0, db.last_seq)
    for line in [
        f"Subject: {digest_text.title(digest)}",
        "",
        *digest_text.body(digest, _DIGEST_CHARACTERS).split("\n"),
    ]:
        _sentence(line)


def _heading(text: str) -> None:
    render.write("")
    render.write(render.safe_text(f"== {text} ==", "bold"))


def _sentence(text: str, style: str = "") -> None:
    """Writes a line at once, and wraps it to a terminal's width."""
    words = text.lstrip()
    write_with_note(render.safe_text(text.removesuffix(words)), render.safe_text(words, style))
    sys.stdout.flush()
