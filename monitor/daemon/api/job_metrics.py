"""The metrics of what jobs use, of their problems and alerts, and of what policies do about those."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily

from monitor.engine.announce.alerts_config import AlertsConfig
from monitor.model.policies import POLICY_PAUSED, PolicyAction
from monitor.model.problems import ProblemKind
from monitor.model.records import ACTION, ALERT
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.store import event_counts, policies, queries, usage_queries
from monitor.store.database import Database

# The policies of all submits share this label, which would otherwise grow with them.
_OF_SUBMITS = "--max-retries"
_ALERTS = (*(name for name in AlertsConfig.__struct_fields__ if name != "groups"), POLICY_PAUSED)
_STATUSES = JobStatus.IDLE, JobStatus.RUNNING, JobStatus.HELD
# Each counter of use, with its amount in the store and its meaning.
_USE = {
    "held_core_seconds": ("core_seconds", "Cores held, times how long, by the attempts that have ended."),
    "used_core_seconds": ("cpu_seconds", "CPU time that jobs have used."),
    "held_gpu_seconds": ("gpu_seconds", "GPUs held, times how long, by the attempts that have ended."),
    "failed_core_seconds": ("failed_core_seconds", "Core time held by attempts that failed or were held."),
    "evicted_core_seconds": ("evicted_core_seconds", "Core time held by attempts that lost their slots."),
}
# The amounts of use, by the value of a label.
_Amounts = defaultdict[str, defaultdict[str, float]]


class JobMetrics:
    """Keeps the figures between scrapes. Counters of use come from the store, and those of events start at zero."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._problems: Counter[tuple[str, ...]] = Counter()
        self._alerts: Counter[tuple[str, ...]] = Counter()
        self._actions: Counter[tuple[str, ...]] = Counter()
        self._paused: dict[str, int] = {}
        self._by_source, self._by_owner = _no_amounts(), _no_amounts()
        self._jobs_by_owner: dict[str | None, dict[str, int]] = {}
        # Those that have series. An owner keeps its place, as a counter that comes and goes says nothing.
        self._owners: list[str] = []
        self._owners_left_out: int | None = None

    async def count_events(self, after: int, until: int) -> None:
        """Adds these events to the counts."""
        for each in await event_counts.count_troubles(self._db, after, until):
            if each.type == ALERT:
                self._alerts[each.source, str(each.alert)] += each.events
            elif each.type == ACTION:
                policy = _OF_SUBMITS if "/" in str(each.policy) else str(each.policy)
                self._actions[each.source, policy, str(each.action), str(each.result)] += each.events
            else:
                self._problems[each.source, str(each.problem)] += each.events

    async def refresh(self, sources: Collection[str], most_owners: int) -> None:
        """Reads the figures that come from the store."""
        self._paused = {_OF_SUBMITS: 0}
        for policy in await policies.read(self._db):
            name = _OF_SUBMITS if policy.source else policy.id
            self._paused[name] = self._paused.get(name, 0) + bool(policy.paused)
        by_source, by_owner = _no_amounts(), _no_amounts()
        for (source, owner), amounts in (await usage_queries.counters(self._db)).items():
            for name, amount in amounts.items():
                by_source[source][name] += amount
                by_owner[owner][name] += amount
        _raise_to(self._by_source, by_source)
        self._owners_left_out = None
        if most_owners:
            await self._refresh_owners(sources, by_owner, most_owners)

    async def _refresh_owners(self, sources: Collection[str], by_owner: _Amounts, most: int) -> None:
        summary = await queries.summary(self._db, Selector(sources=tuple(sources), statuses=_STATUSES), "owner")
        self._jobs_by_owner = {group.name: group.counts for group in summary.groups or ()}
        known = {owner for owner in (*by_owner, *self._jobs_by_owner) if owner}
        others = sorted(known.difference(self._owners), key=lambda owner: (-by_owner[owner]["core_seconds"], owner))
        self._owners = [*self._owners, *others][:most]
        self._owners_left_out = len(known.difference(self._owners))
        _raise_to(self._by_owner, {owner: by_owner[owner] for owner in self._owners})

    def collect(self, sources: Collection[str]) -> Iterator[Metric]:
        """Yields the metrics as of the last `refresh`."""
        yield from _of_use("jobtrail", "source", {source: self._by_source[source] for source in sources})
        meaning = "Times that a job got a problem."
        yield _counter("new_problems", meaning, self._problems, source=sources, kind=list(map(str, ProblemKind)))
        yield _counter("alerts", "Alerts raised.", self._alerts, source=sources, alert=_ALERTS)
        labels = {"source": sources, "policy": self._paused, "action": get_args(PolicyAction)}
        meaning = "What policies did to jobs."
        yield _counter("policy_actions", meaning, self._actions, **labels, result=("done", "failed"))
        paused = GaugeMetricFamily("jobtrail_policies_paused", "Policies that paused themselves.", labels=["policy"])
        for name, count in self._paused.items():
            paused.add_metric([name], count)
        yield paused
        if self._owners_left_out is not None:
            yield from self._of_owners(self._owners_left_out)

    def _of_owners(self, left_out: int) -> Iterator[Metric]:
        yield from _of_use("jobtrail_owner", "owner", {owner: self._by_owner[owner] for owner in self._owners})
        jobs = GaugeMetricFamily("jobtrail_owner_jobs", "Jobs in the queue.", labels=["owner", "status"])
        for owner, status in itertools.product(self._owners, _STATUSES):
            jobs.add_metric([owner, status.value], self._jobs_by_owner.get(owner, {}).get(status, 0))
        yield jobs
        yield GaugeMetricFamily("jobtrail_owners_left_out", "Owners beyond metrics_owners.", left_out)


def _no_amounts() -> _Amounts:
    return defaultdict(lambda: defaultdict(float))


def _raise_to(kept: _Amounts, found: Mapping[str, Mapping[str, float]]) -> None:
    """Later evidence can lower a figure a little, and Prometheus would take any fall for a new start from zero."""
    for label, amounts in found.items():
        for name, amount in amounts.items():
            kept[label][name] = max(kept[label][name], round(amount, 3))


def _of_use(prefix: str, label: str, values: Mapping[str, Mapping[str, float]]) -> Iterator[Metric]:
    for name, (amount, meaning) in _USE.items():
        family = CounterMetricFamily(f"{prefix}_{name}", meaning, labels=[label])
        for value, amounts in values.items():
            family.add_metric([value], amounts[amount])
        yield family
    waits = SummaryMetricFamily(f"{prefix}_queue_seconds", "Waits from submission to the first start.", labels=[label])
    for value, amounts in values.items():
        waits.add_metric([value], int(amounts["waits"]), amounts["queue_seconds"])
    yield waits


def _counter(name: str, meaning: str, counts: Counter[tuple[str, ...]], **labels: Iterable[str]) -> Metric:
    """Has zeros too, since Prometheus sees no increase in a series that first appears at 1."""
    family = CounterMetricFamily(f"jobtrail_{name}", meaning, labels=list(labels))
    for values in dict.fromkeys([*itertools.product(*labels.values()), *counts]):
        family.add_metric(values, counts[values])
    return family
