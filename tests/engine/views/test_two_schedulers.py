"""One daemon with HTCondor and Slurm, whose ids overlap."""

import json

import pytest

from tests.support.api import assert_refused
from tests.support.recorded_schedd import ad
from tests.support.recorded_slurm import T0, RecordedSlurm, accounted, queued
from tests.support.waits import waiting

SOURCES = '[sources.ap]\n[sources.hpc]\npoll_interval = "1h"\nscheduler = "slurm"\nowners = ["alice"]'


def slurm_answers(schedd, queue=(), accounting=()):
    (schedd.folder / "now").write_text(f"{T0 + 30}\n")
    (schedd.folder / "tables").write_text(json.dumps({"squeue": list(queue), "sacct": list(accounting)}))


@pytest.fixture
async def both(daemon, schedd):
    RecordedSlurm(schedd.folder)
    ended = [accounted("12_0"), accounted("12_1", "TIMEOUT"), accounted("12_2", "OUT_OF_MEMORY", ExitCode="0:125")]
    slurm_answers(schedd, [queued("18")], ended)
    schedd.answer(history=[ad("12.0", 4, T0, ExitCode=3), ad("12.1", 4, T0, ExitCode=0)], queue=[ad("20.0", 1, T0)])
    await daemon.start_with(SOURCES)
    await daemon.client.refresh()
    return daemon


@pytest.mark.slow
async def test_every_view_tells_the_sources_apart(both):
    waited = await both.cli("wait", "ap/12", "hpc/12")
    [board] = (await both.cli("watch", "--once", "--json", "--by", "cluster")).records
    report = await both.client.report("ap/12", "hpc/12")

    assert {line.split()[0] for line in waited.stdout.splitlines()[:-1]} == {"ap/12.0", "hpc/12_1", "hpc/12_2"}
    assert {row["name"]: row["total"] for row in board["rows"]} == {"ap/12": 2, "ap/20": 1, "hpc/12": 3, "hpc/18": 1}
    assert board["failures"] == {"exit 3": 1, "over time limit of 5 min": 1, "over memory limit of 100 MB": 1}
    assert {each.example: each.cause for each in report.failures} == {
        "ap/12.0": "exit 3",
        "hpc/12_1": "over time limit of 5 min",
        "hpc/12_2": "over memory limit of 100 MB",
    }
    assert (report.resources.wall_seconds.suggested, report.resources.memory_bytes.suggested >> 20) == (600, 200)


@pytest.mark.slow
async def test_a_report_advises_slurm_jobs_by_the_node_and_by_the_task(both, schedd):
    whole = "cpu=512,mem=800G,node=4"
    job = accounted("30", ReqTRES=whole, AllocTRES=whole, End=T0 + 21, Elapsed="00:00:20", TotalCPU="02:40:00")
    step = job | {"JobID": "30.0", "NTasks": "512", "TRESUsageInTot": "mem=512G"}
    slurm_answers(schedd, accounting=[job, step])
    await both.client.refresh("hpc")

    *_, request, note = (await both.cli("report", "hpc/30")).stdout.splitlines()
    assert "--cpus 1 --memory 160G" in request and note == "--cpus is for each task, and --memory for each node."


@pytest.mark.slow
async def test_an_ids_spelling_picks_its_scheduler_wherever_a_selector_is_read(both):
    client = both.client
    for id, source, status in ("12.1", "ap", "completed"), ("12_1", "hpc", "failed"):
        assert [job.source async for job in client.jobs(id)] == [source]
        assert {event.source async for event in client.events(id)} == {source}
        stream = client.subscribe(id)
        assert (await anext(stream)).source == source
        await stream.aclose()
        assert (await client.job(id)).source == source
        for view in client.summary, client.board, client.report:
            assert (await view(id)).counts == {status: 1}
        assert (await client.wait(id)).success == (status == "completed")
    assert (await both.cli("wait", "12.2")).code == 4


@pytest.mark.slow
async def test_an_id_in_two_sources_is_refused_with_the_choices(both):
    for command in "wait", "report", "report --csv", "outcome", "show":
        assert_refused(await both.cli(*command.split(), "12"), 2, "ap/12 or hpc/12")


@pytest.mark.slow
async def test_the_same_id_on_another_source_does_not_join_a_wait_later(both, schedd):
    wait = await waiting(both, "20")
    slurm_answers(schedd, accounting=[accounted("20", "TIMEOUT")])
    await both.client.refresh("hpc")
    assert (await both.client.summary("20")).total == 2
    schedd.answer(history=[ad("20.0", 4, T0, T0 + 9, ExitCode=0)], queue=[])
    await both.client.refresh("ap")
    assert (await wait).stdout == "1 job: 1 completed\n"


@pytest.mark.slow
async def test_a_source_that_hangs_is_asked_nothing_about_another_sources_job(both, schedd):
    schedd.script("squeue", "exec sleep 600")
    polls_before = len([call for call in schedd.calls if call.startswith("squeue")])
    expected = {
        "wait ap/12.1 --timeout 2": 0,
        "wait 12.1": 0,
        "watch ap/12.1": 0,
        "watch ap/99": 4,
        "outcome ap/99": 4,
        "output ap/99.0": 4,
    }
    assert {words: (await both.cli(*words.split())).code for words in expected} == expected
    assert len([call for call in schedd.calls if call.startswith("squeue")]) == polls_before
