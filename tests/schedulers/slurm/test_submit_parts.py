"""The parts of Slurm's submit side that need no cluster: rows in a script, lanes of arrays and sstat's figures."""

import subprocess
from types import SimpleNamespace

import pytest

from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.model.errors import UsageError
from monitor.model.tables import Table
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.slurm import split_arrays, sstat
from monitor.schedulers.slurm.submission import Submission


def submission(folder, work, table=None, **flags):
    description = with_defaults(JobDescription(each=table and "t", **flags), JobDescription())
    description.table = table
    context = SubmitContext(key="k", workdir=str(folder), folder=str(folder), user="alice", time=0)
    return Submission(work, description, context, None)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_task_reads_its_own_row_whatever_its_path_is(tmp_path, shell):
    values = ["", "a'b\"c", "$(id)\n\n", "ā ň", "*"]
    table = Table.of([f"c{n}" for n in range(12)], [[*"abcdefghijk", value] for value in values])
    command = ["/usr/bin/printf", "[%s]", "".join(f"{{c{n}}}" for n in range(11)), "{c11}"]
    plan = submission(tmp_path, command, table, env={"PATH": "/none"}).plan(10, [])
    (tmp_path / "rows").write_bytes(plan.files["rows"])

    def run(task):
        variables = {"SLURM_ARRAY_TASK_ID": str(task), "PATH": "/none"}
        return subprocess.run([f"/bin/{shell}", "-c", plan.description], env=variables, capture_output=True, text=True)

    assert [run(task).stdout for task in range(5)] == [f"[abcdefghijk][{value}]" for value in values]
    (tmp_path / "rows").unlink()
    assert run(0).returncode == 1 and "can't read row 0" in run(0).stderr and not run(0).stdout


@pytest.mark.parametrize(
    ("max_running", "options"),
    [
        (None, ["0-3", "0-3", "0-1"]),
        (10, ["0-3", "0-3", "0-1"]),
        (3, ["0-3%3", "0-3%3 --dependency=afterany$lane0", "0-1%3 --dependency=afterany$lane0"]),
        (7, ["0-3%3", "0-3%4", "0-1%3 --dependency=afterany$lane0"]),
    ],
)
def test_the_arrays_that_can_run_together_share_max_running(max_running, options):
    lines = split_arrays.submit_lines(10, 4, max_running, [])
    assert [line.partition("--array=")[2].partition(";")[0] for line in lines] == options


def test_flags_join_a_script_s_own_array_and_dependency(tmp_path):
    script = BatchScript("./a.sh", "#!/bin/sh\n#SBATCH -a 1-9:2%4 -d singleton\n")
    plan = submission(tmp_path, script, max_running=2).plan(0, ["afterok:7"])
    assert "--array=1-9:2%2 --dependency=singleton,afterok:7" in plan.description


@pytest.mark.parametrize(("line", "flags"), [("#SBATCH -a 1-9", {}), ("#SBATCH --export=NONE", {}), ("", {"count": 3})])
@pytest.mark.parametrize(("command", "submitted"), [("true", "./a.sh"), ("echo $JOBTRAIL_INDEX", "/job.sh")])
def test_a_script_goes_to_sbatch_as_it_is_unless_it_names_its_index(tmp_path, line, flags, command, submitted):
    plan = submission(tmp_path, BatchScript("./a.sh", f"#!/bin/sh\n{line}\n{command}\n"), **flags).plan(5, [])
    assert plan.script.endswith(submitted)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("#!/bin/sh\r\necho $JOBTRAIL_INDEX\r\n", {"count": 2}, "with the JOBTRAIL_INDEX that it names"),
        ("#!/bin/sh\n#SBATCH -d after:1?after:2\n", {}, "can't join"),
        ("#!/bin/sh\r\ntrue\r\n", {"sample_seconds": 1}, "with --sample, as it was saved for Windows"),
        ("#!/bin/sh\n", {"table": Table.of("x", ["a"]), "extra": ["-a 1-2"]}, "can't have --array"),
    ],
)
def test_what_can_t_be_done_for_a_script_is_refused_by_name(tmp_path, text, flags, cause):
    with pytest.raises(UsageError, match=cause):
        submission(tmp_path, BatchScript("./a.sh", text), **flags).plan(5, ["afterok:7"])


def test_sstat_s_figures_leave_out_other_tasks_and_steps_that_were_never_measured():
    record = SimpleNamespace(number="7", job="6_0", started=100)
    unmeasured = "7.extern|cpu=213503982334-14:25:51,fs/disk=18446744073709551614,mem=9223372036854775807|\n"
    steps = (
        "7.batch|cpu=00:00:01,fs/disk=10,mem=1024,vmem=4096|fs/disk=1\n"
        "7.0|cpu=00:00:19,fs/disk=20,mem=2K,vmem=4096|fs/disk=2\n"
        "6.0|cpu=00:09:00,fs/disk=99,mem=9999,vmem=9999|fs/disk=9\n"
    )
    sample = sstat.read_sample(f"{unmeasured}{steps}110\n", record)
    assert (sample.cpu_seconds, sample.cpu_cores, sample.memory_bytes, sample.virtual_bytes) == (20, 2, 3072, 8192)
    assert (sample.read_bytes, sample.written_bytes) == (30, 3)
    assert sstat.read_sample(f"{unmeasured}110\n", record) is None
