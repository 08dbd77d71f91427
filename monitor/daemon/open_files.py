"""Raises the limit on open files, and shares it out so that connections leave enough for logs and the store."""

import resource
from typing import NamedTuple

# Children inherit the limit, and some programs close every possible descriptor as they start. So it stays modest.
WANTED_OPEN_FILES = 4096
# Descriptors that connections never get: enough for a small config's store, sinks and shells (which run its scripts).
_RESERVED_FILES = 48


class ConnectionLimits(NamedTuple):
    """How many connections may be open at once."""

    on_socket: int
    on_metrics_port: int


def raise_open_file_limit() -> None:
    """Raises this process's soft limit to WANTED_OPEN_FILES, or to the hard limit if that is lower."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, WANTED_OPEN_FILES)), hard))


def connection_limits() -> ConnectionLimits:
    """Returns limits that together take about two thirds of the files that this process can spare."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    spare = min(soft, WANTED_OPEN_FILES) - _RESERVED_FILES
    return ConnectionLimits(on_socket=max(8, spare * 3 // 5), on_metrics_port=max(2, spare // 16))
