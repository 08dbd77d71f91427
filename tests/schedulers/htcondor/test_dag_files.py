"""Which nodes of a DAG depend on those that failed, by the DAG's own files."""

from datetime import UTC, datetime

import pytest

from monitor.hosts.files import LocalFiles
from monitor.model.records import Job
from monitor.model.status import JobStatus
from monitor.schedulers.htcondor import dag_files

ENDED = datetime(2026, 3, 2, 10, tzinfo=UTC)


async def read(folder, files, *failed):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    log = f"{folder}/a.dag.dagman.log"
    job = Job(source="ap", job="1.0", submission="", status=JobStatus.FAILED, since=ENDED, log=log)
    return await dag_files.read_dag(LocalFiles(), job, failed)


def jobs(names):
    return "".join(f"JOB {name} n.sub\n" for name in names)


@pytest.mark.parametrize(("failed", "never_ran"), [("A", "B C S+x S+y S+z"), ("S+x", "C S+y"), ("C", "")])
async def test_it_follows_includes_splices_and_continued_lines(folder, failed, never_ran):
    files = {
        "a.dag": "job A n.sub\nSUBDAG EXTERNAL B b.dag\nINCLUDE more\nSPLICE S s.dag DIR in\n# PARENT C CHILD A\n",
        "more": "NODE C n.sub\nParent A \\\n  Child B S\nPARENT S CHILD C\n",
        "in/s.dag": jobs("xyz") + "PARENT x CHILD y\n",
    }
    assert (await read(folder, files, failed)).dependents == never_ran.split()


async def test_the_rescue_file_overrules_the_jobs_and_spares_nodes_that_are_done(folder):
    files = {
        "a.dag": jobs("ABCD") + "PARENT A CHILD B C\n",
        "a.dag.rescue001": "# Created 3/2/2026 10:00:00 UTC\n# Nodes that failed: 1\n#   A,<ENDLIST>\n\nDONE B\n",
        "a.dag.rescue002": "# Created 13/45/2026 10:00:00 UTC\n",
    }
    assert await read(folder, files, "D") == (f"{folder}/a.dag.rescue001", ["A"], ["C"], {"A": ["C"]})


@pytest.mark.parametrize("rest", ["INCLUDE a.dag", "INCLUDE gone", "INCLUDE /dev/zero", "#" * 9000])
async def test_a_description_that_can_not_be_read_whole_gives_no_guess(folder, monkeypatch, rest):
    monkeypatch.setattr(dag_files, "MAX_BYTES", 8000)
    assert (await read(folder, {"a.dag": f"{jobs('AB')}PARENT A CHILD B\n{rest}\n"}, "A")).dependents is None
