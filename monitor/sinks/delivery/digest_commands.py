"""Finds a short command for jobs that are too many to name, and checks in the store that it reaches no others."""

import glob
import re
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from monitor.model.problems import ProblemKind
from monitor.model.selector import Selector
from monitor.sinks.delivery.digest import BatchKey, CauseCount, Digest
from monitor.store import policy_reruns, sink_events
from monitor.store.database import Database

# Each costs up to four queries, and a message has room for few.
_MAX_COMMANDS = 50
# A shell or a chat may not pass any other name on as it is.
_COPYABLE = re.compile(r"(?!.*(?:  |``|<[!@]|<.*\|.*>))[^\s](?:.{0,198}[^\s])?")


async def add_commands(db: Database, digest: Digest) -> None:
    """Sets the `selector_command` of the largest causes that need one, where some selector means just their jobs."""
    causes = [
        (key, counted)
        for key, batch in digest.batches.items()
        for (_, heading), counted in batch.causes.items()
        if key and heading is not None and counted.group.command_jobs
    ]
    causes.sort(key=lambda cause: -cause[1].group.command_jobs)
    for key, counted in causes[:_MAX_COMMANDS]:
        problem, count = counted.group.problem(), counted.group.command_jobs
        if not (problem and counted.group.has_many_ids):
            continue
        # Each candidate means all the jobs, so one that means as many jobs means no other.
        for selector in _candidates(key, counted, ProblemKind(problem.kind)):
            if await sink_events.count_jobs(db, await policy_reruns.as_reached(db, selector)) == count:
                counted.selector_command = counted.group.command(selector_words(selector), count)
                break


def _candidates(key: BatchKey, counted: CauseCount, kind: ProblemKind) -> Iterator[Selector]:
    """Yields selectors for a cause's jobs: by cluster, then by batch, and each again without the earlier jobs."""
    by_batch = Selector(
        sources=(key.source,),
        owners=_if_copyable(key.owner),
        batches=tuple(map(glob.escape, _if_copyable(key.name))),
        statuses=(counted.group.status,),
        problems=(kind,),
    )
    for selector in filter(None, [counted.group.selector_to_check(), by_batch]):
        yield selector
        yield replace(selector, since=counted.earliest.replace(microsecond=0))


def _if_copyable(name: str | None) -> tuple[str, ...]:
    return (name,) if name and name.isprintable() and _COPYABLE.fullmatch(name) else ()


def selector_words(selector: Selector) -> list[str]:
    """Returns the words of a command line that give this selector."""
    flags: dict[str, tuple[str, ...]] = {
        "--source": selector.sources,
        "--owner": selector.owners,
        "--batch": selector.batches,
        "--status": selector.statuses,
        "--problem": selector.problems,
        "--since": (_spell_time(selector.since),) if selector.since else (),
    }
    pairs = [word for flag, values in flags.items() for value in values for word in (flag, str(value))]
    return [*map(str, selector.ids), *pairs]


def _spell_time(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")
