"""squeue and sacct that answer from tables, for what the testbed can't be made to do, and the rules behind them."""

import json
import shlex
import sys
from pathlib import Path

from monitor.hosts.host import Host
from monitor.rules.jobs.reconcile import PollReconciler
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers.scheduler import Scheduler
from monitor.schedulers.slurm.backend import BACKEND

T0 = 1798219328
# Rows of Slurm 24.11, as the testbed printed them.
QUEUED = {
    "JobID": "7", "JobArrayID": "7", "State": "PENDING", "Reason": "None", "Dependency": "(null)", "PriorityLong": "1",
    "exit_code": "0:0", "RestartCnt": "0", "SubmitTime": T0, "StartTime": "N/A", "EndTime": "N/A", "TimeUsed": "0:00",
    "TimeLimit": "5:00", "NodeList": "", "tres-alloc": "cpu=2,mem=100M,node=1,billing=2", "UserName": "alice",
    "Account": "(null)", "Partition": "main", "Name": "wrap", "WorkDir": "/home/alice/w",
    "StdOut": "/home/alice/w/slurm-%j.out", "StdErr": "(null)",
}  # fmt: skip
ACCOUNTED = {
    "JobID": "7", "JobIDRaw": "7", "State": "COMPLETED", "ExitCode": "0:0", "Restarts": "0", "Submit": T0,
    "Start": T0 + 1, "End": T0 + 4, "Elapsed": "00:00:03", "Timelimit": "00:05:00", "NodeList": "n1",
    "ReqTRES": "billing=2,cpu=2,mem=100M,node=1", "AllocTRES": "billing=2,cpu=2,mem=100M,node=1",
    "TotalCPU": "00:00.321", "MaxRSS": "", "TRESUsageInTot": "", "User": "alice", "Account": "", "Partition": "main",
    "JobName": "wrap", "WorkDir": "/home/alice/w", "StdOut": "/home/alice/w/slurm-%j.out", "StdErr": "",
}  # fmt: skip


def queued(job="7", state="PENDING", **fields):
    row = QUEUED | {"JobID": job.partition("_")[0].partition("+")[0], "JobArrayID": job, "State": state}
    if state != "PENDING":
        row |= {"StartTime": T0 + 1, "EndTime": T0 + 4, "TimeUsed": "0:03", "NodeList": "n1"}
    return row | fields


def accounted(job="7", state="COMPLETED", **fields):
    return ACCOUNTED | {"JobID": job, "JobIDRaw": job.partition("_")[0], "State": state} | fields


class RecordedSlurm:
    """Its programs are in `folder`, and so is a `date` that tells the poll's time."""

    def __init__(self, folder):
        self._folder, self.now = folder, T0
        tool = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("recorded_slurm_tool.py")), str(folder)])
        scripts = {"squeue": f'{tool} squeue "$@"', "sacct": f'{tool} sacct "$@"', "date": f"cat {folder}/now"}
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        self._host, self.source_jobs, self.events, self._cursor = Host(), SourceJobs("slurm"), [], None
        self.restart()

    def restart(self):
        """Forget all that a daemon does not store."""
        self._cluster, self._polls = Scheduler(BACKEND, self._host, ["alice"]).poller, PollReconciler(self.source_jobs)

    async def poll(self, squeue=(), sacct=(), later=30, applied=True, **faults):
        """A tool's answer is rows, or the text of its error."""
        self.now += later
        (self._folder / "now").write_text(f"{self.now}\n")
        (self._folder / "tables").write_text(json.dumps({"squeue": squeue, "sacct": sacct, **faults}))
        (self._folder / "calls").write_text("")
        question = self._polls.question(self._cursor)
        snapshot = await self._cluster.poll(question)
        if applied:
            self._polls.reconcile(question, snapshot, T0)
            self._cursor = snapshot.history_cursor
        self.events += [event for _, event in self.source_jobs.take_changes().events]
        return snapshot

    @property
    def calls(self):
        """Of the last poll."""
        return (self._folder / "calls").read_text().splitlines()

    def job(self, job="7"):
        return self.source_jobs.jobs[job][-1].job

    def statuses(self, job="7"):
        """Of its latest submission."""
        return [event.to for event in self.events if (event.job, event.submission) == (job, self.job(job).submission)]

    async def close(self):
        await self._host.close()
