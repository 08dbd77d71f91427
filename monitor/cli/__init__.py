"""The `jobtrail` command."""

import os
import sys
from typing import Any

import click

from monitor.cli import daemon_commands, queries, replay, waiting
from monitor.model.errors import CursorGone, NoDaemon, NoMatch, Refusal
from monitor.model.text import printable

_EXIT_CODES: dict[type[Exception], int] = {Refusal: 2, CursorGone: 2, PermissionError: 2, NoDaemon: 3, NoMatch: 4}
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Commands(click.Group):
    """Turns what people can get wrong into one line and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            message, code = f"{error.format_message()} See `{(error.ctx or ctx).command_path} --help`.", 2
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, ExceptionGroup) and len(cause.exceptions) == 1:
                cause = cause.exceptions[0]
            if isinstance(cause, BrokenPipeError):
                # Python flushes stdout once more as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                sys.exit(_PIPE_CLOSED)
            if type(cause) not in _EXIT_CODES:
                raise
            message, code = str(cause), _EXIT_CODES[type(cause)]  # type: ignore[index]
        click.echo(f"jobtrail: {printable(message)}", err=True)
        sys.exit(code)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    commands=[
        daemon_commands.run,
        daemon_commands.demo,
        daemon_commands.config,
        replay.replay,
        queries.jobs,
        queries.show,
        queries.events,
        queries.status,
        queries.track,
        waiting.wait,
    ],
)
@click.version_option(package_name="jobtrail", prog_name="jobtrail")
def main() -> None:
    """Tells you, truthfully and at once, what your batch jobs are doing.

    Start the daemon with `jobtrail run --ssh me@ap.example.org`, and ask it from another terminal.
    """
