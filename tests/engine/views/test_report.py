"""`jobtrail report`: its figures, from log files and from the daemon."""

import csv
import gzip
import io
import json

import pytest
from click.testing import CliRunner
from msgspec import to_builtins

from monitor.cli import main
from tests.support.api import assert_refused
from tests.support.campaigns import ended, over_memory, ran
from tests.support.corpus import NEEDS_A_POLL, SCENARIOS, logs_of
from tests.support.daemon import jobtrail
from tests.support.logs import CORPUS, START, aborted, append, evicted, execute, held, released, submit, terminated
from tests.support.recorded_schedd import RecordedSchedd, ad

MB = 1024**2


@pytest.fixture
def mixed_log(log):
    append(
        log, *(ran(f"1.{n}", queued=n + 1, seconds=10 * n + 10, cpu=5 * n + 5, memory=10 * n + 10) for n in range(10))
    )
    append(log, ran("2.0", host="bad", code=3), ran("2.1", host="bad", code=3), ran("2.2", code=4))
    append(log, submit("3.0"), execute("3.0", 1, "flaky"), evicted("3.0", 61), execute("3.0", 70), ended("3.0", 90))
    append(log, submit("4.0"), execute("4.0", 1, "small"), over_memory("4.0", 31, "small"), released("4.0", 40))
    append(log, execute("4.0", 41), ended("4.0", 51), submit("5.0"), aborted("5.0"))
    return log


async def report_of(*arguments):
    [report] = (await jobtrail("report", *arguments, "--json")).records
    return report


async def test_outcomes_causes_hosts_and_lost_time(mixed_log):
    report = await report_of(mixed_log)

    assert report["counts"] == {"completed": 12, "failed": 3, "removed": 1}
    assert [(each["cause"], each["count"], each["hosts"]) for each in report["failures"]] == [
        ("exit 3", 2, {"bad": 2}),
        ("exit 4", 1, {"node7": 1}),
    ]
    [hold], [removal] = report["holds"], report["removals"]
    assert (hold["cause"], hold["current"], hold["hosts"]) == ("over memory limit of 1 GB", 0, {"small": 1})
    assert (removal["cause"], removal["hosts"]) == ("by alice", {})
    assert [tuple(each.values()) for each in report["hosts"]] == [
        ("bad", 2, 0, 2, 0, 0),
        ("node7", 13, 12, 1, 0, 0),
        ("flaky", 1, 0, 0, 0, 1),
        ("small", 1, 0, 0, 1, 0),
    ]
    assert [(each["cause"], each["seconds"]) for each in report["lost"]] == [("evicted", 60), ("held", 30)]
    assert report["slot_seconds"] == 550 + 30 + 80 + 40
    assert all(sum(moment) == 16 for moment in zip(*report["timeline"]["counts"].values(), strict=True))
    assert {status: each[-1] for status, each in report["timeline"]["counts"].items() if each[-1]} == report["counts"]


async def test_percentiles_use_and_the_next_request(mixed_log):
    report = await report_of(mixed_log, "1")

    assert report["queue_seconds"] == {"jobs": 10, "min": 1, "p50": 5, "p90": 9, "p99": 10, "max": 10, "total": 55}
    assert [report["run_seconds"][name] for name in ("p50", "p90", "max")] == [50, 90, 100]
    memory, cpus = report["resources"]["memory_bytes"], report["resources"]["cpus"]
    assert (memory["used"]["max"], memory["share"], memory["suggested"]) == (100 * MB, round(50 / 1024, 4), 125 * MB)
    assert (cpus["share"], cpus["suggested"]) == (0.5, 1)
    assert (await report_of(mixed_log, "3.0"))["run_seconds"]["max"] == 20


async def test_the_table_says_the_same_in_words(mixed_log):
    lines = [" ".join(line.split()) for line in (await jobtrail("report", mixed_log)).stdout.splitlines()]
    expected = {
        "16 jobs: 12 completed, 3 failed, 1 removed",
        "2 2.0 bad (2) exit 3",
        "evictions 1 1m 8.6%",
        "16 --cpus 1 --memory 2G --disk 1G",
    }
    assert expected <= set(lines), "\n".join(lines)


@pytest.mark.slow
async def test_the_daemon_the_client_and_the_files_agree(embedded, mixed_log, folder):
    packed = folder / "job.log.gz"
    packed.write_bytes(gzip.compress(mixed_log.read_bytes()))
    await embedded.follow(mixed_log)
    for selector in [], ["2"], ["--status", "failed,removed"]:
        assert await report_of(*selector, "--socket", embedded.socket) == await report_of(packed, *selector)
    assert '"max":104857600,' in (await embedded.cli("report", "--json")).stdout
    assert to_builtins(await embedded.client.report()) == await report_of("--log", mixed_log)


async def test_what_no_job_tells_is_unknown(log):
    append(log, submit("1.0"), submit("1.1"), terminated("1.1"), submit("1.2"), execute("1.2"), execute("1.2", at=9))
    report, table = await report_of(log), (await jobtrail("report", log)).stdout

    assert report["run_seconds"] is None and report["resources"]["memory_bytes"]["suggested"] is None
    assert report["lost"] == [{"cause": "interrupted", "attempts": 1, "seconds": 0, "unmeasured": 1}]
    assert table.split()[-2:] == ["3", "unknown"]


async def test_only_a_success_lowers_a_request_and_one_that_is_enough_is_not_raised(log):
    append(log, ran("1.0", code=1, memory=3), ran("2.0", memory=1500), ran("3.0", memory=1300, request=1700))
    append(log, ran("4.0", gpus=0.4, cpus=8, cpu=21))
    memory = [(await report_of(log, each))["resources"]["memory_bytes"]["suggested"] for each in "123"]
    assert memory == [None, 2048 * MB, 1700 * MB]
    devices = (await report_of(log, "4"))["resources"]
    assert (devices["cpus"]["suggested"], devices["gpus"]["suggested"], devices["gpus"]["share"]) == (2, 1, 0.2)


@pytest.fixture
def schedd(folder, monkeypatch):
    schedd = RecordedSchedd(folder / "schedd")
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    return schedd


async def test_each_batch_gets_its_own_request_and_held_jobs_get_a_remedy(embedded, schedd):
    use = {"JobStartDate": START + 5, "submitted": START, "RequestMemory": 1024, "ExitCode": 0}
    stopped = {"HoldReason": "Job has gone over memory limit of 1024 megabytes.", "HoldReasonCode": 34}
    schedd.answer(
        queue=[ad(f"2.{n}", 5, JobBatchName="big", MemoryUsage=1000, **stopped, **use) for n in range(2)],
        history=[ad("1.0", 4, entered=START + 50, JobBatchName="small", MemoryUsage=200, **use)],
    )
    await embedded.start_with("[sources.local]")
    report = await embedded.client.report()

    assert [(each.name, each.resources.memory_bytes.suggested // MB) for each in report.batches] == [
        ("big", 2048),
        ("small", 250),
    ]
    assert [each.resources.memory_bytes.used.jobs for each in (report, *report.batches)] == [3, 2, 1]
    assert report.holds[0].advice_command == "jobtrail release local/2.0 local/2.1 --memory 2G"


async def test_a_dags_id_covers_its_nodes_and_sub_dags_but_dagman_is_no_work(embedded, schedd):
    def done(job, code=0, **more):
        return ad(job, 4, START, START + 90, ExitCode=code, JobStartDate=START + 5, RemoteWallClockTime=85, **more)

    nodes = [done("2.0", 1, DAGManJobId=1), done("3.0", DAGManJobId=1), done("4.0", DAGManJobId=3)]
    schedd.answer(history=[done("1.0"), *nodes, done("5.0"), done("5.1")])
    await embedded.start_with("[sources.local]")
    report = await embedded.client.report(1)

    assert (report.total, report.run_seconds.jobs, report.dags) == (4, 2, {"1.0": "completed", "3.0": "completed"})
    assert (await embedded.client.report("5.0")).total == 1
    assert len((await embedded.cli("report", "1", "--csv")).stdout.splitlines()) == 1 + 4


async def test_a_failed_dag_does_not_add_to_its_nodes_failures():
    logs = CORPUS / "dag_failure/job.dag.dagman.log", CORPUS / "dag_failure/job.dag.nodes.log"
    [report] = (await jobtrail("report", *logs, "--json")).records
    assert [(each["cause"], each["jobs"]) for each in report["failures"]] == [("exit 3", 2)]


async def test_no_cell_of_the_csv_is_a_formula(log):
    reasons = ["=cmd|' /C calc'!A0", "+1", "-1", "@SUM(A1)", "a;=1+1", 'say "hi", \x1b[31m']
    append(log, *(submit(f"1.{n}") + held(f"1.{n}", reason=reason) for n, reason in enumerate(reasons)), ran("2.10"))
    text = (await jobtrail("report", log, "--csv")).stdout
    *stopped, done = csv.DictReader(io.StringIO(text))

    assert [row["reason"] for row in stopped] == [
        *(f"'{each}" for each in reasons[:4]),
        "a;=1+1",
        r'say "hi", \x1b[31m',
    ]
    assert not any(cell.startswith(tuple("=+-@")) for row in stopped for cell in row.values())
    assert '"a;=1+1"' in text
    assert (done["proc"], done["run_seconds"], done["memory_bytes"], done["signal"]) == ("10", "10", str(100 * MB), "")


@pytest.mark.parametrize("scenario", sorted(set(SCENARIOS) - NEEDS_A_POLL))
def test_every_recorded_log_makes_a_report_that_adds_up(scenario):
    logs = list(map(str, logs_of(scenario)))
    table, record = (CliRunner().invoke(main, ["report", *logs, *flags]) for flags in ([], ["--json"]))
    report = json.loads(record.stdout)

    assert table.exit_code == 0 and "Request next time" in table.stdout
    # A DAG's own exit is no cause, nor is a job whose node succeeded after all.
    failed_for_a_dag = {"dag_failure": 2, "dag_post_script": 1, "dag_retry": 0}
    failed = failed_for_a_dag.get(scenario, report["counts"].get("failed", 0))
    assert sum(each["count"] for each in report["failures"]) == failed
    assert sum(each["current"] for each in report["holds"]) == report["counts"].get("held", 0)
    assert sum(each["seconds"] for each in report["lost"]) <= report["slot_seconds"]
    assert {status: each[-1] for status, each in report["timeline"]["counts"].items() if each[-1]} == report["counts"]


@pytest.mark.slow
async def test_bad_input_is_refused_and_no_log_is_overwritten(mixed_log, folder):
    before = mixed_log.read_bytes()
    assert_refused(await jobtrail("report", folder / "none.log"), 2, "none.log", "No such file")
    assert_refused(await jobtrail("report", CORPUS / "README.md"), 2, "not an HTCondor user log")
    assert_refused(await jobtrail("report", mixed_log, "99"), 4, "99")
    assert_refused(await jobtrail("report", mixed_log, "--owner", "me"), 2, "owner")
    assert_refused(await jobtrail("report", mixed_log, "--json", "--csv"), 2, "only one")
    assert_refused(await jobtrail("report", "--html", mixed_log, mixed_log), 2, "overwrite")
    assert_refused(await jobtrail("report", "12"), 3, "No daemon")
    assert mixed_log.read_bytes() == before
