"""What becomes of a key after each way that a submit can fail."""

import getpass
import json
import shutil

import pytest

from monitor.engine.control import submit_attempt
from monitor.model.errors import SourceDown
from monitor.schedulers.htcondor.control.controller import CondorController
from monitor.schedulers.slurm import past_jobs
from monitor.schedulers.slurm.controller import SlurmController
from monitor.schedulers.tools import SchedulerTools
from tests.support.recorded_slurm import accounted, queued

FAILED = "sbatch: error: Batch job submission failed: "
NO_COMMIT = "\nERROR: Failed to commit job submission into the queue.\n"
TIMES_OUT = f"echo '{FAILED}Socket timed out on send/recv operation' >&2; exit 1"


@pytest.mark.parametrize(
    ("controller", "errors", "verdict"),
    [
        (SlurmController, f"{FAILED}Zero Bytes were transmitted or received", "unclear"),
        (SlurmController, f"{FAILED}Unable to contact slurm controller (receive failure)", "unclear"),
        (SlurmController, f"{FAILED}Connection reset by peer", "unclear"),
        (SlurmController, f"{FAILED}Unable to contact slurm controller (connect failure)", "unsent"),
        (SlurmController, f"{FAILED}Invalid account or account/partition combination specified", "refused"),
        (CondorController, NO_COMMIT, "unclear"),
        (CondorController, "", "unclear"),
        (CondorController, f"{NO_COMMIT}ERROR: Every job needs a project.", "refused"),
        (CondorController, "ERROR: Executable file timeout.sh does not exist", "refused"),
        (CondorController, "ERROR: Failed to connect to local queue manager\nConnection timed out", "unsent"),
    ],
)
def test_what_an_error_shows_about_the_jobs(controller, errors, verdict):
    assert controller(SchedulerTools(None, None)).judge_failure(errors) == verdict


class Site:
    """A daemon on stand-ins for Slurm, whose sbatch does as it is told and counts its calls."""

    def __init__(self, daemon, folder):
        self.daemon, self.folder = daemon, folder

    def answer(self, squeue=(), sacct=()):
        (self.folder / "tables").write_text(json.dumps({"squeue": squeue, "sacct": sacct}))

    async def submit(self, sbatch):
        (self.folder / "sbatch").write_text(f"#!/bin/sh\necho >>{self.folder}/sent\n{sbatch}\n")
        (self.folder / "sbatch").chmod(0o755)
        return (await self.daemon.client.submit("true", key="k", workdir=str(self.folder))).ids

    @property
    def times_sent(self):
        return (self.folder / "sent").read_text().count("\n")


@pytest.fixture
async def site(slurm, embedded, folder, monkeypatch):
    monkeypatch.setattr(submit_attempt, "JOB_SEARCH_SECONDS", 0)
    site = Site(embedded, folder)
    (folder / "now").write_text(f"{slurm.now}\n")
    site.answer()
    await embedded.start_with('[sources.hpc]\nscheduler = "slurm"\npoll_interval = "1h"\n')
    return site


@pytest.mark.slow
async def test_a_retry_submits_only_when_no_job_can_appear_any_more(site, monkeypatch):
    with pytest.raises(SourceDown, match=r"Socket timed out.* is not known.*--key k .* in 10 min, it submits anew"):
        await site.submit(TIMES_OUT)
    shutil.rmtree(site.folder / ".jobtrail")
    with pytest.raises(SourceDown, match="is not known"):
        await site.submit("echo 7")
    monkeypatch.setattr(submit_attempt, "LATE_SECONDS", 0)
    site.answer(sacct="sacct: error: Access/permission denied")
    with pytest.raises(SourceDown, match="ended jobs can't be searched"):
        await site.submit("echo 7")
    assert site.times_sent == 1
    site.answer([queued(Command="", Comment="")])
    assert (await site.submit("echo 7"), site.times_sent) == (["7"], 2)


async def test_a_key_is_free_at_once_if_the_scheduler_refused_or_was_never_reached(site):
    site.answer([queued(Command="", Comment="")], "sacct: error: Problem talking to the database: Connection refused")
    with pytest.raises(ValueError, match=r"Invalid account\. Nothing was submitted"):
        await site.submit(f"echo '{FAILED}Invalid account' >&2; exit 1")
    with pytest.raises(SourceDown, match="Nothing was submitted"):
        await site.submit(f"echo '{FAILED}Unable to contact slurm controller (connect failure)' >&2; exit 1")
    assert await site.submit("echo 7") == ["7"]


async def test_a_key_that_was_claimed_before_this_store_is_not_used_again(site):
    (site.folder / ".jobtrail/k").mkdir(parents=True)
    (site.folder / ".jobtrail/k/.claim").symlink_to("closed")
    site.answer([queued(Command=f"{site.folder}/.jobtrail/k/job.sh", Comment="")])
    assert await site.submit("echo 8") == ["7"]
    assert not (site.folder / "sent").exists()


async def test_a_rerun_that_got_no_clear_answer_advises_no_flag_of_submit(site):
    ours = dict.fromkeys(past_jobs._QUEUE_FORMAT.split(","), "") | queued()
    ours |= {"Command": "", "BatchFlag": "1", "UserName": getpass.getuser(), "WorkDir": str(site.folder)}
    site.answer([ours])
    await site.submit("echo 7")
    failed = ours | {"State": "FAILED", "exit_code": "1:0", "NodeList": "n1"}
    site.answer([failed], [accounted(state="FAILED", Comment="", NodeList="n1")])
    await site.daemon.client.refresh()
    await site.daemon.reaches("7", "failed")
    (site.folder / "sbatch").write_text(f"#!/bin/sh\n{TIMES_OUT}\n")

    [entry] = (await site.daemon.client.rerun("7")).jobs

    assert "is not known" in entry.detail and "Give the same command again to find out." in entry.detail
