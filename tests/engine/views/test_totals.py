"""Totals of use, on jobs whose figures can be worked out by hand."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest

from monitor.model.times import to_datetime
from tests.support.api import assert_refused, logs_only, request
from tests.support.daemon import eventually
from tests.support.logs import START, aborted, append, event, execute, held, now, released, submit, terminated
from tests.support.recorded_schedd import ad
from tests.support.sources import source
from tests.support.stored_pack import done

HOUR = 3600


def use(cpu_hours, cores, asked, peak, gpus=0):
    """The lines of an eviction or an end that give the run's use. Memory is in GiB."""
    return (
        f"\t\tUsr 0 {cpu_hours:02}:00:00, Sys 0 00:00:00  -  Run Remote Usage\n"
        f"\t\tUsr 0 {cpu_hours:02}:00:00, Sys 0 00:00:00  -  Total Remote Usage\n"
        "\tPartitionable Resources :    Usage  Request Allocated \n"
        f"\t   Cpus                 :          {cores:8} {cores:9} \n"
        f"\t   GPUs                 :          {gpus:8} {gpus:9} \n"
        f"\t   Memory (MB)          : {peak * 1024:8} {asked * 1024:8} {asked * 1024:9} "
    )


def ends(job, hour, *figures, code=0):
    return event(
        5, f"Job terminated.\n\t(1) Normal termination (return value {code})\n{use(*figures)}", job, hour * HOUR
    )


def leaves(job, hour, *figures):
    return event(4, f"Job was evicted.\n\t(0) CPU times\n{use(*figures)}", job, hour * HOUR)


def at(hour):
    return to_datetime(START + hour * HOUR)


def figures(row, *names):
    return tuple(getattr(row, name) for name in names)


@pytest.fixture
def campaign(log):
    """Noon is hour 0. 1.0 succeeds, 1.1 is evicted and then fails, 1.2 is held and raised, 1.3 never runs."""
    append(
        log,
        *(submit(f"1.{proc}") for proc in range(4)),
        execute("1.0", HOUR, "a"),
        execute("1.1", HOUR, "a"),
        execute("1.2", HOUR, "b"),
        leaves("1.2", 2, 1, 1, 1, 1),
        held("1.2", 2 * HOUR),
        leaves("1.1", 3, 2, 2, 4, 1),
        released("1.2", 3 * HOUR),
        aborted("1.3", 4 * HOUR),
        execute("1.2", 4 * HOUR, "b"),
        ends("1.2", 6, 2, 1, 4, 2),
        execute("1.1", 10 * HOUR, "b"),
        ends("1.1", 14, 4, 2, 4, 1, code=1),
        ends("1.0", 21, 20, 4, 8, 2, 1),
    )
    return log


async def test_every_attempt_counts_on_its_own_host_and_only_for_its_part(embedded, campaign, monkeypatch):
    client = (await embedded.follow(campaign)).client
    amounts = "core_hours_held", "core_hours_used", "gpu_hours", "core_hours_failed", "core_hours_evicted"

    total = (await client.totals(by="source")).total
    assert figures(total, "jobs", "completed", "failed", "removed", "queue_hours") == (4, 2, 1, 1, 7)
    assert figures(total, *amounts) == (80 + 12 + 3, 20 + 6 + 3, 20, 8 + 1, 4)
    assert figures(total, "gib_hours_requested", "gib_hours_used") == (160 + 24 + 1 + 8, 40 + 6 + 1 + 4)

    by_host = await client.totals(by="host")
    rows = [figures(row, "name", "jobs", "failed", "core_hours_held") for row in by_host.rows]
    assert rows == [("a", 2, 0, 84), ("b", 2, 1, 11), (None, 1, 0, 0)]
    assert by_host.total == total
    assert (await client.totals(host="a*")).total.core_hours_held == 84

    part = (await client.totals(from_=at(2), to=at(12))).total
    assert figures(part, "jobs", "completed", "failed", "removed", "queue_hours") == (4, 1, 0, 1, 2)
    assert figures(part, *amounts) == (40 + 6 + 2, 10 + 3 + 2, 10, 4, 2)

    monkeypatch.setenv("TZ", "Europe/Berlin")
    days = [figures(row, "name", "completed", "core_hours_held") for row in (await client.totals(by="day")).rows]
    assert days == [("2026-01-10", 1, 40 + 6 + 3), ("2026-01-11", 1, 40 + 6)]


async def test_a_day_is_as_long_as_the_clocks_make_it(embedded, log, monkeypatch):
    began = int(datetime(2026, 3, 28, 22, tzinfo=UTC).timestamp() - START) // HOUR
    append(log, submit(at=began * HOUR), execute(at=began * HOUR), ends("1.0", began + 26, 1, 1, 1, 1))
    client = (await embedded.follow(log)).client
    (link := log.parent / "localtime").symlink_to("/usr/share/zoneinfo/Europe/Berlin")

    async def days_in(zone):
        monkeypatch.setenv("TZ", zone)
        return [row.core_hours_held for row in (await client.totals(by="day")).rows]

    for berlin in ("Europe/Berlin", f":{link}", "CET-1CEST,M3.5.0,M10.5.0/3"):
        assert await days_in(berlin) == [1, 23, 2]
    assert (await days_in("JST-9"), await days_in("")) == ([17, 9], [2, 24, 0])
    with pytest.raises(ValueError, match="needs TZ to be a zone"):
        await days_in("Europe/Berln")


async def test_unended_jobs_count_until_now_and_an_unknown_is_no_zero(embedded, log):
    began = now() - 2 * HOUR
    append(log, submit("1.0", began), submit("1.1", began), execute("1.0", began + HOUR, "a"))
    client = (await embedded.follow(log)).client

    total = (await client.totals(to=to_datetime(START + began + 1.5 * HOUR))).total
    assert figures(total, "jobs", "run_hours", "queue_hours") == (2, 0.5, 2.5)
    assert figures(total, "core_hours_held", "core_hours_used", "gpu_hours", "gib_hours_used") == (None,) * 4
    assert figures(total, "jobs_lacking_core_hours_held", "jobs_lacking_queue_hours") == (1, 0)
    assert 1 <= (await client.totals(from_=timedelta(days=1))).total.run_hours <= (now() + 1 - began) / HOUR - 1
    assert (await client.totals(from_=datetime.now(UTC) + timedelta(days=1))).total.jobs == 0


async def test_a_running_job_is_selected_by_its_present_host_and_any_other_by_all_of_its_hosts(embedded, campaign):
    append(campaign, submit("2.0"), execute("2.0", 1, "a"), leaves("2.0", 1, 1, 1, 1, 1), execute("2.0", 2 * HOUR, "c"))
    await embedded.follow(campaign)

    assert list(await embedded.jobs(host="a")) == ["1.0", "1.1"]
    assert list(await embedded.jobs(host=["[bc]", "d"])) == ["1.1", "1.2", "2.0"]
    board = await embedded.client.board(by="owner", host="b")
    assert [(row.name, row.counts) for row in board.rows] == [(None, {"completed": 1, "failed": 1})]


async def test_tasks_are_the_jobs_and_allocations_hold_the_cores(embedded, follow_pack):
    pack = await follow_pack(3)
    await pack.start()
    for row in range(3):
        pack.run(row, exit_code=row // 2)
    pack.write(done(13))
    await pack.has(completed=2, failed=1)
    await pack.tell(
        event(5, f"Job terminated.\n\t(1) Normal termination (return value 0)\n{use(0, 4, 1, 1)}", "7.0", 19)
    )

    async def held_and_lost(*ids, **filters):
        total = (await embedded.client.totals(*ids, **filters)).total
        return total.jobs, round(total.core_hours_held * HOUR), round(total.core_hours_failed * HOUR)

    assert await held_and_lost() == await held_and_lost("p1") == await held_and_lost("p1", "7.0") == (3, 4 * 18, 10)
    assert await held_and_lost(status="failed") == await held_and_lost("p1.2") == (1, 10, 10)
    assert await held_and_lost("7.0") == (1, 4 * 18, 0)


async def test_it_says_what_has_cut_the_period_short(embedded, campaign):
    await embedded.start_with('[daemon]\nretention = "1s"\n' + logs_only(campaign))

    async def are_pruned():
        return not (await embedded.client.summary()).total

    await eventually(are_pruned)
    totals = await embedded.client.totals(by="owner", from_=at(0))

    assert totals.rows == []
    assert [warning.split()[0] for warning in totals.warnings] == ["Retention", "The"]
    assert (await embedded.client.totals(from_="now")).warnings == []


@pytest.mark.slow
async def test_the_command_prints_tables_csv_json_and_a_page(embedded, campaign, folder):
    append(campaign, submit("2.0"), execute("2.0", 0, "=<b>"), terminated("2.0", HOUR))
    await embedded.follow(campaign)

    text = (await embedded.cli("report", "--by", "host")).stdout
    assert ["Total", "95.0+", "29.0+", "31%", "9.00+", "4.00+"] in map(str.split, text.splitlines())
    assert "Not known, and not counted: the CPU time of 1 job." in text

    rows = list(csv.DictReader(io.StringIO((await embedded.cli("report", "--by", "host", "--csv")).stdout)))
    assert [(row["host"], row["core_hours_held"]) for row in rows] == [
        ("a", "84"),
        ("b", "11"),
        ("", "0"),
        ("'=<b>", ""),
    ]

    [from_file] = (await embedded.cli("report", campaign, "--from", at(2).isoformat(), "--json")).records
    assert (from_file["by"], from_file["rows"], from_file["total"]["core_hours_held"]) == (None, [], 88)

    page = (await embedded.cli("report", "--by", "host", "--html", "-")).stdout
    assert "=&lt;b&gt;" in page and "=<b>" not in page

    assert_refused(await embedded.cli("report", "--from", "1h", "--to", "2h"), 2, "The period ends")
    with pytest.raises(ValueError, match='be "owner,day"'):
        await embedded.client.totals(by=["owner", "day"])
    assert_refused(await embedded.cli("report", "--from", "March"), 2, "is not a time")
    assert "No job matches" in (await embedded.cli("report", "--by", "day", "--owner", "nobody")).stderr


@pytest.mark.slow
async def test_the_job_that_runs_a_dag_holds_no_slot(daemon, schedd):
    ran = {"JobStartDate": START, "RemoteWallClockTime": HOUR, "RequestCpus": 1, "NumJobStarts": 1, "ExitCode": 0}
    schedd.answer(
        history=[ad("1.0", 4, START, START + HOUR, **ran), ad("2.0", 4, START, START + HOUR, DAGManJobId=1, **ran)]
    )
    await daemon.start_with(source())
    await daemon.reaches("2.0", "completed")

    for ids in [(), ("1",)]:
        assert figures((await daemon.client.totals(*ids)).total, "completed", "core_hours_held") == (2, 1)
    async with request(daemon, "/metrics") as response:
        assert 'jobtrail_held_core_seconds_total{source="ap"} 3600.0' in await response.text()


@pytest.mark.slow
async def test_every_try_of_a_job_counts(daemon, folder):
    await daemon.start_with(
        '[sources.here]\nscheduler = "local"\n[policies.again]\nproblem = "exit_code"\nmax_retries = 2'
    )
    await daemon.client.submit("sh", "-c", "exit 1", batch="scan", workdir=str(folder))
    await daemon.client.wait(batch="scan", timeout=100)

    for totals in (await daemon.client.totals(batch="scan"), await daemon.client.totals("1")):
        assert figures(totals.total, "jobs", "failed") == (3, 3)


async def test_a_year_or_a_unix_time_is_not_taken_for_seconds_ago(embedded, campaign):
    await embedded.follow(campaign)

    for words in (["--from", "2026"], ["--to", "20261201", campaign]):
        assert_refused(await embedded.cli("report", "--csv", *words), 2, "could be a date or seconds")
    with pytest.raises(ValueError, match="could be a date or seconds"):
        await embedded.client.totals(to=at(0).timestamp())
