"""Which DAG a node belongs to, from the names of logs alone."""

import itertools

import pytest

from tests.support.logs import CORPUS, append, submit, terminated
from tests.support.story import Story, ad

OWN, NODES = "/w/a.dag.dagman.log", "/w/a.dag.nodes.log"


def node(job, at, name="A"):
    return submit(job, at, notes=f"DAG Node: {name}")


@pytest.mark.parametrize("logs", list(itertools.permutations(sorted((CORPUS / "dag_success").glob("*.log")))))
def test_the_nodes_of_a_recorded_dag_are_its_own_in_any_order_of_its_logs(logs):
    story = Story()
    for log in logs:
        story.log(log.read_bytes(), file=str(log))
    jobs = [story.job(job) for job in story.source_jobs.jobs]

    [dag] = [job.job for job in jobs if not job.node]
    assert [job.dag for job in jobs if job.node] == [dag] * (len(jobs) - 1) != []


def test_a_nodes_first_event_has_the_batch_of_its_dag():
    story = Story().log(submit(), file=OWN).poll(3, ad(JobBatchName="a.dag+1", UserLog=OWN))
    story.log(node("2.0", 5), file=NODES)

    assert (story.job("2.0").dag, story.events[-1].batch) == ("1.0", "a.dag+1")


@pytest.mark.parametrize("order", [(OWN, NODES), (NODES, OWN)])
def test_each_run_of_a_dag_has_the_nodes_of_its_own_time(order):
    events = {
        OWN: [submit("2.0", 10), terminated("2.0", 20, 1), submit("5.0", 40)],
        NODES: [node("1.0", 5), node("3.0", 15), node("4.0", 30), node("6.0", 45)],
    }
    story = Story()
    for log in order:
        story.log(*events[log], file=log)

    assert [story.job(job).dag for job in ("1.0", "3.0", "4.0", "6.0")] == [None, "2.0", None, "5.0"]


def test_a_sub_dag_is_a_node_and_has_nodes():
    story = Story().log(submit(), file=OWN).log(node("2.0", 1, "inner"), file=NODES)
    story.log(node("2.0", 1, "inner"), file="/w/b.dag.dagman.log").log(node("3.0", 2), file="/w/b.dag.nodes.log")

    assert (story.job("2.0").dag, story.job("2.0").log, story.job("3.0").dag) == ("1.0", "/w/b.dag.dagman.log", "2.0")


def test_another_owners_job_does_not_join_a_dag_by_the_name_of_its_log():
    story = Story().log(submit(), file=OWN, owners=("alice",)).log(node("2.0", 1), file=NODES, owners=("bob",))

    assert story.job("2.0").dag is None


@pytest.mark.parametrize("own_log_first", [True, False])
async def test_jobs_that_have_ended_and_are_only_in_the_store_are_placed_too(own_log_first, embedded, folder):
    writes = [
        (folder / "a.dag.dagman.log", submit() + terminated(at=20)),
        (folder / "a.dag.nodes.log", node("2.0", 5) + terminated("2.0", 10)),
    ]
    first, second = writes if own_log_first else reversed(writes)
    append(*first)
    await embedded.follow(folder / "*.log")
    if own_log_first:
        await embedded.stop()
        await embedded.start()
    append(*second)
    await embedded.client.refresh()

    assert list(await embedded.jobs(dag="1.0")) == ["1.0", "2.0"]
