"""Threads of its own for each sink. With a few stuck in the loop's shared ones, no log would be read."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_THREADS = 4
_own: ContextVar[ThreadPoolExecutor] = ContextVar("own threads")


class _Shared(ThreadPoolExecutor):
    def submit(self, work: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        own = _own.get(None)
        return (own.submit if own else super().submit)(work, *args, **keywords)


def use_own_threads() -> None:
    """From now on, for this task's `asyncio.to_thread` and name look-ups, in a plug-in's code too."""
    # A pool that is let go finishes its work, and then its threads end.
    asyncio.get_running_loop().set_default_executor(_Shared())
    _own.set(ThreadPoolExecutor(_THREADS, "sink"))
