"""Gives the state machine logs and polls, in the words that HTCondor would use."""

import json
from datetime import UTC

from monitor.model.observations import LogOrigin, ParseState
from monitor.model.polls import Snapshot
from monitor.rules.jobs.public_records import to_event, to_job
from monitor.rules.jobs.reconcile import PollReconciler
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import schedd_identity
from monitor.schedulers.htcondor.log.parser import parse
from monitor.schedulers.htcondor.problems import PROBLEMS
from tests.support import recorded_schedd
from tests.support.daemon import assert_unbroken
from tests.support.logs import SCHEDD, START


def ad(job="1.0", status=1, submitted=0, entered=None, **more):
    entered = submitted if entered is None else entered
    return recorded_schedd.ad(job, status, START + submitted, START + entered, **{"Owner": "alice", **more})


def snapshot(time, queue=(), history=(), factories=()):
    def read(listed):
        return ads.read_ads(listed if isinstance(listed, bytes) else json.dumps(listed).encode())

    observed = [
        ads.observe(each, via, time)
        for via, listed in [("queue", queue), ("history", history)]
        for each in read(listed)
    ]
    return Snapshot(
        time=time,
        ads=[seen for seen in observed if seen],
        factories=[ads.factory(each, time) for each in read(factories)],
        owners=frozenset({"alice"}),
        scheduler_address=schedd_identity(SCHEDD),
    )


def reconcile(polls, request, snapshot, backfill_before=0):
    for _ in polls.reconcile(request, snapshot, backfill_before):
        pass


class Story:
    """The jobs of one source, and the events that the logs and polls so far have given."""

    def __init__(self, watched_since=0):
        self.source_jobs, self.events, self.factories = SourceJobs("ap", problems=PROBLEMS), [], {}
        self._backfill_before = START + watched_since
        self.polls, self._files = PollReconciler(self.source_jobs), {}

    def log(self, *events, file="job.log", owners=(), shared=False, zone=UTC):
        number, state = self._files.setdefault(file, (len(self._files), ParseState()))
        author = owners[0] if owners and not shared else None
        origin = LogOrigin(file=number, path=file, backfill_before=self._backfill_before, owners=owners, author=author)
        self.source_jobs.apply_log_events(parse(b"".join(events), state, zone, 1_800_000_000).evidence, origin)
        return self._collect()

    def poll(self, at, *queue, history=(), factories=()):
        return self.apply(snapshot(START + at, queue, history, factories))

    def apply(self, answer):
        reconcile(self.polls, self.polls.next_request(None), answer, self._backfill_before)
        return self._collect()

    def quiet(self):
        """Two seconds pass, and the logs have nothing new."""
        for pair in self.source_jobs.pending_evictions():
            self.source_jobs.confirm_eviction(*pair)
        return self._collect()

    def statuses(self, job="1.0"):
        return [event.to for event in self.events if event.job == job]

    def job(self, job="1.0"):
        return to_job(self.source_jobs.jobs[job][-1])

    def submissions(self, job="1.0"):
        return [tracked.status for tracked in self.source_jobs.jobs[job]]

    def _collect(self):
        changes = self.source_jobs.take_changes()
        self.factories |= changes.factories
        for event in map(to_event, changes.transitions):
            event.seq = len(self.events) + 1
            self.events.append(event)
        if self.events:
            assert_unbroken(self.events)
        return self
