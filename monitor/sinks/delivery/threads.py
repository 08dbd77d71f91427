"""Gives each sink threads of its own.

Logs are read on the event loop's shared threads. If a few hung sinks filled those, no log would be read.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_THREADS = 4
_task_executor: ContextVar[ThreadPoolExecutor] = ContextVar("task_executor")


class _PerTaskExecutor(ThreadPoolExecutor):
    """The event loop's default executor. It passes work on to the calling task's own, if that task has one."""

    def submit(self, work: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        if own := _task_executor.get(None):
            return own.submit(work, *args, **keywords)
        return super().submit(work, *args, **keywords)


def use_own_threads() -> None:
    """Gives the current task its own threads for `asyncio.to_thread` and name look-ups, in a plug-in's code too."""
    # A pool that is let go finishes its work, and then its threads end.
    asyncio.get_running_loop().set_default_executor(_PerTaskExecutor())
    _task_executor.set(ThreadPoolExecutor(_THREADS, "sink"))
