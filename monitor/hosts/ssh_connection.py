"""Keeps one session open on a host for all the sources with that login, and replaces it when it may be of no more use.

There is a second session only while the old one finishes its scripts.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine
from typing import Any

from monitor.hosts.credentials import read_ticket
from monitor.hosts.destination import Destination
from monitor.hosts.interruptions import interruptions
from monitor.hosts.scripts import HostLost
from monitor.hosts.session import Session
from monitor.hosts.ssh_login import SshLogin
from monitor.model.backoff import Backoff

# After a suspend or a change of network, a session has this long to show that it still works.
CHECK_SECONDS = 3
TICKET_SECONDS = 5
# While a scheduler keeps failing, the pause between new logins doubles from the first of these to the second.
RENEWAL_SECONDS = (10, 300)
_OUTAGE_FORGOTTEN_SECONDS = 1800
# Finding a host silent takes long. Whoever asks just after that is told so, rather than made to wait as long again.
_SLOW_FAILURE_SECONDS = 5
_TOLD_AGAIN_SECONDS = 1


class SshConnection:
    """The way to one host as one user. Nothing is done until a session is asked for."""

    def __init__(self, destination: Destination, ssh_config: str | None, transport: str | None = None) -> None:
        self.login = SshLogin(destination, ssh_config, transport)
        self._session: Session | None = None
        self._opening: asyncio.Task[Session | HostLost] | None = None
        self._renewing: asyncio.Task[None] | None = None
        self._renewal_backoff, self._next_renewal = Backoff(*RENEWAL_SECONDS), -math.inf
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        self._slow_failure, self._slow_failure_at = "", -math.inf
        # Why the last try to replace a working session failed.
        self.renewal_problem: str | None = None
        # Set, and then replaced, whenever what has been failing may work again.
        self.recovered = asyncio.Event()

    async def session(self) -> Session:
        """Returns the open session, after a login if there is none. Raises HostLost with what to do about it."""
        if self._session and self._session.is_open:
            return self._session
        if self._is_closed:
            raise HostLost("The connection was closed.")
        if self._session and time.monotonic() < self._session.given_up_at + _TOLD_AGAIN_SECONDS:
            raise HostLost("The host stopped answering.")
        if time.monotonic() < self._slow_failure_at + _TOLD_AGAIN_SECONDS:
            raise HostLost(self._slow_failure)
        if not self._opening:
            self._start(self._watch_for_interruptions())
            self._start(self._watch_ticket())
        opening = self._open(is_renewal=False)
        # A caller that leaves does not cut short the login that others wait for.
        await asyncio.wait([opening])
        outcome = HostLost("The connection was closed.") if opening.cancelled() else opening.result()
        if isinstance(outcome, HostLost):
            raise HostLost(str(outcome))
        return outcome

    def renew_if_due(self) -> None:
        """Begins a new login, as the session's credentials may have expired. The more often it is asked, the rarer."""
        now = time.monotonic()
        if now > self._next_renewal + _OUTAGE_FORGOTTEN_SECONDS:
            self._renewal_backoff.reset()
        if now >= self._next_renewal:
            self._next_renewal = now + self._renewal_backoff.delay()
            self._renew()

    async def close(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._session:
            await self._session.close()

    def _open(self, is_renewal: bool) -> asyncio.Task[Session | HostLost]:
        """Returns the login that is under way, or else a new one. All who need a session share one try."""

        async def log_in() -> Session | HostLost:
            if self._session and not self._session.is_open:
                await self._session.close()
            began = time.monotonic()
            try:
                self._session, self.renewal_problem = await self.login.open(is_renewal), None
            except HostLost as error:
                if time.monotonic() - began > _SLOW_FAILURE_SECONDS:
                    self._slow_failure, self._slow_failure_at = str(error), time.monotonic()
                return error
            return self._session

        if not self._opening or self._opening.done():
            self._opening = self._start(log_in())
        return self._opening

    def _renew(self) -> None:
        """Logs in anew, and gives up the old session only if that works: the logs may still be readable there."""

        async def renew(old: Session) -> None:
            try:
                outcome = await self._open(is_renewal=True)
                if isinstance(outcome, HostLost):
                    self.renewal_problem = str(outcome)
                else:
                    self._announce_recovery()
                    await old.close_when_idle()
            finally:
                if old is not self._session:
                    await old.close()

        if self._session and self._session.is_open and not self._is_renewing:
            self._renewing = self._start(renew(self._session))

    @property
    def _is_renewing(self) -> bool:
        return self._renewing is not None and not self._renewing.done()

    async def _watch_ticket(self) -> None:
        """Logs in anew after each `kinit`, if the host has a copy of the ticket, so that it gets the new one."""
        while True:
            await asyncio.sleep(TICKET_SECONDS)
            if not self.login.passes_ticket_on:
                continue
            ticket = await read_ticket()
            if ticket.state == "valid" and ticket != self.login.credentials.ticket:
                if self._session and self._session.is_open:
                    self._renew()
                else:
                    self._announce_recovery()

    async def _watch_for_interruptions(self) -> None:
        async with contextlib.aclosing(interruptions()) as events:
            async for event in events:
                session = self._session
                if session:
                    await session.check(CHECK_SECONDS)
                if event == "suspend" or not (session and session.is_open):
                    self._announce_recovery()

    def _announce_recovery(self) -> None:
        self.recovered.set()
        self.recovered = asyncio.Event()

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
