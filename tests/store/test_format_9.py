"""A store of format 9 opens whole, and its jobs can be rerun.

format_9/ has such a store, and its own daemon's answers to some requests. On `local`, that daemon had run a job that
failed (1.0), a table (2), a sampled job (3.0) and a pack (p1, in 4.0). Row 1 failed in the table and in the pack.
"""

import json
import shutil
from pathlib import Path

import pytest

from monitor.store import schema
from tests.support.api import http, only_known_keys, sql

pytestmark = pytest.mark.slow

OLD = Path(__file__).with_name("format_9")
SERVED = dict(map(json.loads, (OLD / "served.jsonl").read_text().splitlines()))
CONFIG = '[daemon]\nretention = "36500d"\n[sources.lab]\nscheduler = "local"\npoll_interval = "off"\nread_only = true\n'


@pytest.fixture
def store(embedded):
    embedded.state_dir.mkdir()
    return Path(shutil.copy(OLD / "jobtrail.db", embedded.state_dir))


def without_commands(answer):
    """Leaves out the advice, which can name commands that have been added since."""
    if isinstance(answer, dict):
        return {key: without_commands(value) for key, value in answer.items() if key != "advice_command"}
    return list(map(without_commands, answer)) if isinstance(answer, list) else answer


async def test_every_answer_is_as_it_was(embedded, store):
    assert sql(store, "PRAGMA user_version") == [(9,)]

    await embedded.start_with(CONFIG)

    for path, old in without_commands(SERVED).items():
        assert only_known_keys((await http(embedded, path)).body, old) == old, path
    assert sql(store, "PRAGMA user_version") == [(schema.latest_format(),)]
    assert not (await embedded.client.health()).damaged_records


async def test_its_jobs_and_tasks_give_way_to_their_reruns(embedded, store):
    await embedded.start_with(CONFIG)
    jobs, source = await embedded.jobs(), embedded.supervisor.sources["lab"]

    for old, new in [("2.1", "3.0"), ("p1.1", "p1.2")]:
        await source.link_tries([(old, jobs[old].submission, new)], "more", jobs[new].submitted_at.timestamp())

    assert (await embedded.client.summary("2")).counts == {"completed": 3}
    assert (await embedded.client.summary()).counts == {"completed": 5, "failed": 1}
    assert [each.job for each in (await embedded.client.job("p1.1")).tries] == ["p1.1", "p1.2"]
