"""A factory's jobs get their rows from a log alone, long after their submit."""

import pytest

from monitor.engine.ingest.tracker import Tracker
from monitor.model.control import JobDescription, SubmitContext
from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.selector import Selector
from monitor.model.status import Cause
from monitor.model.tables import Table
from monitor.store import param_tables, submit_records
from monitor.store.database import Database
from monitor.store.submit_records import SubmitIntent, SubmitRecord

SUBMITTED_AT, DAY = 1_700_000_000, 86400
OWN_LOG, NAMED_LOG = "/work/.jobtrail/k/job.log", "/work/all.log"


@pytest.fixture
async def db(tmp_path):
    """A store in which cluster 7 was submitted from a table of 600 rows."""
    async with Database.open(tmp_path / "jobtrail.db") as db:
        id = await param_tables.save(db, Table.of(["n"], ([f"{n:03}"] for n in range(600))))
        context = SubmitContext(key="k", workdir="/work", folder="/work/.jobtrail/k", user="ada", time=SUBMITTED_AT)
        common = {"source": "ap", "context": context, "request": JobDescription(command=["fit", "{n}"], each=id)}
        await submit_records.save_intent(db, SubmitIntent(**common, command=(), began_at=SUBMITTED_AT))
        record = SubmitRecord(**common, clusters=[7], files=[], done_by=SUBMITTED_AT + 1, logs=[NAMED_LOG])
        await submit_records.save(db, record)
        yield db


async def params_after(db, log, *events):
    tracker = await Tracker.load(db, "ap")
    await tracker.read([(LogOrigin(file=1, path=log, backfill_before=0), list(events))], {})
    return [job.params for job in (await submit_records.jobs(db, Selector())).values()]


def submitted(job, after):
    return Observation(
        job=job, time=SUBMITTED_AT + after, cause=Cause.SUBMITTED, code=0, submitted=SUBMITTED_AT + after
    )


@pytest.mark.parametrize("log", [OWN_LOG, NAMED_LOG])
async def test_a_job_that_its_factory_makes_days_later_has_its_row(db, log):
    events = Factory(cluster=7, time=SUBMITTED_AT), submitted("7.255", DAY), submitted("7.599", 9 * DAY)
    assert await params_after(db, log, *events, submitted("8.0", 0)) == [{"n": "255"}, {"n": "599"}, None]


@pytest.mark.parametrize(("log", "after"), [("/other.log", DAY), ("/other.log", -DAY), (NAMED_LOG, DAY)])
async def test_a_job_of_another_cluster_with_the_same_id_has_none(db, log, after):
    assert await params_after(db, log, submitted("7.3", after)) == [None]
