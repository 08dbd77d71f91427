"""Where a job's output is when it names no file, in the forms that Slurm 22.05 gives."""

from msgspec.structs import replace

from monitor.schedulers.slurm import filenames
from tests.support.recorded_slurm import accounted, queued


def named(path):
    return {"StdOut": f"/home/alice/w/{path}", "StdErr": f"/home/alice/w/{path}"}


async def test_a_task_has_its_array_in_its_file_name_though_squeue_gives_its_own_number(slurm):
    await slurm.poll(
        squeue=[
            queued("40_3", "RUNNING", JobID="43", **named("slurm-43.out")),
            queued("40_4", "RUNNING", JobID="40", **named("slurm-40.out")),
            queued("50_1", "RUNNING", JobID="51", **named("slurm-%j.out")),
            queued("60", "RUNNING", **named("slurm-60.out")),
        ]
    )
    expected = {"40_3": "slurm-40_3.out", "40_4": "slurm-40_4.out", "50_1": "slurm-51.out", "60": "slurm-60.out"}
    for job, name in expected.items():
        assert slurm.job(job).stdout == slurm.job(job).stderr == f"/home/alice/w/{name}"


async def test_a_task_that_only_accounting_knows_is_looked_for_under_the_default_name_or_its_patterns(slurm):
    await slurm.poll(sacct=[accounted("40_3", JobIDRaw="43", StdOut="")])
    assert slurm.job("40_3").stdout is None
    assert filenames.default_path(slurm.job("40_3")) == "/home/alice/w/slurm-40_3.out"
    patterns = ["%x-%3a.out", "", "/logs/%A.err", "%j.out"]
    job = replace(slurm.job("40_3"), batch="fit")
    assert filenames.of_patterns(job, patterns) == ["/home/alice/w/fit-003.out", "/logs/40.err"]
