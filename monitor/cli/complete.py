"""What the shell offers after Tab. A daemon that is absent or slow offers nothing."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable

import click
from click.shell_completion import CompletionItem

from monitor.client import Client
from monitor.model.status import JobStatus

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem] | list[str]]

_SECONDS, _MOST = 2, 200
# Not every shell quotes what it is offered, and names are other people's text.
_SAFE = re.compile(r"\w[\w.+/@-]*")


def _from_daemon(ask: Callable[[Client, str], Awaitable[Iterable[str]]]) -> Completer:
    def complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
        async def run() -> Iterable[str]:
            async with asyncio.timeout(_SECONDS), Client(ctx.params.get("socket")) as client:
                return await ask(client, typed)

        with contextlib.suppress(OSError, ValueError, LookupError):
            return [word for word in asyncio.run(run()) if word.startswith(typed) and _SAFE.fullmatch(word)][-_MOST:]
        return []

    return complete


async def _groups(client: Client, by: str) -> list[str]:
    return [group.name for group in (await client.summary(by=by)).groups or [] if group.name]


def _as_typed(names: Iterable[str], typed: str) -> list[str]:
    return list(dict.fromkeys(name if "/" in typed else name.rpartition("/")[2] for name in names))


async def _ids(client: Client, typed: str) -> list[str]:
    """Clusters first, and a cluster's jobs after its dot."""
    if not (match := re.fullmatch(r"((?:[\w.-]+/)?\d+)[._]\d*", typed)):
        return _as_typed(await _groups(client, "cluster"), typed)
    names = []
    async with contextlib.aclosing(client.jobs(match[1])) as jobs:
        async for job in jobs:
            names += [name for name in _as_typed([f"{job.source}/{job.job}"], typed) if name.startswith(typed)]
            if len(names) == _MOST:
                break
    return names


async def _dags(client: Client, typed: str) -> list[str]:
    return _as_typed((name.removesuffix(".0") for name in await _groups(client, "dag")), typed)


async def _sources(client: Client, _: str) -> list[str]:
    return [source.name for source in (await client.health()).sources]


def statuses(_ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    before = typed[: typed.rfind(",") + 1]
    return [before + status for status in JobStatus if (before + status).startswith(typed)]


def files(_ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


ids = _from_daemon(_ids)
# By the name of a selector's flag.
FILTERS: dict[str, Completer] = {
    "source": _from_daemon(_sources),
    "owner": _from_daemon(lambda client, _: _groups(client, "owner")),
    "batch": _from_daemon(lambda client, _: _groups(client, "batch")),
    "dag": _from_daemon(_dags),
    "log": files,
    "status": statuses,
}
