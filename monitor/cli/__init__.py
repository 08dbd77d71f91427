"""The entry point of the `jobtrail` command. Each subcommand is the module of its name in `commands`."""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import sys
from typing import Any

import click

from monitor.cli import commands, exit_codes

# This makes each command end sooner: the garbage collector would otherwise visit every imported object at exit.
atexit.register(gc.freeze)


class _LazyGroup(click.Group):
    """Imports a command's module only when that command is used, and turns errors into messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"{commands.__name__}.{name}"), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for name in ("stdin", "stdout", "stderr"):
            # A stream that was closed would give its descriptor to the next file opened, such as the store's lock.
            stream = getattr(sys, name) or open(os.devnull, "r+")  # noqa: SIM115
            setattr(sys, name, stream)
            if name == "stdout" and isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        with exit_codes.reported(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with exit_codes.reported(ctx):
            return super().invoke(ctx)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="jobtrail", prog_name="jobtrail")
def main() -> None:
    """Tells you, truthfully and at once, what your batch jobs are doing.

    Start the daemon with `jobtrail run --ssh me@ap.example.org`, and ask it from another terminal.
    """
