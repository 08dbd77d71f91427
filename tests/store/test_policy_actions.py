"""Which of a policy's retries count towards a pause."""

import pytest

from monitor.model.records import Request
from monitor.store import policy_actions
from monitor.store.database import Database
from monitor.store.policy_actions import PastAction
from tests.support.logs import append, execute, held, submit, terminated

MORE = Request(memory_bytes=2**30)
ENDS = {
    "succeeds": lambda job: [terminated(job)],
    "is held": lambda job: [held(job, reason="over its memory limit", code=34)],
    "is held by hand": lambda job: [held(job)],
    "runs": lambda job: [],
}


@pytest.mark.parametrize(
    ("stories", "counts"),
    [
        # Each is when the job was first retried, the request of each retry, and what became of it.
        ([(1, [MORE, MORE], "runs")], (0, 1)),
        ([(1, [Request(), Request()], "runs")], (1, 1)),
        ([(1, [MORE] * 3, "is held"), (2, [MORE], "is held by hand")], (3, 0)),
        ([(1, [MORE], "succeeds"), (1, [MORE] * 3, "is held"), (2, [MORE] * 2, "is held")], (2, 0)),
    ],
)
async def test_only_the_failures_of_jobs_that_came_after_the_last_success_count(embedded, log, stories, counts):
    actions = []
    for row, (began_at, requests, end) in enumerate(stories, 1):
        append(log, submit(job := f"{row}.0"), execute(job), *ENDS[end](job))
        actions += [
            PastAction("p", began_at + retries, "release", True, row, row, "local", job, retries, began_at, request)
            for retries, request in enumerate(requests, 1)
        ]
    await embedded.follow(log)
    source = (await embedded.source()).name
    await embedded.stop()
    async with Database.open(embedded.state_dir / "jobtrail.db") as db:
        await db.commit([policy_actions.write(each._replace(source=source) for each in actions)])
        assert await policy_actions.since_last_success(db, "p", 0) == counts
