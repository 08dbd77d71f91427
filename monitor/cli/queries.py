"""The commands that ask the daemon something."""

import contextlib
import sys

import click

from monitor.cli import render
from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.client import Client
from monitor.model.errors import NoMatch
from monitor.model.selector import IdPattern

_BEHIND_BYTES = 64 * 1024


@click.command(epilog="Example: jobtrail jobs --batch 'scan*' --status failed,held")
@with_selection
@json_option
@with_client
async def jobs(client: Client, selection: Selection, as_json: bool) -> None:
    """List jobs. An ID is 123, 123.4 or ap/123.4."""
    listed, found = [], False
    async with contextlib.aclosing(client.jobs(*selection.ids, **selection.filters)) as matching:
        async for job in matching:
            found = True
            if as_json:
                render.write_json(job)
                continue
            listed.append(job)
            if len(listed) > render.TABLE_ROWS and sys.stdout.isatty():
                break
    await _warn_if_stale(client)
    if not found and str(selection):
        raise NoMatch(f"No job matches {selection}. `jobtrail jobs` lists them all.")
    if not as_json:
        render.write_jobs(listed, (await client.summary(*selection.ids, **selection.filters)).counts)


@click.command(epilog="Example: jobtrail show 123.4")
@click.argument("id")
@json_option
@with_client
async def show(client: Client, id: str, as_json: bool) -> None:
    """Tell one job's story."""
    IdPattern.parse(id)
    story = await client.job(id)
    if as_json:
        render.write_json(story)
    else:
        render.write_story(story)
    await _warn_if_stale(client)


@click.command(epilog="Example: jobtrail events --follow --after now --status failed")
@with_selection
@click.option("-f", "--follow", is_flag=True, help="Go on printing new events.")
@click.option("--after", default="0", metavar="SEQ", help='Start after this seq or event id, or "now".')
@json_option
@with_client
async def events(client: Client, selection: Selection, follow: bool, after: str, as_json: bool) -> None:
    """Print events, oldest first.

    Here --status is the status entered, and --since is the event's time.
    """
    start = (await client.health()).last_seq if after.lower() == "now" else after
    found = False
    async for event in (client.subscribe if follow else client.events)(
        *selection.ids, after=start, **selection.filters
    ):
        found = True
        (render.write_json if as_json else render.write_event)(event)
        if follow:
            sys.stdout.flush()
    if not found and str(selection) and after == "0":
        raise NoMatch(f"No event matches {selection}. `jobtrail events` lists them all.")


@click.command(epilog="Example: jobtrail status --json")
@json_option
@with_client
async def status(client: Client, as_json: bool) -> None:
    """Show the health of the daemon, its sources and its sinks."""
    health = await client.health()
    if as_json:
        render.write_json(health)
    else:
        render.write_health(health, (await client.summary()).counts)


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


async def _warn_if_stale(client: Client) -> None:
    health = await client.health()
    if health.store_error:
        render.warn(f"This may be out of date. {health.store_error}")
    for source in health.sources:
        if source.status == "down":
            render.warn(f"This may be out of date, as {source.name} is down. {source.reason}")
        elif source.status == "starting":
            render.warn(f"This may be incomplete, as {source.name} is still starting.")
        elif source.unread_bytes > _BEHIND_BYTES:
            render.warn(f"This may be incomplete, as {source.name} has {render.size(source.unread_bytes)} yet to read.")
