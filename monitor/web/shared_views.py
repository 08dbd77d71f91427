"""Shares the daemon's slower answers among tabs, and asks for each no more often than its cost allows."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from monitor.model.errors import NoDaemon
from monitor.model.pacing import Pace
from monitor.web.live import Live

T = TypeVar("T")

# After an answer, before the next question: when the daemon has had news since, and when it has had none.
_BUSY_PACE = Pace(3)
_QUIET_PACE = Pace(20, shortest=1.5)
# A page waits this long for a new answer, and is then shown with the one before.
_WAIT_SECONDS = 0.1
_SLOW_SECONDS = 0.5
_MOST_VIEWS = 64
# An answer that no page has asked for in this long is too old to be shown while the next is awaited.
_FORGOTTEN_SECONDS = 120
# Slow questions are asked again one at a time, with this pause between them, however many tabs have one each.
_SLOW_PACE = Pace(1, longest=5)


@dataclass
class _View:
    # What the daemon last answered, or the error that it raised.
    answer: Any = None
    asking: asyncio.Task[None] | None = None
    version: int = -1
    wanted_at: float = 0
    asked_at: float = 0
    took: float = 0
    # One slow answer may only mean that the machine was busy.
    took_before: float = 0


class SharedViews:
    """Keeps the latest answer to each of the questions that pages have lately asked."""

    def __init__(self, live: Live) -> None:
        self._live = live
        # From the least lately used.
        self._views: dict[Hashable, _View] = {}
        self._slow_turn, self._rested_at = asyncio.Lock(), 0.0

    async def latest(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T | None:
        """Returns the latest answer of `ask`, or raises its error. It is None while a slow first answer is awaited.

        `key` names the question. The tabs are woken when a slow answer has come.
        """
        view = self._views.pop(key, _View())
        if not view.asking and time.monotonic() > view.wanted_at + _FORGOTTEN_SECONDS:
            view = _View()
        self._views[key], view.wanted_at = view, time.monotonic()
        if len(self._views) > _MOST_VIEWS and (dropped := self._views.pop(next(iter(self._views))).asking):
            dropped.cancel()
        pace, now = _QUIET_PACE if view.version == self._live.version else _BUSY_PACE, time.monotonic()
        if not view.asking and now >= view.asked_at + view.took + pace.pause_after(view.took):
            is_slow = min(view.took, view.took_before) > _SLOW_SECONDS
            view.version, view.asked_at = self._live.version, now
            view.asking = asyncio.create_task((self._ask_in_turn if is_slow else self._ask)(view, ask))
        elif not view.asking and pace is _BUSY_PACE and view.took < _WAIT_SECONDS:
            # No later news may come to make the tabs ask again.
            asyncio.get_running_loop().call_later(pace.pause_after(view.took), self._live.wake_tabs)
        if view.asking and (patience := view.asked_at + _WAIT_SECONDS - now) > 0:
            await asyncio.wait([view.asking], timeout=patience)
        # That the daemon was away is no answer to a question that it is now working on.
        if view.asking and type(view.answer) is NoDaemon:
            return None
        if isinstance(view.answer, Exception):
            raise view.answer.with_traceback(None)
        return cast(T | None, view.answer)

    async def answer(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        """Returns what `latest` does, but waits for the first answer however long it takes."""
        while (answer := await self.latest(key, ask)) is None:
            if (view := self._views.get(key)) and view.asking:
                await asyncio.wait([view.asking])
        return answer

    def close(self) -> None:
        """Gives up the questions that are under way."""
        for view in self._views.values():
            if view.asking:
                view.asking.cancel()

    async def _ask_in_turn(self, view: _View, ask: Callable[[], Awaitable[Any]]) -> None:
        async with self._slow_turn:
            await asyncio.sleep(self._rested_at - time.monotonic())
            view.version, view.asked_at = self._live.version, time.monotonic()
            await self._ask(view, ask)
            self._rested_at = time.monotonic() + _SLOW_PACE.pause_after(view.took)

    async def _ask(self, view: _View, ask: Callable[[], Awaitable[Any]]) -> None:
        try:
            view.answer = await ask()
        except Exception as error:
            view.answer = error
        view.took_before = view.took
        # The time until the daemon went away says nothing of what an answer costs.
        view.asking, view.took = None, 0 if type(view.answer) is NoDaemon else time.monotonic() - view.asked_at
        if view.took > _WAIT_SECONDS:
            self._live.wake_tabs()
