"""What several of the daemon's tests need."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3
import sys
from typing import NamedTuple

import aiohttp
import pytest

from tests.support.daemon import eventually
from tests.support.logs import whole_life

SSE = {"Accept": "text/event-stream"}

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount or to be another user")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def logs_only(*logs, name="local"):
    """A source for a config file."""
    return f'[sources.{name}]\npoll_interval = "off"\nlogs = {list(map(str, logs))}\n'


def jsonl_sink(path, name="archive"):
    return f'[sinks.{name}]\ntype = "jsonl"\npath = "{path}"\n'


def lives(count, cluster=1, at=0):
    """A log of this many jobs that succeed, which makes three events of each."""
    return b"".join(whole_life(f"{cluster}.{proc}", at) for proc in range(count))


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def sql(store, statement):
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def after_running(code):
    """A `Daemon.prefix` that runs this Python first, for a fault that only a bug could cause."""
    return sys.executable, "-c", f"{code}\nimport sys\nfrom monitor.cli import main\nmain(sys.argv[2:])"


async def health_is(daemon, condition, timeout=60):
    async def check():
        health = await daemon.client.health()
        return health if condition(health) else None

    return await eventually(check, timeout)


async def delivered(daemon, last_seq):
    """Waits until there are this many events, and every sink has had them."""
    await health_is(daemon, lambda now: now.last_seq == last_seq and not any(sink.lag for sink in now.sinks))


def assert_refused(result, code, *words):
    """One line on stderr, with these words in it."""
    assert (result.code, result.stdout) == (code, ""), result
    [line] = result.stderr.splitlines()
    assert line.startswith("jobtrail: ")
    for word in words:
        assert str(word) in line


class Answer(NamedTuple):
    status: int
    content_type: str
    body: dict


@contextlib.asynccontextmanager
async def request(daemon, path, method="GET", **options):
    connector = aiohttp.UnixConnector(str(daemon.socket))
    async with (
        aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(60)) as session,
        session.request(method, f"http://localhost{path}", **options) as response,
    ):
        yield response


async def http(daemon, path, method="GET", **options):
    async with request(daemon, path, method, **options) as response:
        return Answer(response.status, response.content_type, json.loads(await response.read()))


async def take(stream, count):
    async with asyncio.timeout(60):
        return [await anext(stream) for _ in range(count)]


def only_known_keys(answer, old):
    """Leaves out of an answer the fields that have been added since."""
    if isinstance(old, dict):
        return {key: only_known_keys(answer[key], value) for key, value in old.items()}
    if isinstance(old, list) and len(answer) == len(old):
        return list(map(only_known_keys, answer, old))
    return answer
