"""Errors whose message is meant for people. Each extends the built-in that programs are told to catch."""


class UsageError(ValueError):
    """Bad usage, config or input."""


class StoreDamaged(UsageError):
    """The store can't be trusted."""


class Forbidden(PermissionError):
    """This user, or this source, may not do that."""


class NoDaemon(ConnectionError):
    """Nothing answers on the socket, or the daemon can't serve this now."""


class DaemonRefused(NoDaemon):
    """The daemon answers, but is at one of its limits or has met a fault. The message is its own."""


class DaemonTooOld(ConnectionError):
    """The daemon answers, but is of an earlier release that lacks the route."""


class NoMatch(LookupError):
    """A selector matched nothing."""


class CursorGone(LookupError):
    """An event cursor is from before pruning, or from another store."""


class SourceError(Exception):
    """A host or scheduler gave no usable answer. That changes a source's health, and never a job."""


class SourceDown(ConnectionError):
    """The daemon answers, but the access point that it had to ask does not."""
