"""Finds the installed back ends through the entry-point group `jobtrail.schedulers`."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from monitor.model.errors import UsageError
from monitor.model.text import check_choice
from monitor.schedulers.backend import Backend

# For a source that names no scheduler, and for log files that are read with no daemon.
DEFAULT_SCHEDULER = "htcondor"


@cache
def installed() -> dict[str, EntryPoint]:
    """Returns each back end's entry point, by the name that a source's `scheduler` key gives."""
    return {entry.name.lower(): entry for entry in entry_points(group="jobtrail.schedulers")}


def load_backend(name: str) -> Backend:
    """Imports the back end of that name. Raises UsageError if there is none, or if its package is broken."""
    entry = installed()[check_choice("scheduler", name, installed())]
    try:
        backend = entry.load()
    except (Exception, SystemExit) as error:
        raise UsageError(f'Can\'t load the scheduler "{name}" ({entry.value}): {error!r}.') from None
    if not isinstance(backend, Backend):
        raise UsageError(f'The scheduler "{name}" ({entry.value}) is not a Backend record.')
    return backend


def working_backends() -> Iterator[tuple[str, Backend]]:
    """Imports and yields each installed back end with its name. A broken one is passed over."""
    for name in installed():
        try:
            backend = load_backend(name)
        except UsageError:
            continue
        yield name, backend


def is_job_id(text: str) -> bool:
    """Returns whether any installed back end writes an id in that way."""
    return any(backend.recognises_id(text) for _, backend in working_backends())


def scheduler_of_cursor(history_cursor: str | None) -> str:
    """Infers a source's scheduler from its history cursor, for an old store that does not record the scheduler.

    Only HTCondor and Slurm were supported then, and only Slurm's cursor was a JSON object.
    """
    return "slurm" if (history_cursor or "").startswith("{") else DEFAULT_SCHEDULER
