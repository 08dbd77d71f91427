"""Stands in for PBS's programs with what a real OpenPBS printed, which tests/testbed/record-pbs records."""

import calendar
import re
import time
from pathlib import Path

from monitor.hosts.host import Host
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.reconcile import PollReconciler
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers.pbs.backend import BACKEND
from monitor.schedulers.scheduler import Scheduler
from tests.support.story import reconcile

TRANSCRIPTS = Path(__file__).parent.parent / "schedulers" / "pbs" / "transcripts"
_TIME = re.compile(rb"(?<==)\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}|(?<=history_timestamp=)\d+")
_PROGRAMS = {
    "qselect": """case $* in *-H*) state='=F' ;; *-x*) state='=' ;; *) state='=[^F]' ;; esac
        LC_ALL=C sed -n "/job_state$state/s/^Job Id: \\([0-9]*\\(\\[\\]\\)*\\.head\\).*/\\1/p" jobs""",
    "qstat": """case $1 in -B) exec cat server ;; -Q) exec cat queues ;; --version) exec echo pbs_version = 23 ;; esac
        for id; do
            case $id in
                [0-9]*'[]'*) grep -a "^Job Id: ${id%%[!0-9]*}\\[" jobs ;;
                [0-9]*) grep -aF "Job Id: ${id%%.*}.head" jobs ;;
            esac || { echo "qstat: Unknown Job Id $id" >&2; code=153; }
        done; exit ${code:-0}""",
    "pbsnodes": "cat nodes",
    **dict.fromkeys(["qdel", "qhold", "qrls", "qrerun", "qalter", "qsig"], "true"),
}


def _seconds(text):
    return int(text) if text.isdigit() else calendar.timegm(time.strptime(text.decode()))


class RecordedPbs:
    """A source whose programs answer from transcripts, in which the last poll was a minute ago."""

    def __init__(self, folder):
        self.folder, self._host, self._cursor = folder, Host(), None
        self.scheduler = Scheduler(BACKEND, self._host, ["alice"])
        self.controller = self.scheduler.controller(self._host.for_scheduler)
        self._jobs = SourceJobs("pbs", problems=BACKEND.problems)
        self._reconciler = PollReconciler(self._jobs)
        ends = re.findall(rb"history_timestamp=(\d+)", (TRANSCRIPTS / "after.txt").read_bytes())
        self.shift = int(time.time()) - 60 - max(map(int, ends))
        for name, script in _PROGRAMS.items():
            self.program(name, script)
        for name in ("server", "queues", "nodes"):
            self.answer(name, name)
        self.answer("jobs", "before")

    def program(self, name, script):
        """Makes a program that notes its call, and runs this script in the folder of the answers."""
        (self.folder / name).write_text(f'#!/bin/sh\ncd {self.folder}; echo {name} "$@" >>calls\n{script}\n')
        (self.folder / name).chmod(0o755)

    def answer(self, name, transcript, change=lambda text: text):
        """Makes a transcript the answer about `jobs`, the `server`, its `queues` or its `nodes`."""

        def shifted(match):
            moment = _seconds(match[0]) + self.shift
            return (str(moment) if match[0].isdigit() else time.asctime(time.gmtime(moment))).encode()

        (self.folder / name).write_bytes(change(_TIME.sub(shifted, (TRANSCRIPTS / f"{transcript}.txt").read_bytes())))

    def calls(self):
        """Returns the calls since the last time, each as one line."""
        lines = (self.folder / "calls").read_text().splitlines()
        (self.folder / "calls").write_text("")
        return lines

    async def poll(self):
        """Polls, and returns the latest job with each id."""
        request = self._reconciler.next_request(self._cursor)
        self.snapshot = await self.scheduler.poller.poll(request)
        reconcile(self._reconciler, request, self.snapshot)
        self._cursor = self.snapshot.history_cursor
        return {id: to_job(jobs[-1]) for id, jobs in self._jobs.jobs.items()}

    async def close(self):
        await self._host.close()
