"""Gives each sink a pool of threads of its own, so that a sink that hangs delays nothing else.

`asyncio.to_thread` and host name look-ups run on the event loop's default executor, and so does the reading of logs. A
few hung sinks could fill it. A plug-in can't be told to use another, so this module replaces the loop's default
executor with one that sends each sink's work to that sink's pool. Every other task's work runs as it did before.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_THREADS_PER_POOL = 4
# The pool of the sink whose task is running. The tasks that a sink starts inherit it.
_task_executor: ContextVar[ThreadPoolExecutor] = ContextVar("task_executor")


class _PerTaskExecutor(ThreadPoolExecutor):
    """The event loop's default executor. It passes work on to the calling task's pool, if that task has one."""

    def submit(self, work: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        if own := _task_executor.get(None):
            return own.submit(work, *args, **keywords)
        return super().submit(work, *args, **keywords)


def use_own_threads() -> None:
    """Gives the current task a pool of its own, and makes `_PerTaskExecutor` the whole loop's default executor.

    Call it first in each task that runs a sink's code: its delivery loop, and any task that serves a client's request.
    """
    # Each sink replaces the default executor anew. The previous one finishes its work, and then its threads end.
    asyncio.get_running_loop().set_default_executor(_PerTaskExecutor())
    _task_executor.set(ThreadPoolExecutor(_THREADS_PER_POOL, "sink"))
