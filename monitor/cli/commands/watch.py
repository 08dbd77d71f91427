"""`jobtrail watch`."""

import asyncio
import contextlib

import click

from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.errors import NoDaemon, NoMatch


@click.command(epilog="Example: jobtrail watch --batch 'scan*'")
@with_selection
@click.option(
    "--by",
    type=click.Choice(["batch", "cluster", "dag"], case_sensitive=False),
    help="What a row is. Default: a DAG if one is selected, else a batch.",
)
@click.option("--once", is_flag=True, help="Print the table as it is now, and exit.")
@json_option
@with_client
async def watch(client: Client, selection: Selection, by: str | None, once: bool, as_json: bool) -> None:
    """A live table of progress, rate, time left, and why jobs are held or have failed. Press q to leave.

    In a pipe it prints a table at each change, and exits when the jobs have ended.
    """
    from monitor.cli.live import screen
    from monitor.cli.live.board import Board
    from monitor.cli.render.streams import terminal

    board, console, selector = Board(client, selection, by), terminal(), selection.selector
    whole_screen = None if once or as_json or (console and console.is_dumb_terminal) else console
    await board.count()
    # On a screen, a batch can be watched from before it is submitted.
    must_match = str(selection) and (selector.ids or selector.dags or not whole_screen)
    if is_fresh := must_match and not board.picture.counts:
        # They may have been submitted a moment ago.
        await client.refresh(*selector.sources)
        await board.count()
        if not (board.picture.counts or board.picture.open_factories):
            await warn_if_stale(client)
            raise NoMatch(f"No job matches {selection}. `jobtrail jobs` lists them all.")
    if await board.widen():
        await board.count()
    if not whole_screen:
        await board.complete()
    if once:
        screen.write_picture(board.picture, as_json)
        return

    async def refresh() -> None:
        if not is_fresh:
            with contextlib.suppress(NoDaemon):
                await client.refresh(*selector.sources)
                await board.count()

    async with asyncio.TaskGroup() as tasks:
        following, refreshing = tasks.create_task(board.follow()), tasks.create_task(refresh())
        if whole_screen:
            await screen.fill(whole_screen, board, str(selection))
        else:
            await screen.stream(board, as_json, lambda: refreshing.done() and board.picture.is_over)
        following.cancel()
        refreshing.cancel()
