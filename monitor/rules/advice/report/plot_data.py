"""Reduces jobs' run times and memory use to the few hundred figures that a report's plots need."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, pairwise

from monitor.model.records import Job
from monitor.model.report import MemoryBar, PlotData
from monitor.model.run_times import run_seconds

MEMORY_BARS = 300


class PlotDataBuilder:
    """Collects the run time and the memory of each job."""

    def __init__(self) -> None:
        self._run_seconds: defaultdict[str, Counter[float]] = defaultdict(Counter)
        # By request and use. No request sorts last.
        self._memory: Counter[tuple[float, int]] = Counter()

    def add(self, job: Job) -> None:
        """Takes in one job."""
        ran = run_seconds(job)
        if ran is not None:
            self._run_seconds[job.status.value][float(f"{ran:.3g}")] += 1
        if job.usage.memory_bytes:
            self._memory[job.request.memory_bytes or math.inf, job.usage.memory_bytes] += 1

    def plot_data(self) -> PlotData:
        """Returns the figures to draw."""
        run_times = {status: sorted(counts.items()) for status, counts in sorted(self._run_seconds.items())}
        return PlotData(run_seconds=run_times, memory=self._memory_bars())

    def _memory_bars(self) -> list[MemoryBar]:
        """Lines the jobs up by request and then by use, and cuts the line into bars of equal width."""
        pairs = sorted(self._memory)
        jobs_up_to = list(accumulate(self._memory[pair] for pair in pairs))
        edges = sorted({self._memory.total() * index // MEMORY_BARS for index in range(MEMORY_BARS + 1)})
        bars = []
        for start, end in pairwise(edges):
            in_bar = pairs[bisect_right(jobs_up_to, start) : bisect_right(jobs_up_to, end - 1) + 1]
            requested, used = max(in_bar, key=lambda pair: pair[1])
            known_request = int(requested) if math.isfinite(requested) else None
            bars.append(MemoryBar(jobs=end - start, requested_bytes=known_request, used_bytes=used))
        return bars
