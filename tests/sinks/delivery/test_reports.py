"""Which reports a digest carries, and what it says of those that it can't."""

from datetime import UTC, datetime

import pytest

from monitor.model.errors import NoMatch
from monitor.model.records import GROUP_FINISHED, Event
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.digest_text import body
from monitor.sinks.delivery.reports import add_reports
from tests.support.daemon import eventually
from tests.support.logs import append
from tests.support.sink_events import fails, sink


def ended(kind, name, batch=None):
    fields = {"kind": kind, "name": name, "batch": batch, "counts": {"completed": 1}, "success": True}
    return Event(type=GROUP_FINISHED, time=datetime.now(UTC), source="ap", owner="al", **fields)


async def selector_as_page(title, selector):
    if title == "gone":
        raise NoMatch("No job matches.")
    return "x" * 7_000_000 if title == "huge" else str(selector)


async def test_each_thing_that_has_finished_gets_a_report_with_a_safe_name_or_else_the_command():
    batches = [ended("batch", name) for name in ("gone", "huge", "../a*", 'a"\n', "b", "c")]
    others = [ended("cluster", "1", "unfinished"), ended("dag", "2.0", "flow"), ended("cluster", "3")]
    digest = Digest.of([*others, *batches])

    await add_reports(digest, selector_as_page)

    assert {name: page.decode() for name, page in digest.reports.items()} == {
        "flow.html": "ap/2.0 --owner al",
        "Jobs_3.html": "ap/3 --owner al",
        "a.html": "--source ap --owner al --batch ../a[*]",
        "a-4.html": '--source ap --owner al --batch a"\n',
        "b.html": "--source ap --owner al --batch b",
    }
    assert sorted(line.partition("with: ")[2] for line in body(digest, 6000).splitlines() if "attached" in line) == [
        f"jobtrail report --source ap --owner al --batch {name} --html report.html" for name in ("c", "gone", "huge")
    ]


@pytest.mark.slow
async def test_a_cluster_in_no_batch_has_its_report_also_without_a_digest(embedded, log, mailbox):
    table = sink("notify", url=mailbox.url, digest="off", on="group.finished", attach_report=True)
    await embedded.follow(log, more="[alerts]\n" + table)

    append(log, fails("7.0", 3))
    await eventually(lambda: mailbox.messages)

    [report] = mailbox.messages[0].iter_attachments()
    assert report.get_filename() == "Jobs_7.html" and b"exit 3" in report.get_payload(decode=True)
