"""Cgroups as folders that the test writes."""

import json
import os
import subprocess

import pytest

from monitor.runner.cgroups import Cgroup
from monitor.runner.sampler import Sampler
from tests.support.sampled_job import named_python

MB = 2**20
JOB, STEP = 5_000_001, 5_000_002
SLURM = "/system.slice/slurmstepd.scope/job_7"
CONDOR = "/system.slice/htcondor/condor_var_lib_condor_execute_slot1_1@n1"
V2_FILES = {
    "cpu.stat": "usage_usec 2500000\nuser_usec 2000000\n",
    "memory.stat": f"anon {300 * MB}\nfile {9000 * MB}\nfile_mapped {20 * MB}\nshmem {5 * MB}\n",
}
READ = """
import json, sys
sys.path.insert(0, sys.argv[1])
from runner.cgroups import find_cgroup
found = find_cgroup({int(sys.argv[3])}, sys.argv[2])
print(json.dumps(found and [sorted(found.pids()), found.cpu_seconds(), found.memory_bytes()]))
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))


@pytest.fixture
def found(folder, node_python, runner):
    """Gives the pids, CPU seconds and memory of the job's cgroup, if it has one."""

    def found(cgroup, root="/"):
        mounts = [
            f"30 1 0:26 {root} {folder}/v2 rw shared:4 - cgroup2 cgroup2 rw",
            f"31 1 0:27 / {folder}/cpuset rw - cgroup cgroup rw,cpuset",
            f"32 1 0:28 / {folder}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
            f"33 1 0:29 / {folder}/memory rw - cgroup cgroup rw,memory",
        ]
        write(folder, {"cgroup": cgroup, "mountinfo": "\n".join(mounts)})
        return json.loads(subprocess.check_output([node_python, "-IS", "-c", READ, runner, folder, str(JOB)]))

    return found


def test_slurms_cgroup_has_every_step_and_no_page_cache(folder, found):
    steps = {"step_batch/user/task_0/cgroup.procs": JOB, "step_0/user/task_0/cgroup.procs": STEP}
    write(folder / f"v2{SLURM}", V2_FILES | steps)
    assert found(f"0::{SLURM}/step_batch/user/task_0") == [[JOB, STEP], 2.5, 320 * MB]


def test_version_1_has_a_folder_for_each_controller(folder, found):
    job = "/slurm/uid_1000/job_7"
    stat = f"rss 0\ntotal_cache {9000 * MB}\ntotal_rss {300 * MB}\ntotal_mapped_file {20 * MB}\n"
    write(folder / f"cpu{job}", {"cpuacct.usage": "2500000000\n", "step_batch/task_0/cgroup.procs": JOB})
    with subprocess.Popen([named_python(folder, "slurmstepd"), "-S", "-"], stdin=subprocess.PIPE) as stepd:
        write(folder / f"memory{job}", {"memory.stat": stat, "step_batch/cgroup.procs": f"{JOB}\n{stepd.pid}"})
        lines = f"5:memory:{job}/step_batch\n3:cpu,cpuacct:{job}/step_batch/task_0\n0::/system.slice/slurmd.service"
        assert found(lines) == [[JOB], 2.5, 320 * MB]


def test_htcondors_cgroup_is_found_where_only_a_part_of_the_tree_is_mounted(folder, found):
    write(folder / "v2" / CONDOR.removeprefix("/system.slice/"), V2_FILES | {"cgroup.procs": JOB})
    assert found(f"0::{CONDOR}", root="/system.slice") == [[JOB], 2.5, 320 * MB]


@pytest.mark.parametrize(
    ("path", "pids"),
    [
        pytest.param("/user.slice/user-1000.slice/session-3.scope", [JOB], id="a login session"),
        pytest.param("/system.slice/condor.service", [JOB], id="the scheduler's daemon"),
        pytest.param(f"{SLURM}/step_batch/user/task_0", [JOB, 1], id="a pilot"),
        pytest.param(CONDOR, [JOB, 0], id="shared with another pid namespace"),
        pytest.param(CONDOR, [], id="its processes can't be read"),
    ],
)
def test_a_cgroup_that_may_not_be_the_jobs_alone_is_not_used(folder, found, path, pids):
    write(folder / f"v2{SLURM}", V2_FILES)
    write(folder / f"v2{path}", V2_FILES | {"cgroup.procs": "\n".join(map(str, pids))})
    assert found(f"0::{path}") is None


def test_a_sample_has_the_cgroups_figures_without_the_samplers_own(folder):
    # The shell stands between them, since a child of the sampler's would not be the job's.
    command = (
        "sh",
        "-c",
        '"$@"; true',
        "-",
        named_python(folder, "srun"),
        "-uSc",
        "import os; print(os.getpid()); input()",
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        srun = int(shell.stdout.readline())
        write(folder, {"cpu.stat": "usage_usec 50000000", "cgroup.procs": f"{srun}\n{os.getpid()}"})
        sampler = Sampler(srun, {"CUDA_VISIBLE_DEVICES": ""}, cgroup=Cgroup(str(folder), str(folder)))
        sampler.start_counting()
        write(folder, {"cpu.stat": "usage_usec 100050000000"})
        before = sum(os.times()[:4])
        without_memory_controller = sampler.take()
        write(folder, {"memory.stat": f"anon {90_000 * MB}"})
        sample = sampler.take()
        shell.stdin.write(b"\n")
    assert 99_999.99 - sum(os.times()[:4]) <= sample["cpu_seconds"] <= 100_000.01 - before
    assert 80_000 * MB < sample["memory_bytes"] < 89_990 * MB
    assert MB < without_memory_controller["memory_bytes"] < 50 * MB
    assert [each["name"] for each in sample["processes"]] == ["srun"]
    assert "partial" not in sample
