"""`jobtrail replay`."""

import os
import sys
from collections import Counter
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from monitor.cli import render
from monitor.cli.options import json_option
from monitor.model.errors import Refusal
from monitor.model.times import parse_zone


@click.command(epilog="Example: jobtrail replay job.log old/*.log.gz --timezone America/Chicago")
@click.argument("logs", nargs=-1, required=True, metavar="LOG...", type=click.Path(path_type=Path, readable=False))
@click.option("--events", "as_events", is_flag=True, help="Print the transitions, not the jobs.")
@click.option("--timezone", metavar="TZ", help="The zone that the logs were written in. Default: this machine's.")
@json_option
def replay(logs: tuple[Path, ...], as_events: bool, timezone: str | None, as_json: bool) -> None:
    """Show the jobs in log files, with no daemon. Give the parts of a rotated log oldest first."""
    from monitor.replay import Replay

    zone = parse_zone(timezone) if timezone else _local_zone()
    total = sum(map(_size, logs))
    with render.progress_bar(shown=not (as_events and sys.stdout.isatty())) as bar:
        task = bar.add_task("Reading", total=total)
        reader = Replay(zone, render.warn, lambda count: bar.advance(task, count))
        for event in reader.events(logs):
            if as_events:
                (render.write_json if as_json else render.write_event)(event)
    if as_events:
        return
    jobs = reader.jobs()
    if as_json:
        for job in jobs:
            render.write_json(job)
    else:
        render.write_jobs(jobs, Counter(job.status for job in jobs))


def _size(path: Path) -> int:
    """Also finds a mistyped name before anything is printed."""
    try:
        if path.is_dir():
            raise Refusal(f"{path} is a folder. Name the logs in it, as in {path}/*.log.")
        return path.stat().st_size
    except OSError as error:
        raise Refusal(f"Can't read {path}: {error.strerror}. Check the path.") from None


def _local_zone() -> tzinfo:
    """With its rules: today's offset would be wrong for a log from the other half of the year."""
    try:
        if name := os.environ.get("TZ", "").lstrip(":"):
            return parse_zone(name)
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return datetime.now().astimezone().tzinfo or UTC
