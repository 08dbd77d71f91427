"""Turns a digest's counts into the title and the body of a message for people, as plain text."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from monitor.model.ids import id_order
from monitor.model.records import ALERT, Job
from monitor.model.status import JobStatus
from monitor.model.text import printable
from monitor.render.formatting import format_rough_duration
from monitor.rules.advice.commands import job_name
from monitor.sinks.delivery.digest import (
    MAX_NAMED,
    OF_ALLOCATIONS,
    PROBLEM_STATUSES,
    SPOOLING,
    BatchDigest,
    BatchKey,
    CauseCount,
    Digest,
    FinishedGroups,
    Outage,
)
from monitor.store.digest_conditions import AWAITING, RETRIED

# These four are in characters.
_MAX_TITLE = 150
_MAX_NAME = 80
_MAX_SENTENCE = 400
_MAX_ALERT = 1000
_CAUSES_SHOWN = 5
_STDERR_LINES_SHOWN = 3
_STATE_WORDS = {
    RETRIED: "retried by a policy",
    AWAITING: "awaiting a policy's retry",
    "restart_loop": "restarting in a loop",
    "dependency_never_satisfied": "waiting for what can't happen",
    "no_cpu_use": "using no CPU",
    "no_gpu_use": "using no GPU",
}


def title(digest: Digest, names: re.Pattern[str] | None = None) -> str:
    """Returns one line with the outages and the totals, such as "jobtrail: scan: 4,812 held, 3 failed".

    If `names` is given, a batch is named only if it matches that.
    """
    parts = [f"{source} is {'up' if outage.is_over else 'down'}" for source, outage in digest.outages.items()]
    parts += [f"policy {name} is paused" for name in digest.paused_policies]
    if totals := _totals(digest.batches.values()):
        batches = {key.name if key else None for key in digest.batches}
        name = batches.pop() if len(batches) == 1 else None
        parts.append(f"{_cut(name, _MAX_NAME)}: {totals}" if name and (not names or names.fullmatch(name)) else totals)
    return _cut(printable(f"jobtrail: {', '.join(parts)}"), _MAX_TITLE)


def body(digest: Digest, limit: int) -> str:
    """Returns a line for each outage and then a paragraph for each batch, those with the most problems first.

    The batches that do not fit in `limit` characters are still counted, in the last line.
    """
    lines = [printable(_outage_line(source, outage)) for source, outage in digest.outages.items()]
    lines += [printable(_paused_line(name, reason)) for name, reason in digest.paused_policies.items()]
    keys = sorted(digest.batches, key=lambda key: (key is not None, *_severity(digest.batches[key])), reverse=True)
    batches = [digest.batches[key] for key in keys]
    room = limit - len(_remainder_line(batches)) - _length(lines)
    sources = {key.source for key in keys if key}
    owners = {key.owner for key in keys if key and key.owner}
    for index, (key, batch) in enumerate(zip(keys, batches, strict=True)):
        is_first = index == 0
        paragraph = []
        if key:
            whose = f" of {_cut(key.owner, _MAX_NAME)}" if len(owners) > 1 and key.owner else ""
            whose += f" on {key.source}" if len(sources) > 1 else ""
            paragraph = [printable(line) for line in _paragraph(key, batch, whose, limit, digest.examples)]
        room -= _length(paragraph)
        if room < 0 and is_first and len(paragraph[0]) < limit / 2:
            # A first line with only some of its notes says more than a bare count.
            while room < 0 and len(paragraph) > 1:
                room += _length([paragraph.pop()])
        elif room < 0 or not key:
            lines.append(_remainder_line(batches[index:], is_all=is_first))
            break
        lines += paragraph
    return _cut("\n".join(lines), limit)


def has_problems(digest: Digest) -> bool:
    """Says whether a source is still down or a policy paused, or some job is held, failed, missing or has an alert."""
    is_down = any(not outage.is_over for outage in digest.outages.values())
    return is_down or bool(digest.paused_policies) or any(_problem_count(batch) for batch in digest.batches.values())


def _problem_count(batch: BatchDigest) -> int:
    jobs = sum(
        counted.count
        for (state, _), counted in batch.causes.items()
        if state.removesuffix(OF_ALLOCATIONS) in PROBLEM_STATUSES or counted.first_event.type == ALERT
    )
    jobs += sum(counted.count for counted in batch.actions.values() if counted.has_failed)
    return jobs + sum(groups.failures for groups in batch.finished.values())


def _severity(batch: BatchDigest) -> tuple[int, int]:
    """Returns a key that ranks batches by their number of problems, and then by their number of jobs."""
    jobs = sum(counted.count for counted in batch.causes.values())
    return _problem_count(batch), jobs + sum(action.count for action in batch.actions.values())


def _outage_line(source: str, outage: Outage) -> str:
    reason = _cut(outage.reason or "no reason is known", _MAX_SENTENCE)
    times = f" {outage.count:,} times" if outage.count > 1 else ""
    if not outage.is_over:
        return f"{source} is down, and has been{times}: {reason}" if times else f"{source} is down: {reason}"
    return f"{source} is up again. It was down{times}: {reason}" if outage.count else f"{source} is up again"


def _paused_line(policy: str, reason: str) -> str:
    reason = _cut(reason, _MAX_ALERT)
    text = reason if policy in reason else f"Policy {policy} has paused itself. {reason}".rstrip()
    command = f"jobtrail policy resume {shlex.quote(policy)}"
    return text if "policy resume" in text else f"{text} To let it go on: {command}"


def _batch_name(key: BatchKey, batch: BatchDigest) -> str:
    """Returns the batch's name. Jobs that are in no batch are named by their pack or cluster, if they have only one."""
    if key.name:
        return _cut(key.name, _MAX_NAME)
    clusters = {cluster for counted in batch.causes.values() for cluster in counted.clusters} | batch.action_clusters
    if len(batch.packs) == 1 and None not in batch.packs:
        return f"pack {next(iter(batch.packs))}"
    is_one_cluster = len(clusters) == len(batch.packs) == 1
    return _cut(f"cluster {clusters.pop()}", _MAX_NAME) if is_one_cluster else "jobs in no batch"


def _paragraph(
    key: BatchKey, batch: BatchDigest, whose: str, limit: int, examples: Mapping[tuple[str, str], Job]
) -> Iterator[str]:
    """Yields the lines about one batch: its counts, notes on its main causes, what policies did, and its end.

    `whose` names the owner and the source, where the message is about more than one. `limit` is that of `body`.
    """
    heading = _batch_name(key, batch) + whose
    ranked = sorted(batch.causes.items(), key=lambda item: (item[0][1] is None, bool(item[1].repeats), -item[1].count))
    shown = [(state, counted) for (state, cause), counted in ranked[:_CAUSES_SHOWN] if cause is not None]
    others: Counter[str] = Counter()
    for (state, _), counted in ranked[len(shown) :]:
        others[state] += counted.count
    if ranked:
        yield f"{heading}: {_counts_by_cause(shown, others)}"
    for state, counted in shown:
        about = f"{_in_words(state, counted.count).capitalize()}{_in_brackets(counted)}: " if len(ranked) > 1 else ""
        for note in filter(None, _notes(state, counted, limit)):
            yield f"→ {about}{note}"
        jobs = [examples[name] for job in counted.to_show if (name := (key.source, job)) in examples]
        if jobs and state != SPOOLING:
            yield from (f"→ {line}" for line in _examples(jobs, is_all=counted.count <= MAX_NAMED))
    for action in sorted(batch.actions.values(), key=lambda action: -action.count):
        yield f"{heading}: {_cut(action.sentence(), _MAX_ALERT)}"
    if batch.allocations:
        yield f"{heading}: {_format_counts(_of_allocations(batch))}"
    for kind, groups in _widest_groups(batch):
        yield _finished_line(kind, groups, heading if key.name else None, whose, _told_above(batch, kind, groups))
    if batch.report_command:
        yield f"→ Its report is not attached. Make it with: {batch.report_command}"


def _examples(jobs: list[Job], is_all: bool) -> Iterator[str]:
    """Yields lines such as "48.7 ran for 3m 20s on node7. See: jobtrail show ap/48.7".

    There is one for each job that has run, if these are all the jobs of their cause, and otherwise just one.
    """
    jobs = sorted(jobs, key=lambda job: id_order(job.job))
    shown = [job for job in jobs if _time_and_host(job)] or jobs[:1]
    for job in shown if is_all else shown[:1]:
        command = f"See: jobtrail show {shlex.quote(job_name(job.source, job.job))}"
        verb = "runs" if job.status is JobStatus.RUNNING else "ran"
        facts = _time_and_host(job)
        yield f"{'' if is_all else 'For example, '}{job.job} {verb}{facts}. {command}" if facts else command


def _time_and_host(job: Job) -> str:
    """Returns a text such as " for 3m 20s on node7" of a job's last attempt, without what is not known."""
    attempt = job.attempts[-1] if job.attempts else None
    if attempt and attempt.ended_at:
        seconds: float | None = (attempt.ended_at - attempt.started_at).total_seconds()
    else:
        seconds = None if job.status is JobStatus.RUNNING else job.usage.wall_seconds or None
    host = (attempt and attempt.host) or (job.hosts[-1] if job.hosts else None)
    time = "" if seconds is None else f" for {format_rough_duration(seconds)}"
    return f"{time} on {_cut(host, _MAX_NAME)}" if host else time


def _told_above(batch: BatchDigest, kind: str, groups: FinishedGroups) -> bool:
    """Says whether the failed jobs of these groups are just those that the batch's first line has counted."""
    failures = [counted for (state, _), counted in batch.causes.items() if state == JobStatus.FAILED]
    clusters = {str(cluster) for counted in failures for cluster in counted.clusters}
    are_theirs = kind == "batch" or (groups.count == 1 and clusters == set(groups.names))
    return are_theirs and 0 < groups.job_counts[JobStatus.FAILED] == sum(counted.count for counted in failures)


def _counts_by_cause(shown: list[tuple[str, CauseCount]], others: Mapping[str, int]) -> str:
    """Returns a text such as "40 held (by alice), 2 failed (exit 1): 48.7, 48.9; 3 more failed"."""
    text = ""
    for state, counted in shown:
        of_them = "of them " if counted.repeats == counted.count and text else ""
        text += f"{counted.count:,} {of_them}{_in_words(state, counted.count)}{_in_brackets(counted)}"
        if counted.count <= MAX_NAMED:
            text += f": {', '.join(sorted(counted.jobs, key=id_order))}; "
        else:
            text += ", "
    shown_states = {state for state, _ in shown}
    for state, count in others.items():
        more = "more " if state in shown_states else ""
        text += f"{count:,} {more}{_in_words(state, count)}, "
    # The last part needs no separator after it.
    return text[:-2]


def _in_brackets(counted: CauseCount) -> str:
    problem = counted.group.problem()
    return f" ({_cut(problem.summary, _MAX_SENTENCE)})" if problem else ""


def _notes(state: str, counted: CauseCount, limit: int) -> Iterator[str]:
    """Yields what there is to add about the jobs of one cause: what to do, what they ran, and what they wrote."""
    first = counted.first_event
    if first.type == ALERT:
        reason = _cut(first.reason or "", _MAX_ALERT)
        yield f"For {first.job}: {reason}" if counted.count > 1 else reason
    elif state in (RETRIED, AWAITING):
        return
    elif counted.released == counted.count:
        yield "" if state == SPOOLING else "No longer held."
    else:
        released = f"{counted.released:,} no longer held. " if counted.released and state != SPOOLING else ""
        yield f"{released}{_advice(counted, limit)}".rstrip()
    for line, count in counted.stderr_lines.most_common(_STDERR_LINES_SHOWN):
        # For one job, the line is better as it was written.
        yield f"{count:,} × {first.stderr_line if counted.count == 1 else line}"  # noqa: RUF001
    if first.command:
        yield f"{first.job} ran: {_cut(shlex.join(first.command), _MAX_SENTENCE)}"
    if first.params:
        pairs = ", ".join(f"{name}={value}" for name, value in first.params.items())
        yield f"{first.job} had: {_cut(pairs, _MAX_SENTENCE)}"


def _advice(counted: CauseCount, limit: int) -> str:
    """Returns the advice for the jobs of one cause, and last in it a command, which is never cut short."""
    problem = counted.group.problem()
    if not (problem and problem.advice):
        return ""
    advice = _cut(problem.advice, _MAX_SENTENCE)
    # Advice can end in a flag, which must not run into what follows.
    sentence = advice if advice.endswith((".", "…")) else f"{advice}."
    command = counted.selector_command or problem.advice_command
    # A list of ids must leave room for the rest of the message.
    if command and (len(command) <= limit / 2 or counted.group.command_jobs <= len(counted.example_ids)):
        return f"{sentence} Run: {command}"
    if counted.example_ids:
        command = counted.group.command(counted.example_ids, len(counted.example_ids))
        return f"{sentence} For {len(counted.example_ids)} of them, run: {command}"
    return advice


def _widest_groups(batch: BatchDigest) -> list[tuple[str, FinishedGroups]]:
    """Returns the finished groups by kind. If the batch itself finished, its clusters and DAGs are left out."""
    if "batch" in batch.finished:
        return [("batch", batch.finished["batch"])]
    return list(batch.finished.items())


def _finished_line(kind: str, groups: FinishedGroups, batch_heading: str | None, whose: str, are_told: bool) -> str:
    """Returns a line such as "scan: cluster 48 finished successfully: 200 completed".

    If its failed jobs `are_told` in an earlier line, they are not counted again.
    """
    noun = _group_noun(kind, groups.count)
    which = f"{noun} {groups.names[0]}" if groups.count == 1 else f"{groups.count:,} {noun}"
    if kind == "batch" and groups.count == 1:
        subject = f"{batch_heading}:"
    elif batch_heading:
        subject = f"{batch_heading}: {which}"
    else:
        subject = which + whose
    if not groups.failures:
        verdict = "successfully"
    elif groups.failures == groups.count:
        verdict = "with failures"
    else:
        verdict = f"({groups.failures:,} with failures)"
    if are_told:
        others = _format_counts(groups.job_counts - Counter({JobStatus.FAILED: groups.job_counts[JobStatus.FAILED]}))
        return f"{subject} finished {verdict}" + (f". Its other jobs: {others}" if others else "")
    return f"{subject} finished {verdict}: {_format_counts(groups.job_counts)}"


def _remainder_line(batches: list[BatchDigest], is_all: bool = False) -> str:
    """Returns the last line, which sums up the batches that got no paragraph."""
    return f"{'In all' if is_all else 'And in other batches'}: {_totals(batches)}"


def _totals(batches: Iterable[BatchDigest]) -> str:
    """Returns a text such as "40 held, 3 failed, 2 clusters finished successfully", with each job in it once."""
    jobs: Counter[str] = Counter()
    allocations: Counter[str] = Counter()
    finished: Counter[tuple[str, str]] = Counter()
    for batch in batches:
        allocations += _of_allocations(batch)
        for (state, _), counted in batch.causes.items():
            jobs[state] += counted.count - counted.repeats
        for action in batch.actions.values():
            jobs[action.word] += action.count - action.repeats
        states = {state for state, _ in batch.causes}
        for kind, groups in _widest_groups(batch):
            # The end of a group would count once more the jobs that decided it.
            if states.isdisjoint([JobStatus.FAILED, JobStatus.MISSING, JobStatus.REMOVED]):
                finished[kind, "with failures"] += groups.failures
            if JobStatus.COMPLETED not in states:
                finished[kind, "successfully"] += groups.count - groups.failures
    parts = [_format_counts(jobs)] if jobs.total() else []
    for (kind, verdict), count in finished.items():
        if count:
            parts.append(f"{count:,} {_group_noun(kind, count)} finished {verdict}")
    return ", ".join(parts) or _format_counts(allocations)


def _group_noun(kind: str, count: int) -> str:
    noun = "DAG" if kind == "dag" else kind
    if count == 1:
        return noun
    return "batches" if kind == "batch" else f"{noun}s"


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {_in_words(state, count)}" for state, count in counts.most_common() if count)


def _of_allocations(batch: BatchDigest) -> Counter[str]:
    return Counter({f"{status}{OF_ALLOCATIONS}": count for status, count in batch.allocations.items()})


def _in_words(state: str, count: int) -> str:
    """Returns the name of a status or an alert as it reads after a number of jobs."""
    state, is_of_allocations, _ = state.partition(OF_ALLOCATIONS)
    words = _STATE_WORDS.get(state, state.replace("_", " "))
    return f"{_group_noun('allocation', count)} {words}" if is_of_allocations else words


def _length(lines: list[str]) -> int:
    """Returns the number of characters in these lines, with a line end for each."""
    return sum(len(line) + 1 for line in lines)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
