"""`jobtrail replay`."""

import gc
import sys
from collections import Counter
from pathlib import Path

import click

from monitor.cli import logfiles, render
from monitor.cli.options import json_option


@click.command(epilog="Example: jobtrail replay job.log old/*.log.gz --timezone America/Chicago")
@click.argument("logs", nargs=-1, required=True, metavar="LOG...", type=click.Path(path_type=Path, readable=False))
@click.option("--events", "as_events", is_flag=True, help="Print the transitions, not the jobs.")
@click.option("--timezone", metavar="TZ", help="The zone that the logs were written in. Default: this machine's.")
@json_option
def replay(logs: tuple[Path, ...], as_events: bool, timezone: str | None, as_json: bool) -> None:
    """Show the jobs in log files, with no daemon. Give the parts of a rotated log oldest first."""
    from monitor.cli.log_replay import LogReplay

    # Every job is kept, and none is in a cycle, so the collector would only go through them again and again.
    gc.disable()
    zone = logfiles.zone(timezone)
    total = sum(map(logfiles.size, logs))
    with render.progress_bar(shown=not (as_events and sys.stdout.isatty())) as bar:
        task = bar.add_task("Reading", total=total)
        reader = LogReplay(zone, render.warn, lambda count: bar.advance(task, count))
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
