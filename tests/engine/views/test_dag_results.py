"""What `show`, `report` and `watch` say of a DAG's nodes."""

import time

import pytest

from monitor.daemon.api import view_routes
from tests.support.daemon import jobtrail
from tests.support.dags import DESCRIPTION, node
from tests.support.logs import START, append, execute, submit, terminated, whole_life


def rescue(at, *failed):
    created = time.strftime("%m/%d/%Y %H:%M:%S", time.gmtime(START + at))
    return f"# Created {created} UTC\n# Nodes that failed: {len(failed)}\n#   {','.join(failed)},<ENDLIST>\n"


@pytest.fixture
def logs(folder):
    """A failed DAG's two logs, with its description and with the rescue files of this run and of two others."""
    own, nodes = folder / "a.dag.dagman.log", folder / "a.dag.nodes.log"
    append(own, submit("1.0"), execute("1.0"), terminated("1.0", at=60, code=1))
    append(nodes, node("flaky", "2.0", 7), node("bad", "3.0", 1), node("checked", "4.0", 0, post=2))
    append(nodes, node("saved", "5.0", 9, post=0), node("flaky", "6.0", 0, at=20), node("apart", "7.0", 0, at=20))
    (folder / "a.dag").write_text(DESCRIPTION)
    for number, text in enumerate([rescue(-50, "apart"), rescue(59, "bad", "checked", "early"), rescue(90, "plot")], 1):
        (folder / f"a.dag.rescue00{number}").write_text(text)
    return own, nodes


async def test_show_and_report_name_the_failed_nodes_those_that_never_ran_and_the_rescue_file(embedded, logs, folder):
    await embedded.follow(*logs)
    expected = [
        "3 nodes failed:",
        "  bad (job 3.0): exit 1",
        "  checked (job 4.0): POST script failed with exit 2",
        "  early: no job of it is known to have failed. Its PRE script or its submission may have.",
        "2 nodes never ran because of that: merge, plot",
        "2 nodes succeeded after a job had failed: saved, flaky",
        f"Rescue file: {folder}/a.dag.rescue002",
    ]
    for finished in await embedded.cli("show", "1"), await embedded.cli("report", "1"), await jobtrail("report", *logs):
        assert "\n".join(expected) in finished.stdout, finished


async def test_neither_the_dags_own_exit_nor_a_job_whose_node_succeeded_is_a_cause(embedded, logs, log):
    append(log, whole_life("9.0", code=1))
    client = (await embedded.follow(*logs, log)).client
    expected = {"exit 1": 2, "POST script failed with exit 2": 1}

    assert (await client.board()).failures == expected
    assert {each.cause: each.jobs for each in (await client.report()).failures} == expected
    assert [each.cause for each in (await client.report(status="failed")).failures] == ["exit 1"]


async def test_without_a_rescue_file_the_jobs_tell_and_for_another_user_no_file_is_read(
    embedded, logs, folder, monkeypatch
):
    (folder / "a.dag.rescue002").unlink()
    client = (await embedded.follow(*logs)).client
    [own] = (await client.report(1)).dag_results
    monkeypatch.setattr(view_routes, "is_own_user", lambda _: False)
    [others] = (await client.report(1)).dag_results

    assert [node.name for node in own.failed] == [node.name for node in others.failed] == ["bad", "checked"]
    assert (own.rescue_file, own.never_ran, others.never_ran) == (None, ["merge", "plot"], None)
