"""The options that several commands share."""

import asyncio
import functools
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, NamedTuple

import click
from msgspec.structs import replace

from monitor.cli import complete
from monitor.client import Client
from monitor.client.query import Filters, query_pairs
from monitor.model.search import Search
from monitor.model.selector import Selector
from monitor.model.text import valid_utf8

Command = Callable[..., Any]

PATH = click.Path(path_type=Path, readable=False)

config_option = click.option("--config", "config_file", type=PATH, metavar="FILE", help="The TOML file.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, never cut short.")
# For a command `with_selection` that lists jobs or acts on them.
search_option = click.option(
    "--search",
    metavar="TEXT",
    multiple=True,
    help="Jobs with each of these words in their id, batch, host, reason, command, parameters and so on.",
)
socket_option = click.option("--socket", envvar="JOBTRAIL_SOCKET", metavar="PATH", help="The daemon's socket.")

_FILTERS = {
    "source": ("NAME", "Jobs of this source."),
    "owner": ("USER", "Jobs of this owner."),
    "batch": ("GLOB", "Jobs whose batch name matches."),
    "dag": ("ID", "This DAG: its DAGMan job and its nodes."),
    "log": ("PATH", "Jobs in this log."),
    "status": ("STATUS", "Jobs in this status; commas separate several."),
    "problem": ("KIND", "Jobs with this problem, such as out_of_memory; commas separate several."),
    "host": ("GLOB", "Jobs that run on a matching host now, or that ran on one and don't run now."),
    "since": ("TIME", "Jobs that changed status since then: 2h, yesterday or 2026-12-25T10:00."),
}


class Selection(NamedTuple):
    """A selector both as it was typed, for the client, and as it is meant."""

    ids: tuple[str, ...]
    filters: Filters
    selector: Selector
    # The values of --since before they were made a moment.
    typed_since: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.selector)


def is_plugin_id(text: str) -> bool:
    """Returns whether an installed back end has ids like this one, which is not plain numbers."""
    # Back ends are slow to import, and nearly every id is read without them.
    from monitor.schedulers.registry import is_job_id

    return is_job_id(text)


def with_selection(command: Command) -> Command:
    """Gives a command the ids and flags of a selector, which it receives as one `selection`."""

    @functools.wraps(command)
    def gather(ids: tuple[str, ...], **options: Any) -> Any:
        given: Any = {name: list(map(valid_utf8, values)) for name in _FILTERS if (values := options.pop(name))}
        if "log" in given:
            given["log"] = [os.path.abspath(path) for path in given["log"]]
        selector = Selector.parse(query_pairs(ids, given), is_plugin_id)
        if texts := options.pop("search", ()):
            given["search"] = valid_utf8(" ".join(texts))
            selector = replace(selector, search=Search.parse(given["search"], sees_private=False))
        typed_since = tuple(given.get("since", ()))
        if selector.since:
            # "2h" must mean the same moment on every page.
            given["since"] = selector.since.isoformat()
        return command(selection=Selection(ids, given, selector, typed_since), **options)

    for name, (metavar, text) in reversed(_FILTERS.items()):
        click.option(f"--{name}", metavar=metavar, multiple=True, help=text, shell_complete=complete.FILTERS.get(name))(
            gather
        )
    return click.argument("ids", nargs=-1, metavar="[ID]...", shell_complete=complete.ids)(gather)


def with_client(command: Callable[..., Coroutine[Any, Any, None]]) -> Command:
    """Gives an async command the --socket flag, and runs it with a `Client` as its first argument."""

    @socket_option
    @functools.wraps(command)
    def connect(socket: str | None, **options: Any) -> None:
        async def run() -> None:
            async with Client(socket) as client:
                await command(client, **options)

        asyncio.run(run())

    return connect
