"""`jobtrail nodes` on each scheduler, and the flags for nodes and tasks where a scheduler can't honour them."""

import os

import pytest

from monitor.model.control import JobDescription, with_defaults
from monitor.schedulers.htcondor.control.nodes import machines
from tests.support.daemon import eventually, jobtrail
from tests.support.sources import source


async def test_a_node_has_fewer_free_cpus_while_a_job_runs_there(site):
    [job] = await site.reach(await site.submit("--", "sleep", "900"), "running")

    async def nodes_in_use():
        return [node for node in await site.client.nodes() if node.free_cpus < node.cpus]

    [node] = await eventually(nodes_in_use, 120, 0.5)
    assert node.name == job.hosts[0] and node.state in ("mixed", "busy") and node.memory_bytes > 2**20
    assert node.name in [each["name"] for each in (await site.cli("nodes", "--cpus", "1", "--json")).records]
    too_large = await site.cli("nodes", "--cpus", "100000")
    assert (too_large.code, too_large.stdout) == (0, "") and "No node fits." in too_large.stderr


async def test_htcondor_s_machines_are_chosen_by_a_job_s_requirements(pool, daemon):
    await daemon.start(*pool.ssh_arguments)
    assert await daemon.client.nodes(requirements='TARGET.OpSys == "LINUX"')
    assert not await daemon.client.nodes(requirements='OpSys == "WINDOWS"')
    with pytest.raises(ValueError, match="Can't list the machines for --requirements"):
        await daemon.client.nodes(requirements="OpSys ==")


def slot(state, free, cpus=8, **attributes):
    return {"Machine": "m", "State": state, "Cpus": free, "TotalSlotCpus": cpus, **attributes}


@pytest.mark.parametrize(
    ("slots", "state", "free"),
    [
        ([slot("Unclaimed", 8)], "idle", 8),
        ([slot("Unclaimed", 3)], "mixed", 3),
        ([slot("Unclaimed", 0)], "busy", 0),
        ([slot("Claimed", 1, 1), slot("Backfill", 1, 1)], "mixed", 1),
        ([slot("Drained", 8)], "drained", 8),
        ([slot("Owner", 8)], "reserved", 8),
        ([slot("Unclaimed", 8, Offline=True)], "off", 8),
    ],
)
def test_a_machine_s_state_comes_from_all_of_its_slots(slots, state, free):
    [node] = machines(slots, with_defaults(JobDescription(), JobDescription()), None)
    assert (node.state, node.free_cpus) == (state, free)


@pytest.fixture
async def client(embedded, schedd):
    tables = [source("ap", "1h"), source("hpc", "1h", scheduler="slurm"), source("lab", "1h", scheduler="local")]
    await embedded.start_with("\n".join(tables))
    return embedded.client


async def test_what_a_scheduler_can_t_honour_is_refused_by_name(client):
    pack = {"source": "hpc", "pack": 5, "count": 10}
    for flags, message in [
        ({"source": "ap", "nodes": "idle"}, "ap runs htcondor, which can't size a job to its free nodes"),
        ({"source": "ap", "nodes": 2, "min_nodes": 2}, "has no --min-nodes"),
        ({"source": "ap", "tasks": 2, "smt": False, "launcher": "srun"}, "has no --tasks or --smt or --launcher"),
        ({"source": "lab", "tasks_per_core": 1, "tasks_per_socket": 1}, "no --tasks-per-core or --tasks-per-socket"),
        ({"source": "lab", "nodes": 2}, "--nodes asks for 2 nodes, but this source has 1"),
        ({"source": "lab", "nodes": "all", "min_nodes": 2}, "--min-nodes asks for 2 nodes, but this source has 1"),
        ({"source": "hpc", "nodes": 2, "min_nodes": 2}, "--min-nodes needs --nodes idle or --nodes all"),
        ({"source": "hpc", "nodes": "idle", "min_nodes": 0}, "--min-nodes must be at least 1"),
        ({"source": "hpc", "nodes": "some"}, "--nodes takes a number, idle or all"),
        (pack | {"nodes": "idle"}, "--nodes is for the ranks of one job"),
        (pack | {"tasks": 2}, "--tasks is for the ranks of one job"),
        (pack | {"tasks_per_socket": 2}, "--tasks-per-socket is for the ranks of one job"),
        (pack | {"launcher": "srun"}, "--launcher is for the ranks of one job"),
    ]:
        with pytest.raises(ValueError, match=message):
            await client.submit("true", dry_run=True, **flags)
    for filters, message in [
        ({}, "Say which source to list the nodes of"),
        ({"source": "lab", "partition": "gpu"}, "where `nodes` has no --partition"),
        ({"source": "lab", "cpus": "many"}, "--cpus takes a whole number"),
        ({"source": "hpc", "tasks_per_node": 0}, "--tasks-per-node must be at least 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            await client.nodes(**filters)


async def test_local_has_one_node(client):
    [node] = await client.nodes("lab")
    assert (node.name, node.state, node.cpus) == (os.uname().nodename, "idle", len(os.sched_getaffinity(0)))
    for nodes in (1, "idle", "all"):
        assert "jobs = 1" in (await client.submit("true", source="lab", nodes=nodes, dry_run=True)).description


@pytest.mark.slow
async def test_the_help_of_submit_has_its_flags_in_groups():
    groups = {text.partition(":")[0]: text for text in (await jobtrail("submit", "--help")).stdout.split("\n\n")}
    assert "--tasks-per-node" in groups["One job on several nodes"] and "--pack-time" in groups["Packs of short tasks"]
    ungrouped = [line.split()[0] for line in groups["Other options"].splitlines() if line.startswith("  --")]
    assert ungrouped == ["--extra", "--key", "--dry-run", "--wait", "--json", "--socket"]
