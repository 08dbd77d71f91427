"""Turns a digest's counts into the title and the body of a message for people, as plain text."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from monitor.model.ids import id_order
from monitor.model.records import ALERT
from monitor.model.status import JobStatus
from monitor.model.text import printable
from monitor.rules.advice.commands import release_command
from monitor.sinks.delivery.digest import (
    MAX_NAMED,
    OF_ALLOCATIONS,
    SPOOLING,
    BatchDigest,
    BatchKey,
    CauseCount,
    Digest,
    FinishedGroups,
    Outage,
)

# These four are in characters.
_MAX_TITLE = 150
_MAX_NAME = 80
_MAX_SENTENCE = 400
_MAX_ALERT = 1000
_CAUSES_SHOWN = 5
_STDERR_LINES_SHOWN = 3
_PROBLEM_STATUSES = (JobStatus.HELD, JobStatus.FAILED, JobStatus.MISSING)
_ALERT_WORDS = {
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
            paragraph = [printable(line) for line in _paragraph(key, batch, whose, limit)]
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
    """Says whether a source is still down, or any batch has a hold, a failure, a missing job or an alert."""
    is_down = any(not outage.is_over for outage in digest.outages.values())
    return is_down or any(_problem_count(batch) for batch in digest.batches.values())


def _problem_count(batch: BatchDigest) -> int:
    jobs = sum(
        counted.count
        for (state, _), counted in batch.causes.items()
        if state.removesuffix(OF_ALLOCATIONS) in _PROBLEM_STATUSES or counted.first_event.type == ALERT
    )
    return jobs + sum(groups.failures for groups in batch.finished.values())


def _severity(batch: BatchDigest) -> tuple[int, int]:
    """Returns a key that ranks batches by their number of problems, and then by their number of jobs."""
    return _problem_count(batch), sum(counted.count for counted in batch.causes.values())


def _outage_line(source: str, outage: Outage) -> str:
    reason = _cut(outage.reason or "no reason is known", _MAX_SENTENCE)
    times = f" {outage.count:,} times" if outage.count > 1 else ""
    if not outage.is_over:
        return f"{source} is down, and has been{times}: {reason}" if times else f"{source} is down: {reason}"
    return f"{source} is up again. It was down{times}: {reason}" if outage.count else f"{source} is up again"


def _batch_name(key: BatchKey, batch: BatchDigest) -> str:
    """Returns the batch's name. Jobs that are in no batch are named by their pack or cluster, if they have only one."""
    if key.name:
        return _cut(key.name, _MAX_NAME)
    clusters = {cluster for counted in batch.causes.values() for cluster in counted.clusters}
    if len(batch.packs) == 1 and None not in batch.packs:
        return f"pack {next(iter(batch.packs))}"
    is_one_cluster = len(clusters) == len(batch.packs) == 1
    return _cut(f"cluster {clusters.pop()}", _MAX_NAME) if is_one_cluster else "jobs in no batch"


def _paragraph(key: BatchKey, batch: BatchDigest, whose: str, limit: int) -> Iterator[str]:
    """Yields the lines about one batch: its counts, a note for each main cause, and the groups that finished.

    `whose` names the owner and the source, where the message is about more than one. `limit` is that of `body`.
    """
    heading = _batch_name(key, batch) + whose
    ranked = sorted(batch.causes.items(), key=lambda item: (item[0][1] is None, -item[1].count))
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
    if batch.allocations:
        yield f"{heading}: {_format_counts(_of_allocations(batch))}"
    for kind, groups in _widest_groups(batch):
        yield _finished_line(kind, groups, heading if key.name else None, whose)


def _counts_by_cause(shown: list[tuple[str, CauseCount]], others: Mapping[str, int]) -> str:
    """Returns a text such as "40 held (by alice), 2 failed (exit 1): 48.7, 48.9; 3 more failed"."""
    text = ""
    for state, counted in shown:
        text += f"{counted.count:,} {_in_words(state, counted.count)}{_in_brackets(counted)}"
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
    command = counted.selector_command or problem.advice_command
    # A list of ids must leave room for the rest of the message.
    if command and (len(command) <= limit / 2 or counted.group.to_release <= len(counted.example_ids)):
        return f"{advice} Run: {command}"
    if counted.example_ids:
        command = release_command(counted.example_ids, problem.next_request)
        return f"{advice} For {len(counted.example_ids)} of them, run: {command}"
    return advice


def _widest_groups(batch: BatchDigest) -> list[tuple[str, FinishedGroups]]:
    """Returns the finished groups by kind. If the batch itself finished, its clusters and DAGs are left out."""
    if "batch" in batch.finished:
        return [("batch", batch.finished["batch"])]
    return list(batch.finished.items())


def _finished_line(kind: str, groups: FinishedGroups, batch_heading: str | None, whose: str) -> str:
    """Returns a line such as "scan: cluster 48 finished successfully: 200 completed"."""
    noun = _group_noun(kind, groups.count)
    which = f"{noun} {groups.first_name}" if groups.count == 1 else f"{groups.count:,} {noun}"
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
    return f"{subject} finished {verdict}: {_format_counts(groups.job_counts)}"


def _remainder_line(batches: list[BatchDigest], is_all: bool = False) -> str:
    """Returns the last line, which sums up the batches that got no paragraph."""
    return f"{'In all' if is_all else 'And in other batches'}: {_totals(batches)}"


def _totals(batches: Iterable[BatchDigest]) -> str:
    """Returns a text such as "40 held, 3 failed, 2 clusters finished successfully"."""
    jobs: Counter[str] = Counter()
    allocations: Counter[str] = Counter()
    finished: Counter[tuple[str, str]] = Counter()
    for batch in batches:
        allocations += _of_allocations(batch)
        for (state, _), counted in batch.causes.items():
            jobs[state] += counted.count
        for kind, groups in _widest_groups(batch):
            finished[kind, "with failures"] += groups.failures
            finished[kind, "successfully"] += groups.count - groups.failures
    parts = [_format_counts(jobs)] if jobs else []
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
    words = _ALERT_WORDS.get(state, state.replace("_", " "))
    return f"{_group_noun('allocation', count)} {words}" if is_of_allocations else words


def _length(lines: list[str]) -> int:
    """Returns the number of characters in these lines, with a line end for each."""
    return sum(len(line) + 1 for line in lines)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
