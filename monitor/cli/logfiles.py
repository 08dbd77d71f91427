"""Log files on this machine, for the commands that need no daemon."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from monitor.cli import render
from monitor.cli.options import Selection
from monitor.model.errors import NoMatch, UsageError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.model.times import parse_zone

if TYPE_CHECKING:
    from monitor.rules.advice.report.builder import ReportBuilder


def size(path: Path) -> int:
    """Also finds a mistyped name before anything is printed."""
    try:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name the logs in it, as in {path}/*.log.")
        return path.stat().st_size
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check the path.") from None


def zone(timezone: str | None) -> tzinfo:
    """The one named, or this machine's with its rules: today's offset would be wrong for a log from last summer."""
    if timezone:
        return parse_zone(timezone)
    try:
        if name := os.environ.get("TZ", "").lstrip(":"):
            return parse_zone(name)
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return datetime.now().astimezone().tzinfo or UTC


def campaign(paths: Sequence[Path], timezone: str | None, selection: Selection) -> "ReportBuilder":
    from monitor.cli.log_replay import LogReplay
    from monitor.rules.advice.report.builder import ReportBuilder

    found, selector = ReportBuilder(), selection.selector
    if selector.sources or selector.owners or selector.dags or any(each.source for each in selector.ids):
        raise UsageError("A log does not name its jobs' source, owner or DAG. Select by id, batch, status or time.")
    # A glob gives a rotated part after the log that it came before, and can give one file twice.
    files = sorted({os.path.realpath(path): path for path in [*paths, *map(Path, selector.logs)]}.values(), key=_age)
    with render.progress_bar() as bar:
        task = bar.add_task("Reading", total=sum(map(size, files)))
        reader = LogReplay(zone(timezone), render.warn, lambda count: bar.advance(task, count))
        for event in reader.events(files):
            found.note(event)
    found.jobs = reader.jobs()
    if selector.ids:
        wanted = {(each.cluster, each.proc) for each in selector.ids}
        latest = {split_id(job.job): job for job in found.jobs}
        found.jobs = [job for (cluster, proc), job in latest.items() if {(cluster, proc), (cluster, None)} & wanted]
    found.jobs = [job for job in found.jobs if _passes(job, selector)]
    if not found.jobs:
        where = paths[0] if len(paths) == 1 else "these logs"
        raise NoMatch(f"No job in {where} matches {selection}." if str(selection) else f"There are no jobs in {where}.")
    return found


def _age(path: Path) -> float:
    # A pipe's time is that of its making.
    return path.stat().st_mtime if path.is_file() else 0


def _passes(job: Job, selector: Selector) -> bool:
    in_batch = (job.batch == each or (job.batch and fnmatchcase(job.batch, each)) for each in selector.batches)
    return (
        (not selector.statuses or job.status in selector.statuses)
        and (not selector.since or job.since >= selector.since)
        and (not selector.batches or any(in_batch))
    )
