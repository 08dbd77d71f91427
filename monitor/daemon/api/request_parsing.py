"""Reads a request's selector, flags and body."""

from typing import TypeVar

from aiohttp import web
from msgspec import DecodeError, json
from msgspec.structs import replace

from monitor.daemon.api.peers import is_own_user
from monitor.model.errors import UsageError
from monitor.model.search import Search
from monitor.model.selector import Selector
from monitor.model.text import check_choice, valid_utf8
from monitor.schedulers.registry import is_job_id

T = TypeVar("T")


def read_selector(request: web.Request, *other_keys: str) -> Selector:
    """Returns the selector in the query. A key that is neither a selector's nor in `other_keys` is refused.

    With "search" among those, the selector has the query's search, in what this client may see.
    """
    pairs = [(key, value) for key, value in request.query.items() if key not in other_keys]
    search = Search.parse(valid_utf8(" ".join(request.query.getall("search", []))), is_own_user(request))
    if "search" in request.query and not search and request.method == "POST":
        # A script's empty variable must not widen an action.
        raise UsageError("The search is empty. Give some text, or leave it out.")
    return replace(Selector.parse(pairs, is_job_id), search=search)


def named_sources(request: web.Request) -> set[str]:
    """Returns the sources that a request's path or selector limits it to. It is empty if any source may be meant."""
    if source := request.match_info.get("source"):
        return {source}
    ids = [id.strip() for value in request.query.getall("id", []) for id in value.split(",")]
    of_ids = {id.rpartition("/")[0] for id in ids}
    return set(request.query.getall("source", [])) or (set() if "" in of_ids else of_ids)


def with_tries(request: web.Request, selector: Selector, default: str) -> Selector:
    """Returns the selector with the tries that the query's key `tries` asks for."""
    tries = check_choice("tries", request.query.get("tries", default), ("all", "latest", "decided"))
    return selector if tries == "all" else replace(selector.by_latest_try(), only_decided=tries == "decided")


def read_flag(request: web.Request, key: str, default: bool = False) -> bool:
    """Returns a query parameter that is true or false. One that is given with no value is true."""
    if key not in request.query:
        return default
    text = request.query[key].lower()
    if text not in ("", "true", "1", "false", "0"):
        raise UsageError(f'{key} must be true or false, not "{text[:40]}".')
    return text not in ("false", "0")


async def read_json_body(request: web.Request, kind: type[T], example: str) -> T:
    """Returns the JSON body as a record of this kind. `example` is shown to a client that sends anything else."""
    try:
        return json.decode(await request.read() or b"{}", type=kind)
    except (DecodeError, UnicodeDecodeError, RecursionError, web.RequestPayloadError) as error:
        raise UsageError(f"The body must be JSON such as {example}: {error}.") from None
