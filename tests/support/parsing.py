"""The parser and the rules, driven as the daemon drives them, on bytes in memory."""

import itertools
from datetime import UTC
from typing import NamedTuple

from msgspec import json

from monitor.model.observations import LogOrigin, ParseState
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers.htcondor.log.parser import parse
from tests.support.logs import CORPUS, START

CORPUS_LOGS = sorted([*CORPUS.glob("*/*.log"), *CORPUS.glob("*/EventLog*")])
A_YEAR_LATER = START + 360 * 86400


class Reading(NamedTuple):
    evidence: list
    damage: list
    state: ParseState

    @property
    def codes(self):
        return [(seen.job, seen.code) for seen in self.evidence]


def read(data, cuts=(), zone=UTC, modified=A_YEAR_LATER):
    """As if the log had grown to each of `cuts` in turn, with a restart at each."""
    state, evidence, damage = ParseState(), [], []
    for end in [*sorted(cuts), len(data)]:
        state = json.decode(json.encode(state), type=ParseState)
        parsed = parse(data[state.offset : end], state, zone, modified)
        evidence += parsed.evidence
        damage += parsed.damage
    return Reading(evidence, damage, state)


def only(data, **options):
    """What the one event in `data` says."""
    reading = read(data, **options)
    assert not reading.damage
    (seen,) = reading.evidence
    return seen


def source_jobs_of(data):
    source_jobs = SourceJobs("local")
    source_jobs.apply_log_events(read(data).evidence, LogOrigin(file=1, path="/job.log", backfill_before=0))
    for waiting in source_jobs.pending_evictions():
        source_jobs.confirm_eviction(*waiting)
    return source_jobs


def jobs(data):
    return [to_job(tracked) for tracked in itertools.chain(*source_jobs_of(data).jobs.values())]
