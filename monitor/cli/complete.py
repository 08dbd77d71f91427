"""Finds the choices that the shell offers after Tab. Those from the daemon are left out if it is absent or slow."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable

import click
from click.shell_completion import CompletionItem

from monitor.client import Client
from monitor.model.ids import id_parts
from monitor.model.problems import ProblemKind
from monitor.model.status import JobStatus

# What click takes as `shell_complete`. Its last argument is the part of the word that has been typed.
Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem] | list[str]]

_TIMEOUT_SECONDS = 2
_MAX_CHOICES = 200
# Not every shell quotes what it is offered, and names are other people's text.
_SAFE = re.compile(r"\w[\w.+/@-]*")


def _from_daemon(ask: Callable[[Client, str], Awaitable[Iterable[str]]]) -> Completer:
    """Makes a completer from a function that asks the daemon for the choices."""

    def complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
        async def run() -> Iterable[str]:
            async with asyncio.timeout(_TIMEOUT_SECONDS), Client(ctx.params.get("socket")) as client:
                return await ask(client, typed)

        with contextlib.suppress(OSError, ValueError, LookupError):
            choices = [word for word in asyncio.run(run()) if word.startswith(typed) and _SAFE.fullmatch(word)]
            return choices[-_MAX_CHOICES:]
        return []

    return complete


async def _group_names(client: Client, by: str) -> list[str]:
    """Returns the name of each owner, batch, cluster or DAG, as `by` says."""
    return [group.name for group in (await client.summary(by=by)).groups or [] if group.name]


def _as_typed(names: Iterable[str], typed: str) -> list[str]:
    """Returns ids with their source in front only if the user has typed a source, and without repeats."""
    return list(dict.fromkeys(name if "/" in typed else name.rpartition("/")[2] for name in names))


async def _ids(client: Client, typed: str) -> list[str]:
    """Returns the ids of clusters, or those of one cluster's jobs once the separator after it has been typed."""
    source, slash, job_id = typed.rpartition("/")
    # With a digit added, "12." is an id that has an index, and "12" is still a cluster.
    cluster, index = id_parts(f"{job_id}0")
    if index is None:
        return _as_typed(await _group_names(client, "cluster"), typed)
    names = []
    async with contextlib.aclosing(client.jobs(f"{source}{slash}{cluster}")) as jobs:
        async for job in jobs:
            names += [name for name in _as_typed([f"{job.source}/{job.job}"], typed) if name.startswith(typed)]
            if len(names) == _MAX_CHOICES:
                break
    return names


async def _dags(client: Client, typed: str) -> list[str]:
    return _as_typed((name.removesuffix(".0") for name in await _group_names(client, "dag")), typed)


async def _sources(client: Client, _: str) -> list[str]:
    return [source.name for source in (await client.health()).sources]


def _list_of(words: Iterable[str]) -> Completer:
    """Makes a completer for the last word in a list with commas between."""

    def complete(_ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
        before = typed[: typed.rfind(",") + 1]
        return [before + word for word in words if (before + word).startswith(typed)]

    return complete


statuses = _list_of(JobStatus)


def files(_ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """Has the shell complete a path by itself."""
    return [CompletionItem(typed, type="file")]


# Completes the id of a cluster or a job.
ids = _from_daemon(_ids)
# The completer for each of a selector's flags, by the flag's name.
FILTERS: dict[str, Completer] = {
    "source": _from_daemon(_sources),
    "owner": _from_daemon(lambda client, _: _group_names(client, "owner")),
    "batch": _from_daemon(lambda client, _: _group_names(client, "batch")),
    "dag": _from_daemon(_dags),
    "log": files,
    "status": statuses,
    "problem": _list_of(ProblemKind),
}
