"""Turns what can go wrong into one line and an exit code. Only a bug gets a traceback."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator

import click

from monitor.cli import render
from monitor.model.errors import CursorGone, DaemonTooOld, NoDaemon, NoMatch, SourceDown, UsageError
from monitor.model.text import printable

_EXIT_CODES: dict[type[Exception], int] = {
    SourceDown: 1,
    UsageError: 2,
    CursorGone: 2,
    PermissionError: 2,
    NoDaemon: 3,
    DaemonTooOld: 3,
    NoMatch: 4,
}
_FAILED = 1
_USAGE = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


@contextlib.contextmanager
def reported(ctx: click.Context) -> Iterator[None]:
    """Runs a command, and exits with a message and the right code if it raises."""
    try:
        try:
            yield
        finally:
            # Output that can't be written must not pass for a whole answer.
            sys.stdout.flush()
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit):
        raise
    except click.UsageError as error:
        render.warn(f"{error.format_message()} See `{(error.ctx or ctx).command_path} --help`.")
        sys.exit(_USAGE)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        sys.exit(_report(error, is_daemon=ctx.invoked_subcommand == "run"))


def _report(error: Exception, is_daemon: bool) -> int:
    cause = error
    while isinstance(cause, ExceptionGroup):
        cause = cause.exceptions[0]
    # The daemon's tasks handle every error of the system that they expect.
    is_bug = is_daemon and cause is not error and not isinstance(cause, UsageError)
    code = next((code for kind, code in _EXIT_CODES.items() if isinstance(cause, kind)), None)
    if is_bug or not (code or isinstance(cause, OSError)):
        lines = "".join(traceback.format_exception(error)).splitlines()
        try:
            print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)
        except OSError:
            # What stderr would not take must not fail again as Python exits, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return _FAILED
    if code:
        render.warn(str(cause))
        return code
    # Python flushes stdout once more as it exits.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(cause, BrokenPipeError):
        return _PIPE_CLOSED
    render.warn(f"Can't go on: {cause}.")
    return _FAILED
