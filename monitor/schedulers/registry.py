"""Finds the installed back ends through the entry-point group `jobtrail.schedulers`."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from monitor.model.errors import UsageError
from monitor.schedulers.backend import Backend

# For a source that names no scheduler, and for log files that are read with no daemon.
DEFAULT_SCHEDULER = "htcondor"


@cache
def installed() -> dict[str, EntryPoint]:
    """Returns each back end's entry point, by the name that a source's `scheduler` key gives."""
    return {entry.name.lower(): entry for entry in entry_points(group="jobtrail.schedulers")}


def load_backend(name: str) -> Backend:
    """Imports the back end of that name. Raises UsageError if its package is broken."""
    entry = installed()[name]
    try:
        backend = entry.load()
    except (Exception, SystemExit) as error:
        raise UsageError(f'Can\'t load the scheduler "{name}" ({entry.value}): {error!r}.') from None
    if not isinstance(backend, Backend):
        raise UsageError(f'The scheduler "{name}" ({entry.value}) is not a Backend record.')
    return backend


def is_job_id(text: str) -> bool:
    """Returns whether any installed back end writes an id in that way. A broken one is passed over."""
    for name in installed():
        try:
            if load_backend(name).spells(text):
                return True
        except UsageError:
            continue
    return False
