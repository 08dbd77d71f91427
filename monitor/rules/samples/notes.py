"""Says why a sampled job has no samples, or what its samples lack."""

from monitor.model.status import FINAL
from monitor.model.text import printable
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.samples.journal import JournalState


def has_run(job: TrackedJob) -> bool:
    """Returns whether anything shows that the job has started, and so may have a journal."""
    return bool(job.starts or job.started_at or job.attempts or job.exit_code is not None or job.signal)


def samples_note(job: TrackedJob, journal: JournalState, read_error: str | None) -> str | None:
    """Returns a sentence about a sampled job's samples, or None if nothing is amiss with them."""
    if read_error:
        return f"Its journal of samples can't be read just now: {printable(read_error).rstrip('.')}."
    if journal.newer_format:
        return f"Its samples are in format {journal.newer_format}, from a newer jobtrail. Upgrade to read them."
    if journal.unsampled_reason:
        what = "A part of its run was not sampled" if journal.taken else "It could not be sampled"
        return f"{what}: {printable(journal.unsampled_reason).rstrip('.')}."
    if count := journal.damaged_lines:
        lines = "1 damaged line" if count == 1 else f"{count:,} damaged lines"
        return f"Its journal of samples has {lines}, which had to be left out."
    if journal.taken:
        return None
    if job.status in ON_A_SLOT:
        if journal.attempts:
            return "Its first sample is yet to come."
        return "No samples have arrived yet. Where the scheduler can't carry them live, they come with its output."
    if journal.attempts:
        return "It stopped before its first sample."
    if has_run(job):
        return (
            "No journal of samples has arrived. Either it could not be written on the node, "
            "or the job's output has not been sent back."
        )
    return _note_before_start(job)


def task_samples_note(task: TrackedJob) -> str | None:
    """Returns why a task of a sampled pack has no samples, or None if it has some."""
    if task.sampled:
        return None
    if task.status in ON_A_SLOT:
        return "Its first sample is yet to come."
    return "It stopped before its first sample." if task.starts else _note_before_start(task)


def _note_before_start(job: TrackedJob) -> str:
    return "It has no samples, as it never ran." if job.status in FINAL else "It has no samples, as it has not started."
