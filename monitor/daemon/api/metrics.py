"""Serves `/metrics` for Prometheus. No label has more values for more jobs."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version

from aiohttp import web
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from monitor.daemon.api.job_metrics import JobMetrics
from monitor.engine.ingest.source import Source
from monitor.model.problems import ProblemKind
from monitor.model.selector import Role, Selector
from monitor.model.status import JobStatus
from monitor.sinks.delivery.loop import Delivery
from monitor.store import queries
from monitor.store.database import Database

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
# The other two are never a job's status.
_ENTERED = [status for status in JobStatus if status not in (JobStatus.UNMATERIALIZED, JobStatus.TRANSFERRING_OUTPUT)]


class Metrics(Collector):
    """Collects the daemon's metrics from the store, the sources and the sinks, at each scrape."""

    def __init__(
        self, db: Database, sources: Mapping[str, Source], deliveries: Mapping[str, Delivery], most_owners: int
    ) -> None:
        self._job_metrics, self._most_owners = JobMetrics(db), most_owners
        self._db, self._sources, self._deliveries = db, sources, deliveries
        self._version = version("jobtrail")
        self._jobs: dict[str | None, dict[str, int]] = {}
        self._allocations: dict[str | None, dict[str, int]] = {}
        self._problems: dict[tuple[str, str], int] = {}
        self._transitions: Counter[tuple[str, str]] = Counter()
        self._counted_to = db.last_seq
        # One scrape at a time, so that many can't crowd out the socket's other clients.
        self._scraping, self._counting = asyncio.Lock(), asyncio.Lock()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def added_to(self, app: web.Application) -> web.Application:
        """Adds the route `/metrics` to the application, and returns that."""
        app.router.add_get("/metrics", self._scrape)
        return app

    async def count_transitions(self) -> None:
        """Adds the events stored since the last call to the counts. Call this before events are pruned."""
        async with self._counting:
            last = self._db.last_seq
            transitions = await queries.count_transitions(self._db, self._counted_to, last)
            # Nothing is counted before this has its answer, so a scrape that is cancelled counts nothing twice.
            await self._job_metrics.count_events(self._counted_to, last)
            for source, status, count in transitions:
                self._transitions[source, status] += count
            self._counted_to = last

    async def _scrape(self, request: web.Request) -> web.Response:
        async with self._scraping:
            await self.count_transitions()
            self._jobs = await self._count(Role.ORDINARY, Role.TASK)
            self._allocations = await self._count(Role.ALLOCATION)
            self._problems = await queries.count_problems(self._db)
            await self._job_metrics.refresh(self._sources, self._most_owners)
            return web.Response(body=generate_latest(self._registry), headers={"Content-Type": _TEXT_FORMAT})

    async def _count(self, *roles: Role) -> dict[str | None, dict[str, int]]:
        summary = await queries.summary(self._db, Selector(sources=tuple(self._sources), roles=roles), "source")
        return {group.name: group.counts for group in summary.groups or ()}

    def collect(self) -> Iterator[Metric]:
        yield _gauge("build_info", "Always 1.", "version", {self._version: 1})
        yield CounterMetricFamily("jobtrail_events", "Events stored since the store was made.", self._db.last_seq)
        yield GaugeMetricFamily("jobtrail_store_stalled", "1 while the store can't be written.", bool(self._db.error))
        yield from self._of_jobs()
        yield from self._job_metrics.collect(self._sources)
        yield from self._of_sources()
        yield from self._of_polls()
        sinks = {name: delivery.health() for name, delivery in self._deliveries.items()}
        lags = {name: sink.lag for name, sink in sinks.items()}
        yield _gauge("sink_lag_events", "Events that the sink has yet to be given.", "sink", lags)
        failing = {name: bool(sink.failing_since) for name, sink in sinks.items()}
        yield _gauge("sink_failing", "1 while sending to the sink fails.", "sink", failing)
        lost = CounterMetricFamily("jobtrail_sink_lost_events", "Events rejected or given up on.", labels=["sink"])
        for name, sink in sinks.items():
            lost.add_metric([name], sink.rejected + sink.dropped)
        yield lost

    def _of_jobs(self) -> Iterator[Metric]:
        labels = ["source", "status"]
        jobs = GaugeMetricFamily("jobtrail_jobs", "Jobs in the store.", labels=labels)
        transitions = CounterMetricFamily("jobtrail_transitions", "Times that a job entered a status.", labels=labels)
        problems = GaugeMetricFamily("jobtrail_problems", "Jobs that have a problem.", labels=["source", "kind"])
        # Zeros too: Prometheus sees no increase in a series that first appears at 1.
        for source in self._sources:
            for status in [*_ENTERED, JobStatus.UNMATERIALIZED]:
                jobs.add_metric([source, status.value], self._jobs.get(source, {}).get(status, 0))
            for status in _ENTERED:
                transitions.add_metric([source, status.value], self._transitions[source, status])
            for kind in ProblemKind:
                problems.add_metric([source, kind.value], self._problems.get((source, kind), 0))
        yield from (jobs, transitions, problems)
        if self._allocations:
            allocations = GaugeMetricFamily("jobtrail_allocations", "Packs' allocations in the store.", labels=labels)
            for (name, counts), status in itertools.product(self._allocations.items(), _ENTERED):
                allocations.add_metric([str(name), status.value], counts.get(status, 0))
            yield allocations

    def _of_sources(self) -> Iterator[Metric]:
        sources = [source.health() for source in self._sources.values()]
        up = {each.name: each.status == "up" for each in sources}
        yield _gauge("source_up", "1 while logs and polls both work.", "source", up)
        yield _gauge("logs", "Logs that are followed.", "source", {each.name: each.logs for each in sources})
        unread = {each.name: each.unread_bytes for each in sources}
        yield _gauge("unread_bytes", "Bytes of logs yet to be read.", "source", unread)
        polled = {each.name: each.last_poll.timestamp() for each in sources if each.last_poll}
        yield _gauge("last_poll_timestamp_seconds", "When the last good poll ended.", "source", polled)
        damaged = CounterMetricFamily("jobtrail_damaged_events", "Log events that were unreadable.", labels=["source"])
        for each in sources:
            damaged.add_metric([each.name], each.damaged_events)
        yield damaged

    def _of_polls(self) -> Iterator[Metric]:
        seconds = SummaryMetricFamily("jobtrail_poll_duration_seconds", "Polls, good or failed.", labels=["source"])
        polls = CounterMetricFamily("jobtrail_poll_failures", "Polls that failed.", labels=["source"])
        reads = CounterMetricFamily("jobtrail_read_failures", "Reads of the logs that failed.", labels=["source"])
        for name, source in self._sources.items():
            seconds.add_metric([name], source.counters.polls, source.counters.poll_seconds)
            polls.add_metric([name], source.counters.poll_failures)
            reads.add_metric([name], source.counters.read_failures)
        yield from (seconds, polls, reads)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"jobtrail_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
