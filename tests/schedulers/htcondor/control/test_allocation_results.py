"""The way of an allocation's results from its sandbox, through a folder that stands for the spool, to the pack's."""

import os
import shutil
from types import SimpleNamespace

import pytest

from monitor.model.allocations import SubmittedAllocation
from monitor.model.errors import SourceError
from monitor.model.status import JobStatus
from monitor.runner.pack_sandbox import CHECKPOINT_FOLDER, RESULTS_NAME, Sandbox, first_part
from monitor.schedulers.htcondor.control import allocation_results
from tests.support.daemon import run_command

KINDS = "output", "index", "journal"


class Transfers:
    """Moves the files of the job 7.0, which runs allocation 3, as HTCondor does."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch, self._starts = folder, monkeypatch, 0
        self.work, self.spool = folder / "it's work", folder / "spool/7/0/cluster7.proc0.subproc0"
        self.pack = self.work / ".jobtrail/key"
        self.pack.mkdir(parents=True)
        self.spool.mkdir(parents=True)
        self.start_on_new_node()

    def start_on_new_node(self):
        self._starts += 1
        self.node = shutil.copytree(self.spool, self._folder / f"node{self._starts}")
        for name in "a3.tasks", "removals", "input":
            (self.node / name).touch()
        self._monkeypatch.chdir(self.node)
        self._restart()

    def _restart(self):
        self.sandbox = Sandbox(3, first_part(str(self.pack), 3), None)

    def run_task(self, name, size=1):
        (self.node / name).write_text(name * size)
        for kind in KINDS:
            with open(f"{self.sandbox.folder}/a3.{kind}", "a") as file:
                file.write(name * size + "\n")

    def checkpoint(self, arrives=True):
        """Returns how many bytes were sent."""
        self.sandbox.write_checkpoint()
        [part] = (self.node / CHECKPOINT_FOLDER).iterdir()
        size = part.stat().st_size
        if arrives:
            shutil.copy(part, self.spool)
        self._restart()
        return size

    def end(self):
        self.sandbox.write_results()
        shutil.rmtree(self.spool)
        return shutil.copy(RESULTS_NAME, self.pack / "a3.tar")

    async def collect(self, status=JobStatus.RUNNING):
        """Returns the words that the output, the index and the journal all have afterwards."""
        job = SimpleNamespace(job="7.0", status=status, workdir=str(self.work))
        allocation = SubmittedAllocation(job, 3, str(self.pack), str(self.work))
        await allocation_results.collect(SimpleNamespace(tools=self), [allocation])
        [text] = {(self.pack / f"a3.{kind}").read_text() for kind in KINDS}
        return text.split()

    async def check_output(self, script, *_):
        done = await run_command("sh", "-c", f"condor_config_val() {{ echo {self._folder}/spool; }}\n{script}")
        if done.code:
            raise SourceError(done.stderr)


@pytest.fixture
def job(folder, monkeypatch):
    return Transfers(folder, monkeypatch)


def test_a_checkpoint_has_only_what_is_new_even_after_an_eviction(job):
    job.run_task("a", size=100_000)
    assert job.checkpoint() > 400_000

    job.run_task("b")
    assert job.checkpoint() < 30_000
    job.start_on_new_node()
    job.run_task("c")
    assert job.checkpoint() < 30_000


async def test_work_after_a_lost_checkpoint_is_not_shown_as_it_may_repeat(job):
    for name in "abc":
        job.run_task(name)
        job.checkpoint(arrives=name != "b")
    assert await job.collect() == ["a"]

    job.start_on_new_node()
    job.run_task("d")
    job.checkpoint()

    assert await job.collect() == ["a", "d"]
    assert sorted(os.listdir(job.work)) == [".jobtrail", "a", "d"]


async def test_the_last_results_count_only_once_the_job_has_exited(job):
    job.run_task("a")
    job.checkpoint()
    assert await job.collect() == ["a"]
    job.run_task("b")
    job.checkpoint()
    job.run_task("c")
    job.end()

    assert await job.collect() == ["a"]
    assert await job.collect(JobStatus.REMOVED) == ["a"]
    assert await job.collect(JobStatus.COMPLETED) == ["a", "b", "c"]
    assert sorted(os.listdir(job.pack)) == ["a3.index", "a3.journal", "a3.next", "a3.output"]


async def test_results_that_were_cut_short_are_passed_over(job):
    job.run_task("a")
    job.checkpoint()
    await job.collect()
    job.run_task("b", size=10_000)
    os.truncate(job.end(), 20_000)

    assert await job.collect(JobStatus.FAILED) == ["a"]


async def test_a_task_is_not_shown_until_its_files_are_in_place(job):
    job.run_task("a")
    job.checkpoint()
    await job.collect()
    job.run_task("b")
    job.checkpoint()
    (job.work / "b").mkdir()
    os.utime(job.work / "b", (0, 0))

    with pytest.raises(SourceError):
        await job.collect()
    assert (job.pack / "a3.journal").read_text() == "a\n"

    (job.work / "b").rmdir()
    assert await job.collect() == ["a", "b"]


async def test_a_checkpoint_does_not_undo_the_transfer_at_the_end(job):
    job.run_task("a")
    job.checkpoint()
    (job.work / "a").write_text("final")
    os.utime(job.work / "a", (2**32, 2**32))

    await job.collect()

    assert (job.work / "a").read_text() == "final"
