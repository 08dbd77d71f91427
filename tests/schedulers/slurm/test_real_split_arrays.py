"""A site's limits, and faults in the middle of a request that is split into arrays, on the real cluster."""

import pytest

from tests.support.daemon import eventually

ACCOUNTS = """
sacctmgr -i add account lab GrpSubmitJobs=30
sacctmgr -i add account physics parent=lab
sacctmgr -i add qos short MaxSubmitJobsPerUser=9
sacctmgr -i add qos wide MaxSubmitJobsPerUser=100 Flags=OverPartQOS
sacctmgr -i add qos small MaxSubmitJobsPerAccount=6
sacctmgr -i add user alice account=physics MaxSubmitJobs=12 QOS=normal,short,wide DefaultQOS=normal
"""
# Does what the file `fault` says in place of the second array's sbatch, once.
FAULTY_SBATCH = """#!/bin/sh
real() { /usr/bin/sbatch "$@"; }
fault=${0%/*}/fault
case $* in *jobtrail-array:*:4\\ *) [ -f $fault ] && mv $fault $fault.done && . $fault.done ;; esac
real "$@"
"""
FAILED = "echo sbatch: error: Batch job submission failed:"
FAULTS = {
    "lost-reply": f'real "$@" >/dev/null; {FAILED} Socket timed out on send/recv operation >&2; exit 1',
    "lost-request": f"{FAILED} Socket timed out on send/recv operation >&2; exit 1",
    "unreachable": f"{FAILED} 'Unable to contact slurm controller (connect failure)' >&2; exit 1",
    "wrapper-fails": 'real "$@" >/dev/null; echo the site wrapper broke >&2; exit 1',
    "killed": 'real "$@" >/dev/null; kill -KILL $(cut -d" " -f2 <<.\n$(readlink .jobtrail/killed/.claim)\n.\n); exit',
}


async def tasks(cluster, name):
    """The state of each task with this name that the controller has, in order."""
    return (await cluster.run(f"squeue -h -r -t all -n {name} -o %T")).split()


async def test_a_request_past_a_cap_is_refused_before_anything_is_submitted(cluster, daemon):
    await cluster.as_root(ACCOUNTS)
    partition = "PartitionName=capped Nodes=n1 State=DOWN QOS=small"
    tasks_limit = "SchedulerParameters=max_array_tasks=4"
    await cluster.configure("AccountingStorageEnforce=limits,qos", "MaxJobCount=60", tasks_limit, partition)
    await daemon.start_with(cluster.source())
    await cluster.submit("true", "--array=0-2", "--qos=short", "--partition=capped")
    for flags, cap, room in [
        (["--count=57"], "MaxJobCount of the cluster is 60", 56),
        (["--count=10"], "MaxSubmitJobs of alice in the account physics is 12", 9),
        (["--count=7", "--extra=--qos=short"], "MaxSubmitJobsPerUser of the QOS short is 9", 6),
        (["--count=4", "--partition=capped"], "MaxSubmitJobsPerAccount of the QOS small is 6", 3),
        (["--count=28", "--extra=-q wide"], "GrpSubmitJobs of the account lab is 30", 27),
    ]:
        done = await daemon.cli("submit", "--batch=over", *flags, "true")
        assert done.code == 2 and cap in done.stderr and f"room for {room}." in done.stderr, done
    assert not await tasks(cluster, "over")
    # The QOS lifts the association's cap, and the request fills the account's.
    assert len(await daemon.submit("--count=27", "--partition=closed", "--extra=--qos=wide", "true")) == 7


@pytest.fixture
async def faulty(cluster, daemon):
    """The folder of an sbatch that fails as it is told, on a cluster whose arrays have up to four tasks."""
    await cluster.configure("MaxArraySize=4")
    folder = await cluster.workdir()
    await cluster.write(f"{folder}/sbatch", FAULTY_SBATCH)
    await daemon.start_with(cluster.source(f'setup = "PATH={folder}:$PATH"'))
    return folder


def request(folder, key):
    script = f"echo $JOBTRAIL_INDEX >>{key}.ran"
    return f"--key={key}", f"--batch={key}", f"--workdir={folder}", "--count=10", "--", "sh", "-c", script


async def assert_each_ran_once(cluster, daemon, folder, key, arrays):
    assert len(arrays) == 3
    assert (await daemon.cli("wait", *arrays, timeout=600)).code == 0
    assert (await cluster.run(f"sort -n {folder}/{key}.ran")).split() == [str(row) for row in range(10)]
    assert len(await tasks(cluster, key)) == 10


async def test_a_fault_in_the_middle_neither_loses_nor_doubles_an_array(cluster, daemon, faulty):
    arrays = {}
    for key, fault in FAULTS.items():
        await cluster.write(f"{faulty}/fault", fault)
        arrays[key] = await daemon.submit(*request(faulty, key), timeout=600)
        await cluster.run(f"rm {faulty}/fault.done")
    for key in FAULTS:
        await assert_each_ran_once(cluster, daemon, faulty, key, arrays[key])


async def test_if_a_later_array_is_refused_none_runs_and_the_key_is_free(cluster, daemon, faulty):
    await cluster.write(f"{faulty}/fault", f"{FAILED} Job violates accounting/QOS policy >&2; exit 1")
    with pytest.raises(AssertionError, match=r"violates accounting.*Nothing was submitted"):
        await daemon.submit(*request(faulty, "k"))
    assert set(await tasks(cluster, "k")) == {"CANCELLED"}
    arrays = await daemon.submit(*request(faulty, "k"))
    assert (await daemon.cli("wait", *arrays, timeout=600)).code == 0
    assert (await cluster.run(f"sort -n {faulty}/k.ran")).split() == [str(row) for row in range(10)]


async def test_a_job_can_follow_one_that_the_controller_has_forgotten_only_if_that_succeeded(cluster, daemon):
    await cluster.configure("MinJobAge=2")
    await daemon.start_with(cluster.source(poll_interval="1h"))
    (array,) = await daemon.submit("--count=2", "--extra=--hold", "--", "sh", "-c", "exit $JOBTRAIL_INDEX")
    await cluster.scontrol(f"release {array}")

    async def is_forgotten():
        return not await cluster.run("squeue -h -t all")

    await eventually(is_forgotten, 300, pause=1)
    (job,) = await daemon.submit(f"--after-ok={array}_0", "true")
    done = await daemon.cli("submit", f"--after-ok={array}", "true")
    assert done.code == 2 and f"{array}_1" in done.stderr, done
    await eventually(is_forgotten, 300, pause=1)
    # No poll is due for an hour.
    await daemon.client.refresh()
    await daemon.reaches(job, "completed")
