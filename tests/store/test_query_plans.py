"""Whichever index a query takes, and whatever the counts have been through, it gives the selector's plain meaning."""

import asyncio
import tempfile
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.model.ids import split_id
from monitor.model.positions import SourceState
from monitor.model.problems import Diagnosis, ProblemKind
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import to_datetime
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.source_jobs import Changes
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import queries, query_plans, retention
from monitor.store.database import Database
from monitor.store.source_store import SourceStore

SOURCE, LOG = st.sampled_from("ab"), st.sampled_from(["/x", "/y", "/z"])
STATUS = st.sampled_from([JobStatus.IDLE, JobStatus.FAILED, JobStatus.COMPLETED])
NAME, CLUSTER = st.sampled_from(["0", "me", "m[e]", ""]), st.integers(1, 3)
SINCE = st.sampled_from([3599, 3600, 3600.5, 5000, 7200, 90_000]).map(to_datetime)
KIND = st.sampled_from([ProblemKind.SIGNAL, ProblemKind.OTHER])
STATE = st.fixed_dictionaries(
    {
        "status": STATUS,
        "since": SINCE,
        "owner": st.none() | NAME,
        "batch": st.none() | NAME,
        "dag": st.none() | CLUSTER.map("{}.0".format),
        "log": st.none() | LOG,
        "problem": st.none() | KIND.map(lambda kind: Diagnosis(kind, "", "")),
    }
)
# A job is saved in a state, having been seen in a log, or is pruned.
STEP = st.tuples(SOURCE, CLUSTER, st.integers(0, 3), st.one_of(STATE, STATE, STATE, st.none()), st.none() | LOG)


def some(values):
    return st.just(()) | st.just(()) | st.lists(values, max_size=2).map(tuple)


SELECTORS = st.builds(
    Selector,
    ids=some(st.builds(IdPattern, st.none() | SOURCE, CLUSTER, st.none() | st.integers(0, 3))),
    sources=some(SOURCE),
    owners=some(NAME),
    batches=some(NAME | st.sampled_from(["*", "[!m]*"])),
    dags=some(st.builds(IdPattern, st.none() | SOURCE, CLUSTER, st.none())),
    logs=some(LOG),
    statuses=some(STATUS),
    problems=some(KIND),
    since=st.none() | SINCE,
)
GROUPS = {
    "owner": lambda job: job.owner,
    "dag": lambda job: job.dag and f"{job.source}/{job.dag}",
    "cluster": lambda job: f"{job.source}/{split_id(job.job)[0]}",
    "batch_or_cluster": lambda job: GROUPS["cluster"](job) if job.batch is None else job.batch,
}


def selects(selector, job, logs):
    cluster, proc = split_id(job.job)
    dags = {cluster, job.dag and split_id(job.dag)[0]}
    tests = [
        (selector.ids, lambda id: id.source in (None, job.source) and id[1:3] in [(cluster, None), (cluster, proc)]),
        (selector.sources, lambda source: source == job.source),
        (selector.owners, lambda owner: owner == job.owner),
        (selector.batches, lambda glob: job.batch is not None and (glob == job.batch or fnmatch(job.batch, glob))),
        (selector.dags, lambda id: id.source in (None, job.source) and id.cluster in dags),
        (selector.logs, lambda log: log in logs),
        (selector.statuses, lambda status: status == job.status),
        (selector.problems, lambda kind: job.problem and kind == job.problem.kind),
    ]
    is_recent = not selector.since or job.since >= selector.since
    return is_recent and all(not values or any(map(test, values)) for values, test in tests)


async def fill(db, steps):
    tracked_jobs, stored = {}, {}
    for source, cluster, proc, state, log in steps:
        key = source, cluster, proc
        if state:
            job = tracked_jobs.setdefault(key, TrackedJob.new(source, f"{cluster}.{proc}", "1", 0))
            for name, value in state.items():
                setattr(job, name, value.timestamp() if name == "since" else value)
            job.seen_in_logs = tuple({*job.seen_in_logs, log} - {None})
            await db.commit(*await SourceStore(db, source).encode(Changes({job: None}), {}, None))
            stored[job.row] = to_job(job), {job.log, *job.seen_in_logs}
        elif key in tracked_jobs and tracked_jobs[key].status in FINAL:
            del stored[tracked_jobs.pop(key).row]
            await retention.prune_jobs(db, source, SourceState(watched_since=0), 2**40, 0, spare=stored)
    return stored


async def check(db, selector, stored):
    wanted = {row: job for row, (job, logs) in stored.items() if selects(selector, job, logs)}
    listed, cursor = [], ""
    while cursor is not None:
        page, cursor = await queries.jobs(db, selector, cursor, 3)
        listed += [row for row, _ in page]
        assert all(job == wanted[row] for row, job in page)
    assert listed == sorted(wanted, key=lambda row: (split_id(wanted[row].job), row))
    assert (await queries.summary(db, selector)).counts == Counter(job.status for job in wanted.values())
    for by, name in GROUPS.items():
        groups = (await queries.summary(db, selector, by)).groups
        counted = {(group.name, status): count for group in groups for status, count in group.counts.items()}
        assert counted == Counter((name(job), job.status) for job in wanted.values())


async def play(steps, selectors):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        async with Database.open(Path(folder, "store")) as db:
            stored = await fill(db, steps)
            for table in ("categories", "log_counts", "cluster_counts"):
                counts = [jobs for (jobs,) in await db.rows(f"SELECT jobs FROM {table}")]
                assert sum(counts) == len(stored) and all(jobs > 0 for jobs in counts)
            for selector in selectors:
                await check(db, selector, stored)


@pytest.mark.slow
@given(st.lists(STEP, min_size=12, max_size=25), st.lists(SELECTORS, min_size=3, max_size=5), st.sampled_from([2, 99]))
def test_pages_and_summaries_of_any_selector(steps, selectors, most_seeks):
    with mock.patch.object(query_plans, "MOST_SEEKS", most_seeks):
        asyncio.run(play(steps, selectors))
