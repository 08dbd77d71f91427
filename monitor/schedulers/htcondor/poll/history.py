"""Reads what is new in a schedd's history for one poll, and decides what it means when that can't be done."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

import structlog
from msgspec import Struct, field

from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.polls import PollRequest
from monitor.schedulers.htcondor import constraints
from monitor.schedulers.htcondor.ads import Ad
from monitor.schedulers.htcondor.classads import text
from monitor.schedulers.htcondor.schedd import HISTORY, Schedd, parse_ads

# How many of the newest history records, of all owners, the first poll looks through.
FIRST_HISTORY_SCAN = 10_000
# How many a later poll takes. After a long absence, all of them could be over the limit on output at every try.
MAX_HISTORY_ADS = 100_000
# Unless it is given a limit, a remote scan ends without a word at the schedd's HISTORY_HELPER_MAX_HISTORY.
REMOTE_SCAN = 1_000_000
# A history that has worked is down for this long, and after that the source goes on without it.
OUTAGE_SECONDS = 600
# A history that is slow to fail takes up about one part in this many of the time, as the queue's answer waits for it.
_RETRY_FACTOR = 10
_QUICK_SECONDS = 5
_ONE_RECORD_SECONDS, _SCAN_SECONDS = 60, 600
_GAP_SHOWN_SECONDS = 86400
_NOT_FOR_US = re.compile(r"HISTORY.*(unset|undefined)|not found|denied|disabled", re.IGNORECASE)
_UNREADABLE = "cut short or unreadable"
_WITHOUT_HISTORY = "A job that leaves the queue with no log to say how it ended becomes missing."
_GAP = (
    "Part of the history was out of reach, as the schedd cut the scan short or had dropped those records. "
    "A job that ended then and has no log is missing, or is not listed."
)

# Takes a program, a constraint, options and a `timeout`, and returns the JSON that the program printed.
Fetch = Callable[..., Awaitable[bytes]]


class HistoryAnswer(Struct, kw_only=True):
    """The history's part of a snapshot. `Snapshot` explains the last two fields."""

    ads: list[Ad] = field(default_factory=list)
    # From further back, for the clusters that the request searches for.
    searched: list[Ad] = field(default_factory=list)
    cursor: str | None
    history_error: str | None = None
    warning: str | None = None


class HistoryReader:
    """Reads one schedd's history, poll after poll."""

    def __init__(self, schedd: Schedd) -> None:
        self._schedd = schedd
        # By the monotonic clock.
        self._failing_since: float | None = None
        self._retry_at = self._gap_shown_until = 0.0
        self._error = ""

    async def read(self, fetch: Fetch, request: PollRequest, wanted: str) -> HistoryAnswer:
        """Returns the records that the request needs, or why there are none. The cursor then stays where it was."""
        began = time.monotonic()
        if began >= self._retry_at:
            try:
                answer = await self._read(fetch, request, wanted)
            except HostLost:
                raise
            except SourceError as error:
                took = time.monotonic() - began
                self._error, self._retry_at = str(error), began + _RETRY_FACTOR * (took - _QUICK_SECONDS)
            else:
                self._failing_since = None
                return answer
        self._failing_since = self._failing_since or began
        has_worked = request.history_cursor is not None
        if has_worked and began < self._failing_since + OUTAGE_SECONDS and not _NOT_FOR_US.search(self._error):
            if _UNREADABLE in self._error:
                # What damaged this answer may have damaged the queue's too.
                raise SourceError(self._error)
            return HistoryAnswer(cursor=request.history_cursor, history_error=self._error)
        return HistoryAnswer(cursor=request.history_cursor, warning=f"{self._error.rstrip('.')}. {_WITHOUT_HISTORY}")

    async def _read(self, fetch: Fetch, request: PollRequest, wanted: str) -> HistoryAnswer:
        async def records(constraint: str, *options: str, timeout: float = _SCAN_SECONDS) -> list[Ad]:
            output = await fetch(HISTORY, constraint, *options, timeout=timeout)
            return await asyncio.to_thread(parse_ads, HISTORY, output)

        last, is_remote = request.history_cursor, self._schedd.remote_name is not None
        whole = ["-scanlimit", str(REMOTE_SCAN)] if is_remote else []
        unseen = ["-scanlimit", str(FIRST_HISTORY_SCAN)] if last is None else [*whole, *_since(last)]
        # History is not in time order, so the only safe place to stop a scan is a record that was seen before.
        # The newest is asked for first: the scans then overlap, and leave no gap.
        newest = await records(constraints.ALL_JOBS, "-limit", "1", timeout=_ONE_RECORD_SECONDS)
        cursor = (text(newest[0], "GlobalJobId") if newest else None) or ""
        found = await records(wanted, *unseen, "-limit", str(MAX_HISTORY_ADS))
        if len(found) >= MAX_HISTORY_ADS:
            structlog.get_logger().warning("older history is passed over", read=MAX_HISTORY_ADS)
        # An old schedd keeps to its own limit. A scan has gone far enough only if it can still reach the last record.
        has_moved = is_remote and last and cursor != last
        if has_moved and not await records(constraints.with_global_id(last or ""), *whole, "-limit", "1"):
            structlog.get_logger().warning("part of the history is out of reach", schedd=self._schedd.remote_name)
            self._gap_shown_until = time.monotonic() + _GAP_SHOWN_SECONDS
        answer = HistoryAnswer(ads=found, cursor=cursor)
        if request.search:
            answer.searched = await records(
                constraints.in_clusters(request.search), *whole, *_since(request.search_since)
            )
        answer.warning = _GAP if time.monotonic() < self._gap_shown_until else None
        return answer


def _since(cursor: str | None) -> list[str]:
    """Returns the options that stop condor_history at the cursor's record.

    A record that has rotated away stops nothing, and rightly: all that is left is newer.
    """
    return ["-since", constraints.with_global_id(cursor)] if cursor else []
