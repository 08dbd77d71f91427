"""How `samples`, `show` and the report's page present a job's samples."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from monitor.cli import main, render
from monitor.client import Client
from monitor.model.records import Attempt, Problem, Request, Usage
from monitor.model.responses import JobDetails
from monitor.model.samples import GpuSample, MachineSample, ProcessSample, Sample, Samples
from monitor.model.status import JobStatus
from monitor.rules.advice.report.sampled_jobs import SampledJobs, job_series
from tests.support.api import assert_refused
from tests.support.logs import append, execute, sample, submit

NOON = datetime(2026, 1, 10, 12, tzinfo=UTC)
MB = 1024**2
HOSTILE = "=\x1b[2J[bold]x"


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def measured(seconds, cores=1.0, megabytes=100, **fields):
    return Sample(at(seconds), cpu_cores=cores, memory_bytes=megabytes * MB, **fields)


def process(name, cores, megabytes):
    return ProcessSample(pid=7, name=name, cpu_cores=cores, memory_bytes=megabytes * MB)


def job(samples=(), starts=(0,), id="1.0", **fields):
    attempts = [Attempt(started_at=at(each)) for each in starts]
    known = {"source": "ap", "job": id, "submission": "", "status": JobStatus.COMPLETED, "since": NOON, "events": []}
    return JobDetails(samples=list(samples), attempts=attempts, **known, **fields)


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def shown(capsys, *samples, **fields):
    render.write_job_details(job(samples, **fields), None)
    return capsys.readouterr().out.partition("\nUse ")[2].splitlines()


def test_show_draws_use_against_the_request_and_names_the_heaviest_processes(capsys):
    processes = [process("sh", 0, 1), process(HOSTILE, 0.1, 350), process("fit", 1.9, 200), process("fit", 1, 200)]
    gpus = [GpuSample(index=0, name="A100", busy=0.5)]
    samples = [measured(0, 0, 0), measured(29, 0, 100), measured(60, 2, 400, processes=processes, gpus=gpus)]

    lines = shown(capsys, *samples, request=Request(cpus=2, gpus=1, memory_bytes=700 * MB))

    assert lines[1:4] == [
        f"cores   {'▁' * 30}{'█' * 30}  peak 2.00, 100% of 2.00",
        f"memory  ▁{'▂' * 29}{'▅' * 30}  peak 400 MiB, 57% of 700 MiB",
        f"gpus    {' ' * 30}{'▅' * 30}  peak 0.50, 50% of 1.00",
    ]
    assert squeezed("\n".join(lines[5:])) == [
        "PROCESS PEAK CORES PEAK MEMORY",
        "fit 1.90 200 MiB",
        r"=\x1b[2J[bold]x 0.10 350 MiB",
        "sh 0.00 1 MiB",
    ]


def test_show_keeps_a_brief_peak_and_leaves_a_gap_between_attempts(capsys):
    samples = [measured(n, megabytes=700 if n == 77 else 100) for n in (*range(200), *range(400, 601))]
    assert shown(capsys, *samples, starts=(0, 399))[2].startswith(f"memory  {'▂' * 7}█{'▂' * 12}{' ' * 20}{'▂' * 20} ")


def test_show_says_what_the_samples_lack_or_why_there_are_none(capsys):
    assert "may have missed" in shown(capsys, measured(1, partial=True))[-1]
    assert "reached 900 MiB" in shown(capsys, measured(1, peak_memory_bytes=900 * MB))[-1]
    render.write_job_details(job(samples_note="The node has no python3.\x1b[2J"), None)
    assert capsys.readouterr().out.endswith("\nThe node has no python3.\\x1b[2J\n")


@pytest.mark.slow
async def test_a_job_that_was_not_sampled_has_the_schedulers_samples_or_a_note(embedded, log):
    append(log, submit(), execute(), sample(megabytes=5), submit("2.0"), submit("2.1"))
    await embedded.follow(log)

    table, none = await embedded.cli("samples", "1"), await embedded.cli("samples", "2.0", "--json")

    assert squeezed(table.stdout)[0] == "TIME MEMORY" and table.stdout.endswith(" 5 MiB\n")
    assert (none.code, none.stdout) == (0, "") and "--sample" in none.stderr
    assert_refused(await embedded.cli("samples", "2"), 2, "several jobs")
    assert_refused(await embedded.cli("samples", "3"), 4, "no job 3")
    assert_refused(await embedded.cli("samples", "1", "--gpus", "--machine"), 2, "only one")


@pytest.fixture
def samples_command(monkeypatch):
    """Runs `jobtrail samples` on a series that has every part, which takes a machine with GPUs."""
    gpus = [GpuSample(index=0, name="A100", busy=0.5, memory_bytes=MB), GpuSample(index=1, name="A100", busy=0.25)]
    machine = MachineSample(cpu_cores=3.5, total_cores=8, memory_bytes=MB, total_memory_bytes=8 * MB, sent_bytes=0)
    series = [
        measured(0, 0, processes=[process("sh", 0, 1), process(HOSTILE, 0, 90)]),
        measured(10, 1.5, partial=True, gpus=gpus, machine=machine, read_bytes=2048),
    ]

    async def answer(self, id):
        return Samples(samples=series)

    async def never_stale(client):
        pass

    monkeypatch.setattr(Client, "samples", answer)
    monkeypatch.setattr("monitor.cli.commands.samples.warn_if_stale", never_stale)
    return lambda *flags: CliRunner().invoke(main, ["samples", "1.0", *flags]).stdout


def test_each_part_of_a_sample_has_a_table(samples_command):
    def rows(*flags):
        return [line.removeprefix("2026-01-10 ") for line in squeezed(samples_command(*flags))]

    assert rows()[:3] == [
        "TIME CORES MEMORY READ GPUS HEAVIEST",
        r"12:00:00 0.00 100 MiB =\x1b[2J[bold]x",
        "12:00:10* 1.50 100 MiB 2 KiB 0.75",
    ]
    assert rows()[3].startswith("* A partial sample")
    assert rows("--processes")[:2] == ["TIME PID CORES MEMORY PROCESS", "12:00:00 7 0.00 1 MiB sh"]
    assert rows("--gpus")[1:3] == ["12:00:10* 0 50% 1 MiB A100", "12:00:10* 1 25% A100"]
    assert rows("--machine")[1:3] == ["12:00:10* 3.50 1 MiB 0 B", "The machine has 8 cores and 8 MiB."]


def test_json_and_csv_have_exact_figures_and_no_formula(samples_command):
    first, second = csv.DictReader(io.StringIO(samples_command("--csv")))

    assert (first["heaviest_process"], first["read_bytes"]) == (r"'=\x1b[2J[bold]x", "")
    assert [second[name] for name in ("time", "partial", "memory_bytes")] == [
        "2026-01-10T12:00:10Z",
        "1",
        str(100 * MB),
    ]
    assert json.loads(samples_command("--json").splitlines()[0])["processes"][1]["name"] == HOSTILE


def test_a_page_plots_the_largest_jobs_with_a_problem_and_without():
    sampled = SampledJobs()
    sampled.add(job(id="unsampled", usage=Usage(memory_bytes=1000)))
    for n in range(100):
        problem = Problem(kind="signal", summary="") if n < 2 else None
        sampled.add(job(id=str(n), usage=Usage(memory_bytes=n), sample_count=1, problem=problem))

    assert (sampled.count, [each.job for each in sampled.chosen()]) == (100, ["1", "99", "0", "98", "97", "96"])


def test_a_page_plots_the_latest_attempt_that_has_samples():
    series = job_series("1.0", job(starts=(0, 100, 500)), [measured(10), measured(110), measured(120)])
    assert [point.seconds for point in series.points] == [10, 20]
