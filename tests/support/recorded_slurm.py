"""Stands in for squeue and sacct with tables, for what the testbed can't be made to do."""

import json
import shlex
import sys
from pathlib import Path

from monitor.hosts.host import Host
from monitor.rules.jobs.public_records import to_event, to_job
from monitor.rules.jobs.reconcile import PollReconciler
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers.scheduler import Scheduler
from monitor.schedulers.slurm.backend import BACKEND
from tests.support.story import reconcile

T0 = 1798219328
# Rows of Slurm 24.11, as the testbed printed them.
QUEUED = {
    "JobID": "7",
    "JobArrayID": "7",
    "State": "PENDING",
    "Reason": "None",
    "Dependency": "(null)",
    "PriorityLong": "1",
    "exit_code": "0:0",
    "RestartCnt": "0",
    "SubmitTime": T0,
    "StartTime": "N/A",
    "EndTime": "N/A",
    "TimeUsed": "0:00",
    "TimeLimit": "5:00",
    "NodeList": "",
    "tres-alloc": "cpu=2,mem=100M,node=1,billing=2",
    "NumTasks": "2",
    "NTPerNode": "0",
    "cpus-per-task": "1",
    "Command": "(null)",
    "UserName": "alice",
    "Account": "(null)",
    "Partition": "main",
    "Name": "wrap",
    "WorkDir": "/home/alice/w",
    "StdOut": "/home/alice/w/slurm-%j.out",
    "StdErr": "(null)",
}
ACCOUNTED = {
    "JobID": "7",
    "JobIDRaw": "7",
    "State": "COMPLETED",
    "ExitCode": "0:0",
    "Restarts": "0",
    "Submit": T0,
    "Start": T0 + 1,
    "End": T0 + 4,
    "Elapsed": "00:00:03",
    "Timelimit": "00:05:00",
    "NodeList": "n1",
    "ReqTRES": "billing=2,cpu=2,mem=100M,node=1",
    "AllocTRES": "billing=2,cpu=2,mem=100M,node=1",
    "NTasks": "",
    "SubmitLine": "",
    "TotalCPU": "00:00.321",
    "MaxRSS": "",
    "TRESUsageInTot": "",
    "User": "alice",
    "Account": "",
    "Partition": "main",
    "JobName": "wrap",
    "WorkDir": "/home/alice/w",
    "StdOut": "/home/alice/w/slurm-%j.out",
    "StdErr": "",
}


def queued(job="7", state="PENDING", **fields):
    """Returns a row of squeue."""
    row = QUEUED | {"JobID": job.partition("_")[0].partition("+")[0], "JobArrayID": job, "State": state}
    if state != "PENDING":
        row |= {"StartTime": T0 + 1, "EndTime": T0 + 4, "TimeUsed": "0:03", "NodeList": "n1"}
    return row | fields


def accounted(job="7", state="COMPLETED", **fields):
    """Returns a row of sacct."""
    return ACCOUNTED | {"JobID": job, "JobIDRaw": job.partition("_")[0], "State": state} | fields


class RecordedSlurm:
    """Polls the stand-ins with the real poller, and applies the real rules. They and a `date` are in `folder`."""

    def __init__(self, folder):
        self._folder, self.now = folder, T0
        tool = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("recorded_slurm_tool.py")), str(folder)])
        scripts = {"squeue": f'{tool} squeue "$@"', "sacct": f'{tool} sacct "$@"', "date": f"cat {folder}/now"}
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        self._host, self.events, self._cursor = Host(), [], None
        self.source_jobs = SourceJobs("slurm", problems=BACKEND.problems)
        self.restart()

    def restart(self):
        """Forgets all that a daemon does not store."""
        self._cluster, self._polls = Scheduler(BACKEND, self._host, ["alice"]).poller, PollReconciler(self.source_jobs)

    async def poll(self, squeue=(), sacct=(), later=30, applied=True, **faults):
        """Polls `later` seconds after the last poll. A tool's answer is its rows, or the text of its error."""
        self.now += later
        (self._folder / "now").write_text(f"{self.now}\n")
        (self._folder / "tables").write_text(json.dumps({"squeue": squeue, "sacct": sacct, **faults}))
        (self._folder / "calls").write_text("")
        request = self._polls.next_request(self._cursor)
        snapshot = await self._cluster.poll(request)
        if applied:
            reconcile(self._polls, request, snapshot, T0)
            self._cursor = snapshot.history_cursor
        self.events += map(to_event, self.source_jobs.take_changes().transitions)
        return snapshot

    @property
    def calls(self):
        """The command lines of the last poll."""
        return (self._folder / "calls").read_text().splitlines()

    def job(self, job="7"):
        return to_job(self.source_jobs.jobs[job][-1])

    def statuses(self, job="7"):
        """Returns each status that the latest job with this id has had."""
        return [event.to for event in self.events if (event.job, event.submission) == (job, self.job(job).submission)]

    async def close(self):
        await self._host.close()
