"""`jobtrail watch`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import click

from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.board import Board
from monitor.model.errors import NoDaemon, NoMatch


@click.command(epilog="Example: jobtrail watch --batch 'scan*'")
@with_selection
@click.option(
    "--by",
    type=click.Choice(["batch", "cluster", "dag", "owner"], case_sensitive=False),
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
    from monitor.cli.render.streams import terminal

    console, selector = terminal(), selection.selector
    whole_screen = None if once or as_json or (console and console.is_dumb_terminal) else console

    async def current() -> Board:
        return await client.board(*selection.ids, by=by, **selection.filters)

    async def refresh() -> None:
        await client.refresh(*selector.sources, ids=selection.ids or list(map(str, selector.dags)))

    board = await current()
    # On a screen, a batch can be watched from before it is submitted.
    must_match = str(selection) and (selector.ids or selector.dags or not whole_screen)
    is_fresh = bool(must_match and not board.counts)
    if is_fresh:
        # They may have been submitted a moment ago.
        await refresh()
        board = await current()
        if not (board.counts or board.open_factories):
            await warn_if_stale(client)
            raise NoMatch(f"No job matches {selection}. `jobtrail jobs` lists them all.")
    # Jobs that are known, and named one by one, leave a poll nothing to add.
    is_fresh |= bool(selector.ids) and all(pattern.proc is not None for pattern in selector.ids)
    if once:
        screen.write_board(board, as_json)
        return

    # As it was typed, so that the daemon can tell that others watch the same board.
    filters: Any = {**selection.filters, "since": selection.typed_since}
    latest = screen.LatestBoard(board)
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(latest.follow(client.boards(*selection.ids, by=by, **filters)))
        refreshing = tasks.create_task(asyncio.sleep(0) if is_fresh else _unless_away(refresh))
        refreshing.add_done_callback(lambda _: latest.changed.set())

        async def last_board() -> Board | None:
            """A board that looks over may be from before the refresh, so it is asked for once more."""
            with contextlib.suppress(NoDaemon):
                if refreshing.done() and latest.board.is_over and (confirmed := await current()).is_over:
                    return confirmed
            return None

        if whole_screen:
            await screen.fill_terminal(whole_screen, latest, str(selection))
        else:
            await screen.print_changes(latest, as_json, last_board)
        following.cancel()
        refreshing.cancel()


async def _unless_away(request: Callable[[], Awaitable[None]]) -> None:
    with contextlib.suppress(NoDaemon):
        await request()
