"""How `jobs` and `report --csv` present the parameters of jobs."""

import csv
import io
from datetime import UTC, datetime

from monitor.cli import render
from monitor.cli.render.job_csv import write_csv
from monitor.model.records import Job
from monitor.model.status import JobStatus
from monitor.render.params import brief_params

NOON = datetime(2026, 1, 10, 12, tzinfo=UTC)


def job(params):
    return Job(source="ap", job="1.0", submission="", status=JobStatus.IDLE, since=NOON, params=params)


async def csv_of(capsys, *params):
    async def jobs():
        for each in params:
            yield job(each)

    await write_csv(jobs(), lambda _: 0)
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


def test_jobs_has_a_column_for_them_only_if_some_job_has_any(capsys):
    render.write_jobs([job(None)], {})
    assert "PARAMS" not in capsys.readouterr().out
    render.write_jobs([job(None), job({"mass": "007", "label": "a b\x1b[2J", "none": ""})], {})
    assert r"mass=007 label='a b\x1b[2J' none=''" in capsys.readouterr().out


def test_a_terminal_first_gets_the_short_values_that_tell_jobs_apart():
    rows = [{"site": "cern", "input": f"/data/{'long/' * 20}run{n}.root", "mass": str(n)} for n in range(2)]
    assert brief_params([*map(job, rows), job(None)])[1:] == ["mass=1 input=/data/…ng/long/run1.root site=cern", None]


async def test_the_csv_gains_a_column_for_each_after_its_own(capsys):
    ours, _ = await csv_of(capsys, None)

    headings, *rows = await csv_of(capsys, None, {"status": "a"}, {'=b,"c"': "b"})

    assert headings == [*ours, "param_status", 'param_=b,"c"']
    assert [row[len(ours) :] for row in rows] == [["", ""], ["a", ""], ["", "b"]]


async def test_only_a_value_that_could_be_a_formula_is_changed_in_the_csv(capsys):
    kept, marked = ["007", "1,5", "-3", "+1.5e-3", "-0,5", "größe"], ["=1+1", "-3+A1", "@x", " =1", "--fast"]
    _, *rows = await csv_of(capsys, *({"v": value} for value in kept + marked))
    assert [row[-1] for row in rows] == kept + [f"'{value}" for value in marked]
