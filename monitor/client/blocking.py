"""The client for notebooks and scripts, which has `Client`'s methods without `await`."""

import asyncio
import contextlib
import functools
import os
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from queue import SimpleQueue
from typing import Concatenate, ParamSpec, Self, TypeVar

from monitor.client import Client
from monitor.model.errors import NoDaemon

P = ParamSpec("P")
T = TypeVar("T")

# How many items of a stream may wait for the caller.
_READ_AHEAD = 100


def _call(method: Callable[Concatenate[Client, P], Awaitable[T]]) -> Callable[Concatenate["BlockingClient", P], T]:
    """Returns a method that blocks until this one has its answer."""

    def call(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        async def answers() -> AsyncGenerator[T, None]:
            yield await method(self._client, *args, **kwargs)

        [answer] = self._read(answers())
        return answer

    functools.update_wrapper(call, method)
    return call


def _stream(
    method: Callable[Concatenate[Client, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["BlockingClient", P], Generator[T, None, None]]:
    """Returns a method whose result is for a plain `for` loop."""

    def stream(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return self._read(method(self._client, *args, **kwargs))

    functools.update_wrapper(stream, method)
    return stream


class BlockingClient:
    """Asks the daemon about jobs, and has it act on them, as `Client` does but without `await`.

    It works where an event loop is already running, as in Jupyter, and Ctrl-C ends the call that is under way.
    It keeps nothing open between calls, so it need not be closed, and threads can share it.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._client = Client(socket)
        self._under_way: set[asyncio.Task[None]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every request that is under way. Each then raises ConnectionError."""
        for task in self._under_way.copy():
            _call_soon(task, task.cancel)

    def _read(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        """Yields the items. A thread with a loop of its own reads them, as the caller's loop may be running."""
        ready: SimpleQueue[tuple[T] | None] = SimpleQueue()
        room = asyncio.Semaphore(_READ_AHEAD)
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

        async def read() -> None:
            async with contextlib.aclosing(items):
                async for item in items:
                    ready.put((item,))
                    await room.acquire()

        def run() -> None:
            with runner:
                runner.run(asyncio.wait([task]))
            ready.put(None)

        task = runner.get_loop().create_task(read())
        thread = threading.Thread(target=run, name="jobtrail client", daemon=True)
        thread.start()
        try:
            self._under_way.add(task)
            while boxed := ready.get():
                yield boxed[0]
                _call_soon(task, room.release)
            if task.cancelled():
                raise NoDaemon("The client was closed.")
            task.result()
        finally:
            self._under_way.discard(task)
            # When Python is exiting, other threads no longer run.
            if not sys.is_finalizing():
                _call_soon(task, task.cancel)
                thread.join()

    health = _call(Client.health)
    refresh = _call(Client.refresh)
    summary = _call(Client.summary)
    jobs = _stream(Client.jobs)
    rows = _call(Client.rows)
    job = _call(Client.job)
    pack = _call(Client.pack)
    events = _stream(Client.events)
    subscribe = _stream(Client.subscribe)
    track = _call(Client.track)
    untrack = _call(Client.untrack)
    followed = _call(Client.followed)
    wait = _call(Client.wait)
    board = _call(Client.board)
    boards = _stream(Client.boards)
    report = _call(Client.report)
    totals = _call(Client.totals)
    submit = _call(Client.submit)
    nodes = _call(Client.nodes)
    hold = _call(Client.hold)
    release = _call(Client.release)
    rerun = _call(Client.rerun)
    suspend = _call(Client.suspend)
    resume = _call(Client.resume)
    remove = _call(Client.remove)
    policies = _call(Client.policies)
    try_policies = _call(Client.try_policies)
    resume_policy = _call(Client.resume_policy)
    resend = _call(Client.resend)
    discard = _call(Client.discard)
    why = _call(Client.why)
    samples = _call(Client.samples)
    output = _stream(Client.output)
    fetch = _call(Client.fetch)
    last_lines = _call(Client.last_lines)


def _call_soon(task: asyncio.Task[None], function: Callable[[], object]) -> None:
    """Calls a function in the task's thread, unless that has ended."""
    with contextlib.suppress(RuntimeError):
        task.get_loop().call_soon_threadsafe(function)
