"""A job's command, its layout over nodes, and what its steps and its dependency say about it."""

import shlex

import pytest

from monitor.model.evidence import Hold
from monitor.model.records import Layout
from monitor.schedulers.slurm import records
from monitor.schedulers.slurm.observations import observe_job
from monitor.schedulers.slurm.submit_line import read_command
from tests.support.recorded_slurm import T0, accounted, queued

GB = 1024**3
FOUR_NODES = "cpu=512,mem=800G,node=4"


def observed(squeue=None, sacct=()):
    """Returns the observation of job 7 from its row in the queue, if it has one, and its rows in accounting."""
    in_queue, *rows = [{name: str(value) for name, value in row.items()} for row in [squeue or {}, *sacct]]
    runs = list(records.of_accounting(rows))
    record = records.of_queue([], [in_queue])["7"] if squeue else runs[-1]
    return observe_job(record, runs, "queue" if squeue else "history", T0 + 100)


@pytest.mark.parametrize(
    ("line", "name", "command"),
    [
        ("sbatch fit.sh --mass 900", "fit.sh", "fit.sh --mass 900"),
        ("/usr/bin/sbatch -N2 -c 2 --mem 1G --hold -W -o a.out --time=5 fit -x", "fit", "fit -x"),
        ("sbatch -J my run.v2 ./fit a", "my run.v2", "./fit a"),
        ("sbatch --job-name=my run.v2 --exclusive fit.sh", "my run.v2", "fit.sh"),
        ("sbatch --comment=two words fit.sh", "fit.sh", None),
        ("sbatch -c2 --wrap ./fit.sh $X > a.dat", "wrap", "sbatch -c2 --wrap './fit.sh $X > a.dat'"),
        ("sbatch --wrap=exit 3", "wrap", "sbatch '--wrap=exit 3'"),
        ("sbatch --mem=1G", "sbatch", None),
        ("srun -n2 ./fit", "fit", None),
    ],
)
def test_the_command_is_the_script_with_its_arguments_or_else_the_whole_line(line, name, command):
    assert read_command(line, name) == tuple(shlex.split(command or line))


def test_accounting_adds_the_arguments_only_to_the_script_that_the_queue_names():
    row = queued(state="COMPLETED", Command="/w/fit.sh")

    assert observed(row).command == ("/w/fit.sh",)
    assert observed(row, [accounted(SubmitLine="sbatch fit.sh a")]).command == ("fit.sh", "a")
    assert observed(row, [accounted(SubmitLine="sbatch --comment=see a.txt fit.sh")]).command == ("/w/fit.sh",)
    assert observed(queued(), [accounted()]).command is None


def test_the_queue_gives_the_layout_and_accounting_as_much_as_a_step_shows():
    row = queued(**{"tres-alloc": FOUR_NODES, "NumTasks": 128, "cpus-per-task": 4})
    job, batch = accounted(AllocTRES=FOUR_NODES), accounted("7.batch", NTasks=1, AllocTRES="cpu=512")
    small, whole = accounted("7.0", NTasks=4, AllocTRES="cpu=4"), accounted("7.1", NTasks=128, AllocTRES=FOUR_NODES)
    layout = Layout(nodes=4, tasks=128, cpus_per_task=4, memory_per_node_bytes=200 * GB)

    assert observed(row).layout == observed(sacct=[job, batch, small, whole]).layout == layout
    assert observed(sacct=[job, batch, small]).layout == Layout(nodes=4, memory_per_node_bytes=200 * GB)
    assert observed(queued(state="CANCELLED", NumTasks=4294967294)).layout.tasks is None


@pytest.mark.parametrize(
    ("state", "status", "reason", "code"),
    [
        ("FAILED", "failed", "out of memory", 1),
        ("COMPLETED", "completed", None, 0),
        ("TIMEOUT", "failed", "timeout", None),
    ],
)
def test_a_step_that_ran_out_of_memory_is_noted_however_the_job_ended(state, status, reason, code):
    job = accounted(state=state, ExitCode=f"{code or 0}:0")
    seen = observed(sacct=[job, accounted("7.0", "OUT_OF_MEMORY"), accounted("7.1")])

    assert (seen.status, seen.reason, seen.exit_code, seen.step_out_of_memory) == (status, reason, code, True)
    assert not observed(sacct=[job, accounted("7.0")]).step_out_of_memory


@pytest.mark.parametrize(("peak", "is_over"), [("424353792", True), ("4243537", False)])
def test_a_step_that_its_node_cancelled_ran_out_of_memory_if_it_used_more_than_the_job_had(peak, is_over):
    rows = [accounted(state="FAILED", ExitCode="9:0"), accounted("7.0", "CANCELLED by 0", ExitCode="0:9", MaxRSS=peak)]

    assert observed(sacct=rows).step_out_of_memory == is_over


async def test_a_step_that_accounting_tells_of_after_the_end_changes_the_problem_and_makes_no_event(slurm):
    ended = [queued(state="FAILED", exit_code="1:0")]
    await slurm.poll(ended)
    assert slurm.job().problem.kind == "exit_code"

    await slurm.poll(ended, [accounted(state="FAILED", ExitCode="1:0"), accounted("7.batch", "OUT_OF_MEMORY")])

    assert (slurm.job().problem.kind, slurm.statuses()) == ("out_of_memory", ["failed"])


def test_a_job_that_was_cancelled_for_its_dependency_says_so():
    seen = observed(queued(state="CANCELLED", Reason="DependencyNeverSatisfied", NodeList=""))

    assert seen.hold_before_removal == Hold("DependencyNeverSatisfied")
    assert observed(queued(state="CANCELLED", Reason="Dependency")).hold_before_removal is None


def test_an_older_sacct_loses_the_submit_line_only_if_it_lacks_that_too():
    second = records.older_fields(records.ACCOUNTING_FIELDS)
    third = records.older_fields(second)

    assert "SubmitLine" in second and "Restarts" not in second
    assert "SubmitLine" not in third and records.older_fields(third) == third
