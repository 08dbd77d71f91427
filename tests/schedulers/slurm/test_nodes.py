"""Which of a cluster's nodes count for a request, and the options of sbatch that come of that."""

import shlex

import pytest

from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.model.errors import UsageError
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.slurm import hostlists, node_count, node_needs, nodes, sbatch
from monitor.schedulers.slurm.submission import Submission

NOW = 1798705245
# The keys that are read, in the order in which Slurm 24.11 prints them.
NODE = (
    "NodeName={name} Arch=x86_64 CoresPerSocket=2  CPUAlloc=0 CPUEfctv={cpus} CPUTot={cpus} "
    "AvailableFeatures={features} Gres={gres} OS=Linux 6.1 #1 SMP  RealMemory={memory} Sockets=2 State={state} "
    "ThreadsPerCore=2 TmpDisk=100 Partitions={partitions}  CfgTRES=cpu=8,mem=16G AllocTRES= {more}"
)
USUAL = {"cpus": 8, "features": "(null)", "gres": "(null)", "memory": 8192, "partitions": "main", "more": ""}
PARTITIONS = [
    "PartitionName=main Default=YES DefaultTime=NONE MaxNodes=UNLIMITED MaxTime=1-00:00:00 MinNodes=0 State=UP",
    "PartitionName=short Default=NO DefaultTime=00:10:00 MaxNodes=2 MaxTime=01:00:00 MinNodes=0 State=UP",
    "PartitionName=wide Default=NO DefaultTime=NONE MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=2 State=UP",
    "PartitionName=closed Default=NO DefaultTime=NONE MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 State=DOWN",
]


def node(name, state="IDLE", **keys):
    return NODE.format(name=name, state=state, **USUAL | keys)


def cluster_of(*lines, partition_variable=""):
    return nodes.parse_cluster(f"{NOW}\0{partition_variable}" + "\0" * 7 + "\n".join([*PARTITIONS, *lines]))


LINES = [
    node("a1", features="intel,rack1", partitions="main,short,wide,closed"),
    node("a2", features="amd,rack1", partitions="main,short,wide", cpus=32),
    node("a3", features="intel,rack2", partitions="main,short", memory=65536, gres="gpu:a100:4(S:0-1),nvme:1"),
    node("b1", "ALLOCATED"),
    node("b2", "IDLE+DRAIN"),
    node("r1", "IDLE+RESERVED", more="ReservationName=course"),
    f"ReservationName=course StartTime={NOW - 5} EndTime={NOW + 600} Nodes=r1 PartitionName=(null) State=ACTIVE",
]


def planned(cluster=None, script=None, defaults=None, command=("./fit",), **flags):
    """Returns what a dry run shows."""
    description = with_defaults(JobDescription(**flags), JobDescription(**defaults or {}))
    context = SubmitContext(key="k", workdir="/w", folder="/w/k", user="alice", time=NOW)
    work = list(command) if script is None else BatchScript("./a.sh", f"#!/bin/sh\n#SBATCH {script}\ntrue\n")
    submission = Submission(work, description, context, None)
    if node_count.is_needed(description, submission.all_options):
        cluster = cluster or cluster_of(*LINES)
        submission.options = node_count.sized_options(cluster, description, submission.own_options, submission.options)
    return submission.plan(0, []).description


def asked(*arguments, prefixes=("--nodes", "--nodelist", "--exclude", "--ntasks="), **flags):
    words = shlex.split(planned(*arguments, **{"nodes": "idle"} | flags).splitlines()[-1])
    return " ".join(word for word in words if word.startswith(prefixes))


@pytest.mark.parametrize(
    ("native", "state"),
    [
        ("IDLE", "idle"),
        ("IDLE+CLOUD", "idle"),
        ("IDLE+DYNAMIC_NORM", "idle"),
        ("MIXED+PLANNED", "mixed"),
        ("ALLOCATED", "busy"),
        ("IDLE+COMPLETING", "busy"),
        ("IDLE+PLANNED", "planned"),
        ("IDLE+CLOUD+POWERED_DOWN", "off"),
        ("IDLE+POWERING_DOWN", "off"),
        ("IDLE+MAINTENANCE+RESERVED", "reserved"),
        ("MIXED+DRAIN", "drained"),
        ("IDLE+NOT_RESPONDING", "down"),
        ("IDLE*", "down"),
        ("DOWN+DRAIN", "down"),
        ("SOMETHING_NEW", "down"),
    ],
)
def test_each_of_slurm_s_states_has_its_meaning(native, state):
    assert [each.state for each in nodes.list_nodes(cluster_of(node("n", native)), [])] == [state]


def test_a_reason_is_text_whatever_it_says():
    more = "Reason=bad disk State=IDLE Gres=gpu:9 [root@1798705225] Comment=ReservationName=x"
    [found] = nodes.list_nodes(cluster_of(node("n", "IDLE+DRAIN", more=more)), [])
    assert (found.state, found.gpus, found.reason) == ("drained", 0, "bad disk State=IDLE Gres=gpu:9")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("", "a1 a2 a3"),
        ("-p wide", "a1 a2"),
        ("-C intel", "a1 a3"),
        ("-C (amd|intel)&rack1", "a1 a2"),
        ("-w a[2-3],b1 -x a3", "a2"),
        ("--reservation=course", "r1"),
        ("-c 9", "a2"),
        ("-c 3 --ntasks-per-node=3", "a2"),
        ("-c 5 --hint=nomultithread", "a2"),
        ("--ntasks-per-node=5 --ntasks-per-core=1", "a2"),
        ("--ntasks-per-node=3 --ntasks-per-socket=1", ""),
        ("--mem=8192", "a1 a2 a3"),
        ("--mem=9g", "a3"),
        ("--mem=1G --mem-per-cpu=5G -c2", "a3"),
        ("--tmp=1G", ""),
        ("--gres=gpu", "a3"),
        ("--gres=gpu:a100:4,nvme", "a3"),
        ("--gres=gpu:v100:1", ""),
        ("--gpus-per-node=5", ""),
        ("--gpus-per-task=a100:2 --ntasks-per-node=2", "a3"),
        ("--gpus=8", ""),
        ("--gpus=8 --nodes=idle", "a3"),
    ],
)
def test_only_a_node_that_fits_the_options_is_idle(options, names):
    found = nodes.list_nodes(cluster_of(*LINES), options.split())
    assert [each.name for each in found if each.state == "idle"] == names.split()


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ({}, "--nodes=1-3"),
        ({"min_nodes": 2}, "--nodes=2-3"),
        ({"nodes": "all"}, "--nodes=4"),
        ({"nodes": "all", "min_nodes": 2}, "--nodes=2-4"),
        ({"options": {"partition": "short"}}, "--nodes=1-2"),
        ({"options": {"partition": "wide"}}, "--nodes=2"),
        ({"options": {"partition": "closed,short,main"}}, "--nodes=1-3"),
        ({"nodes": "all", "options": {"constraint": "[rack1|rack2]"}}, "--nodes=2"),
        ({"options": {"nodelist": "a[1-2],b1"}}, "--nodes=1-2 --nodelist= --exclude=a3,b2,r1"),
        ({"tasks": 2}, "--ntasks=2 --nodes=1-2"),
        ({"script": "-C intel -N 9"}, "--nodes=1-2"),
        ({"script": "-p wide", "options": {"partition": "main"}}, "--nodes=1-3"),
        ({"script": "-p wide", "defaults": {"options": {"partition": "main"}}}, "--nodes=2"),
        ({"script": "-x a1", "defaults": {"options": {"constraint": "intel"}}}, "--nodes=1 --exclude=a1"),
        ({"script": "-n 2", "options": {"tasks_per_node": 4}}, "--nodes=3 --ntasks=12"),
        ({"script": "-N 9", "nodes": None, "defaults": {"nodes": "idle"}}, ""),
        ({"nodes": None, "defaults": {"nodes": "all"}}, "--nodes=4"),
        ({"nodes": 2, "defaults": {"nodes": "idle", "min_nodes": 3}}, "--nodes=2"),
    ],
)
def test_slurm_is_asked_for_a_count(flags, options):
    assert asked(**flags) == options


def test_the_login_s_variables_override_a_script_and_give_way_to_flags():
    cluster = cluster_of(*LINES, partition_variable="short")
    assert asked(cluster, "-p main") == "--nodes=1-2"
    assert asked(cluster, options={"partition": "main"}) == "--nodes=1-3"


def test_nodes_that_slurm_would_choose_though_they_are_not_idle_are_excluded():
    cluster = cluster_of(node("n1", "MIXED"), node("n2", "IDLE+POWERED_DOWN"), node("n3"))
    assert asked(cluster) == "--nodes=1 --exclude=n[1-2]"
    assert asked(cluster, nodes="all") == "--nodes=3"


@pytest.mark.parametrize(
    ("time", "count"), [("59", "1-3"), ("61", "1-2"), ("0-2", "1-2"), ("59:59", "1-3"), ("", "1-2")]
)
def test_a_node_is_not_idle_for_a_job_that_would_run_into_its_reservation(time, count):
    cluster = cluster_of(*LINES, f"ReservationName=soon StartTime={NOW + 3600} Nodes=a1 State=INACTIVE")
    assert asked(cluster, time and f"-t {time}") == f"--nodes={count}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            {"min_nodes": 4},
            "--min-nodes 4 needs 4, and 3 of the 6 nodes that fit the request in the partition main are idle "
            "(3 idle, 1 busy, 1 reserved, 1 drained). Nothing was submitted.",
        ),
        ({"cpus": 99}, "--nodes idle needs one, and no node in the partition main fits the request."),
        ({"min_nodes": 3, "options": {"partition": "short"}}, "MaxNodes of the partition short allows 2"),
        ({"cpus": 9, "options": {"partition": "wide"}}, "comes to 1, and MinNodes of the partition wide is 2"),
        ({"options": {"partition": "closed"}}, "(1 drained)"),
        ({"options": {"partition": "mian"}}, 'no partition "mian". Did you mean "main"?'),
        ({"options": {"reservation": "x"}}, 'no reservation "x"'),
        ({"options": {"nodelist": "a[1-4]"}}, '--nodelist names "a4"'),
        ({"options": {"exclude": "./hosts"}}, "from a file"),
        ({"options": {"constraint": "intel*2"}}, "can't be counted for the constraint"),
        ({"script": "", "launcher": "srun"}, "--launcher is for a command"),
        ({"launcher": "mpirun '"}, "Can't read --launcher"),
        ({"script": "--threads-per-core=1", "smt": True}, "--smt can't go with sbatch's option --threads-per-core"),
    ],
)
def test_a_refusal_says_what_it_found(flags, message):
    with pytest.raises(UsageError) as refusal:
        asked(**flags)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ({}, "exec ./fit"),
        ({"tasks": 1}, "exec ./fit"),
        ({"tasks": 4}, "exec srun ./fit"),
        ({"nodes": "idle"}, "exec srun ./fit"),
        ({"tasks": 4, "launcher": "none"}, "exec ./fit"),
        ({"launcher": "mpirun --bind-to 'a b'"}, "exec mpirun --bind-to 'a b' ./fit"),
        ({"tasks": 4, "command": ["/opt/mpiexec", "./fit"]}, "exec /opt/mpiexec ./fit"),
        ({"defaults": {"launcher": "mpirun"}}, "exec ./fit"),
        ({"defaults": {"launcher": "mpirun"}, "tasks": 4}, "exec mpirun ./fit"),
    ],
)
def test_a_command_with_several_tasks_is_started_by_a_launcher(flags, line):
    assert line in planned(**flags).splitlines()


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ({"smt": True}, "--hint=multithread"),
        ({"smt": False}, "--hint=nomultithread"),
        ({"smt": False, "defaults": {"smt": True}}, "--hint=nomultithread"),
        ({"smt": False, "tasks_per_core": 1}, "--hint=nomultithread --threads-per-core=1"),
        ({"script": "--hint=nomultithread", "tasks_per_core": 1}, "--threads-per-core=1"),
        ({"script": "--threads-per-core=2", "defaults": {"smt": False}}, ""),
    ],
)
def test_smt_holds_even_where_sbatch_ignores_a_hint(flags, options):
    assert asked(prefixes=("--hint", "--threads"), **flags) == options


def test_the_trial_of_a_source_s_defaults_leaves_out_a_count_that_is_still_a_word():
    assert "--nodes" not in sbatch.trial_script(with_defaults(JobDescription(), JobDescription(nodes="idle")), None)


def test_a_list_of_nodes_is_short_and_reads_back_the_same():
    names = {*(f"n{number:04}" for number in range(5000) if number != 17), "n9", "n10", "login", "r1n1", "r2n1"}
    assert hostlists.compress(names) == "login,n[0000-0016,0018-4999],n10,n9,r1n1,r2n1"
    assert hostlists.expand(hostlists.compress(names)) == names


def test_a_constraint_is_read_from_left_to_right():
    assert not node_needs.meets(["a"], "a|b&c") and node_needs.meets(["a"], "a|(b&c)")
