"""`jobtrail track` asks the daemon to follow more logs."""

import click

from monitor.cli import render
from monitor.cli.options import json_option, with_client
from monitor.client import Client


@click.command(epilog="Example: jobtrail track '~/runs/**/*.log'")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--source", metavar="NAME", help="Whose logs they are, if the daemon has several sources.")
@json_option
@with_client
async def track(client: Client, paths: tuple[str, ...], source: str | None, as_json: bool) -> None:
    """Follow more logs: files, folders or globs on the source's host. They stay followed after a restart."""
    tracked = await client.track(*paths, source=source)
    problems = {each.path: each.problem for health in (await client.health()).sources for each in health.problems}
    for path in tracked:
        if as_json:
            render.write_json({"path": path, "problem": problems.get(path)})
        else:
            render.write(f"Following {path}" + (f" ({problems[path]})" if path in problems else ""))
