"""A digest as a message for people."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping

from monitor.model.ids import split_id
from monitor.model.records import ALERT
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import advice
from monitor.sinks.delivery.digest import NAMED, BatchDigest, BatchKey, CauseCount, Digest, FinishedGroups, Outage
from monitor.sinks.delivery.markup import escape_markup

MAX_TITLE, _MAX_NAME, _MAX_SENTENCE = 150, 80, 400
_CAUSES_SHOWN = 5
_TROUBLE = (JobStatus.HELD, JobStatus.FAILED, JobStatus.MISSING)
_ALERTS = {"restart_loop": "restarting in a loop"}


def title(digest: Digest) -> str:
    parts = [f"{source} is {'up' if outage.is_over else 'down'}" for source, outage in digest.outages.items()]
    if totals := _totals(list(digest.batches.values())):
        names = {batch and batch.name for batch in digest.batches}
        name = names.pop() if len(names) == 1 else None
        parts.append(f"{_cut(name, _MAX_NAME)}: {totals}" if name else totals)
    return _cut(escape_markup(f"jobtrail: {', '.join(parts)}"), MAX_TITLE)


def body(digest: Digest, limit: int) -> str:
    """The worst news comes first. What does not fit in `limit` characters is still counted, in the last line."""
    lines = [escape_markup(_outage(source, outage)) for source, outage in digest.outages.items()]
    ranked = sorted(digest.batches.items(), key=lambda item: (item[0] is not None, *_weight(item[1])), reverse=True)
    room = limit - len(_rest([news for _, news in ranked])) - sum(len(line) + 1 for line in lines)
    named = [batch for batch in digest.batches if batch]
    sources, owners = {batch.source for batch in named}, {batch.owner for batch in named if batch.owner}
    for shown, (batch, news) in enumerate(ranked):
        paragraph = []
        if batch:
            whose = f" of {_cut(batch.owner, _MAX_NAME)}" if len(owners) > 1 and batch.owner else ""
            whose += f" on {batch.source}" if len(sources) > 1 else ""
            paragraph = list(map(escape_markup, _paragraph(batch, news, whose)))
        room -= sum(len(line) + 1 for line in paragraph)
        if room < 0 and not shown and len(paragraph[0]) < limit / 2:
            # A first line without its notes says more than a bare count.
            paragraph = paragraph[:1]
        elif room < 0 or not batch:
            lines.append(_rest([news for _, news in ranked[shown:]], is_all=not shown))
            break
        lines += paragraph
    return _cut("\n".join(lines), limit)


def is_bad_news(digest: Digest) -> bool:
    down = any(not outage.is_over for outage in digest.outages.values())
    return down or any(_weight(news)[0] for news in digest.batches.values())


def _weight(news: BatchDigest) -> tuple[int, int]:
    tallies = news.tallies.values()
    trouble = sum(tally.count for tally in tallies if tally.first.to in _TROUBLE or tally.first.type == ALERT)
    return trouble + sum(ends.failures for ends in news.ends.values()), sum(tally.count for tally in tallies)


def _outage(source: str, outage: Outage) -> str:
    reason = _cut(outage.reason or "no reason is known", _MAX_SENTENCE)
    times = f" {outage.count:,} times" if outage.count > 1 else ""
    if not outage.is_over:
        return f"{source} is down{f', and has been{times}' if times else ''}: {reason}"
    return f"{source} is up again" + (f". It was down{times}: {reason}" if outage.count else "")


def _name(batch: BatchKey, news: BatchDigest) -> str:
    clusters = sorted(set().union(*(tally.clusters for tally in news.tallies.values())))
    return _cut(batch.name or (f"cluster {clusters[0]}" if len(clusters) == 1 else "jobs in no batch"), _MAX_NAME)


def _paragraph(batch: BatchKey, news: BatchDigest, whose: str) -> Iterator[str]:
    heading = _name(batch, news) + whose
    ranked = sorted(news.tallies.items(), key=lambda item: (item[0][1] is None, -item[1].count))
    shown = [(what, tally) for (what, cause), tally in ranked[:_CAUSES_SHOWN] if cause is not None]
    rest: Counter[str] = Counter()
    for (what, _), tally in ranked[len(shown) :]:
        rest[what] += tally.count
    text = "".join(_clause(what, tally) for what, tally in shown)
    text += "".join(f"{count:,} {'more ' * (what in dict(shown))}{_words(what)}, " for what, count in rest.items())
    if text:
        yield f"{heading}: {text[:-2]}"
    for what, tally in shown:
        if note := _note(batch, tally):
            about = (
                f"{_words(what).capitalize()}{f' ({tally.cause})' if tally.cause else ''}: " if len(ranked) > 1 else ""
            )
            yield f"→ {about}{_cut(note, _MAX_SENTENCE)}"
    for kind, ends in _widest(news):
        yield _finish(kind, ends, heading if batch.name else None, whose)


def _clause(what: str, tally: CauseCount) -> str:
    clause = f"{tally.count:,} {_words(what)}" + (f" ({tally.cause})" if tally.cause else "")
    return f"{clause}: {', '.join(sorted(tally.jobs, key=split_id))}; " if tally.count <= NAMED else f"{clause}, "


def _note(batch: BatchKey, tally: CauseCount) -> str | None:
    if tally.first.type == ALERT:
        return f"For {tally.first.job}: {tally.first.reason}" if tally.count > 1 else tally.first.reason
    if tally.released == tally.count:
        return "No longer held."
    if tally.remedy:
        remedy = advice(tally.first, _selector(batch, tally))
    elif tally.cause and (remedy := advice(tally.first, f"{batch.source}/{tally.first.job}")):
        # They need different things, such as more memory than limits that differ.
        remedy = f"For {tally.first.job}: {remedy}"
    else:
        remedy = None
    return " ".join(filter(None, [f"{tally.released:,} no longer held." if tally.released else None, remedy]))


def _selector(batch: BatchKey, tally: CauseCount) -> str:
    if tally.count <= NAMED and not tally.released:
        return " ".join(f"{batch.source}/{job}" for job in tally.jobs)
    if len(tally.clusters) <= NAMED:
        return " ".join(f"{batch.source}/{cluster}" for cluster in sorted(tally.clusters))
    return f"--source {batch.source} --batch {shlex.quote(batch.name)}" if batch.name else "ID..."


def _widest(news: BatchDigest) -> list[tuple[str, FinishedGroups]]:
    """A batch's end says all that those of its clusters and DAGs do."""
    return [("batch", news.ends["batch"])] if "batch" in news.ends else list(news.ends.items())


def _finish(kind: str, ends: FinishedGroups, heading: str | None, whose: str) -> str:
    noun = _noun(kind, ends.count)
    what = f"{noun} {ends.first}" if ends.count == 1 else f"{ends.count:,} {noun}"
    subject = (
        f"{heading}:" if kind == "batch" and ends.count == 1 else f"{heading}: {what}" if heading else what + whose
    )
    if not ends.failures:
        verdict = "successfully"
    else:
        verdict = "with failures" if ends.failures == ends.count else f"({ends.failures:,} with failures)"
    return f"{subject} finished {verdict}: {_counts(ends.jobs)}"


def _rest(rest: list[BatchDigest], is_all: bool = False) -> str:
    return f"{'In all' if is_all else 'And in other batches'}: {_totals(rest)}"


def _totals(batches: list[BatchDigest]) -> str:
    jobs: Counter[str] = Counter()
    groups: Counter[tuple[str, str]] = Counter()
    for news in batches:
        for (what, _), tally in news.tallies.items():
            jobs[what] += tally.count
        for kind, ends in _widest(news):
            groups[kind, "with failures"] += ends.failures
            groups[kind, "successfully"] += ends.count - ends.failures
    ended = [f"{count:,} {_noun(kind, count)} finished {how}" for (kind, how), count in groups.items() if count]
    return ", ".join(filter(None, [_counts(jobs), *ended]))


def _noun(kind: str, count: int) -> str:
    return ("DAG" if kind == "dag" else kind) + ("" if count == 1 else "es" if kind == "batch" else "s")


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {_words(what)}" for what, count in Counter(counts).most_common() if count)


def _words(what: str) -> str:
    return _ALERTS.get(what, what.replace("_", " "))


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
