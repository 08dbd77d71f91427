"""The timeline view: how many of all the jobs were in each status over time. It reads each event only once."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import accumulate

from monitor.model.report import Timeline
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime
from monitor.rules.advice.report.timeline import MOMENTS
from monitor.store import status_changes
from monitor.store.database import Database

# So that clients take turns on the connections.
_EVENTS_PER_QUERY = 50_000


class _Gains:
    """How many jobs each status of each source has gained in each span of time. The spans widen as time goes by."""

    def __init__(self, width: int = 1) -> None:
        self.width = width
        # By the moment, which is the end of a span divided by the width, and then the source and the status.
        self.jobs: Counter[tuple[int, str, str]] = Counter()

    def add(self, changes: Iterable[status_changes.Change]) -> None:
        for moment, source, old, new, jobs in changes:
            self.jobs[moment, source, new] += jobs
            if old:
                self.jobs[moment, source, old] -= jobs

    def widened(self, times: Iterable[float], sources: Collection[str] | None = None) -> "_Gains":
        """Returns a copy, of these sources or of all, with spans so wide that few cover it and these times too."""
        kept = {key: jobs for key, jobs in self.jobs.items() if jobs and (sources is None or key[1] in sources)}
        covered, factor = [*times, *(moment * self.width for moment, _, _ in kept)] or [0], 1
        while max(covered) - min(covered) > (MOMENTS - 2) * self.width * factor:
            factor *= 2
        wider = _Gains(self.width * factor)
        for (moment, source, status), jobs in kept.items():
            wider.jobs[math.ceil(moment / factor), source, status] += jobs
        return wider


class TimelineView:
    """Keeps the sums of the events that it has read, whose size does not grow with their number."""

    def __init__(self, db: Database) -> None:
        self._db, self._reading = db, asyncio.Lock()
        self._gains, self._pruned_seq, self._seq = _Gains(), 0, 0

    async def current(self, sources: Collection[str]) -> Timeline:
        """Returns the timeline of these sources' jobs, each by its latest try, since the oldest event that is kept."""
        async with self._reading:
            await self._read_new_events()
            gains = self._gains.widened([], sources)
            changes, present = await status_changes.to_present(self._db, sources, self._seq, gains.width)
        gains.add(changes)
        return _timeline(gains.widened([], sources), present, time.time())

    async def _read_new_events(self) -> None:
        db = self._db
        if self._pruned_seq != db.pruned_seq:
            self._gains, self._pruned_seq, self._seq = _Gains(), db.pruned_seq, db.pruned_seq
        for after in range(self._seq, last := db.last_seq, _EVENTS_PER_QUERY):
            until = min(after + _EVENTS_PER_QUERY, last)
            self._gains = self._gains.widened(await status_changes.time_span(db, after, until))
            self._gains.add(await status_changes.between(db, after, until, self._gains.width))
            self._seq = until


def _timeline(gains: _Gains, present: dict[str, int], now: float) -> Timeline:
    """Counts back from the present numbers, as some jobs' first events may have been pruned."""
    # A running job counts up to the present.
    ends = [now] if present.get(JobStatus.RUNNING) else []
    gains = gains.widened(ends)
    moments = [*(moment for moment, _, _ in gains.jobs), *(math.ceil(end / gains.width) for end in ends)]
    if not moments:
        return Timeline(times=[], counts={})
    first, last = min(moments), max(moments)
    by_status: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (last - first + 1))
    for (moment, _, status), jobs in gains.jobs.items():
        by_status[status][moment - first] += jobs
    counts = {}
    for status in sorted({*by_status, *present}):
        before = present.get(status, 0) - sum(by_status[status])
        # A clock that was set back can have a job leave a status before it has entered it.
        counts[status] = [max(0, before + jobs) for jobs in accumulate(by_status[status])]
    times = [float(moment * gains.width) for moment in range(first, last + 1)]
    if len(times) > 1 and times[-2] < now < times[-1]:
        times[-1] = now
    return Timeline(
        times=list(map(to_datetime, times)), counts={key: each for key, each in counts.items() if any(each)}
    )
