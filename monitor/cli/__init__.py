"""The `jobtrail` command."""

import io
import os
import sys
from typing import Any

import click

from monitor.cli import config, demo, failures, queries, replay, run, waiting


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for name in ("stdin", "stdout", "stderr"):
            # One that was closed gives its number to the next file opened, such as the store's lock.
            stream = getattr(sys, name) or open(os.devnull, "r+")  # noqa: SIM115
            setattr(sys, name, stream)
            if name == "stdout" and isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        with failures.reported(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with failures.reported(ctx):
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    commands=[
        run.run,
        demo.demo,
        config.config,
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
