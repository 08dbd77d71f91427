"""A digest tells as much of a job whose id has no index as of any other."""

import json

import pytest

from tests.support.recorded_slurm import T0, RecordedSlurm, accounted
from tests.support.sink_events import sink, wait_until_delivered

SOURCE = '[sources.hpc]\npoll_interval = "1h"\nscheduler = "slurm"\nowners = ["alice"]\n'


@pytest.mark.slow
async def test_a_job_in_no_array_has_its_host_run_time_and_command(daemon, schedd, mailbox):
    RecordedSlurm(schedd.folder)
    failed = [accounted(job, "FAILED", ExitCode="3:0") for job in ("12_0", "13")]
    (schedd.folder / "now").write_text(f"{T0 + 30}\n")
    (schedd.folder / "tables").write_text(json.dumps({"squeue": [], "sacct": failed}))

    await daemon.start_with(SOURCE + sink("notify", url=mailbox.url, digest=0.01, backfill=True, on="failed"))
    await wait_until_delivered(daemon)

    of_array, alone = sorted(line for text in mailbox.texts for line in text.splitlines() if "jobtrail show" in line)
    assert " ran for " in alone and alone == of_array.replace("12_0", "13")
