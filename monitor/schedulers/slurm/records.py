"""The fields that are asked of squeue and sacct, and one record made from a row of either."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from monitor.model.records import Request
from monitor.model.status import FINAL, JobStatus
from monitor.schedulers.slurm import values
from monitor.schedulers.slurm.states import STATES, StateMeaning

ToolRow = dict[str, str]

QUEUE_FIELDS = (
    "JobID", "JobArrayID", "State", "Reason", "Dependency", "PriorityLong", "exit_code", "RestartCnt",
    "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit", "NodeList", "tres-alloc",
    "UserName", "Account", "Partition", "Name", "WorkDir", "StdOut", "StdErr",
)  # fmt: skip
ACCOUNTING_FIELDS = (
    "JobID", "JobIDRaw", "State", "ExitCode", "Restarts", "Submit", "Start", "End", "Elapsed", "Timelimit", "NodeList",
    "ReqTRES", "AllocTRES", "TotalCPU", "MaxRSS", "TRESUsageInTot",
    "User", "Account", "Partition", "JobName", "WorkDir", "StdOut", "StdErr",
)  # fmt: skip
# Older versions of sacct lack these.
NEWER_FIELDS = frozenset({"Restarts", "StdOut", "StdErr"})


class SlurmRecord(Struct, kw_only=True, gc=False):
    """One run of a job, or its wait for one."""

    job: str
    # The plain number behind `12_3` or `12+1`. Tasks that are still part of a range have none.
    number: str | None
    state: str
    # None for a state that we don't know.
    meaning: StateMeaning | None
    exit_code: int | None
    signal: int | None
    restarts: int | None
    # A requeue sets this anew.
    submitted: int
    started: int | None
    ended: int | None
    nodes: list[str]
    request: Request
    labels: dict[str, str]
    # As they were given to sbatch, with % in them.
    stdout: str | None
    stderr: str | None
    wall_seconds: float | None
    cpu_seconds: float | None = None
    memory_bytes: int | None = None

    @property
    def is_over(self) -> bool:
        return bool(self.meaning and self.meaning.status in FINAL)


def of_queue(ranges: Iterable[ToolRow], rows: Iterable[ToolRow]) -> dict[str, SlurmRecord]:
    """`rows` has one row for each of the controller's records. That of a range names only its first task."""
    records = {record.job: record for record in map(_of_squeue, rows)}
    remainders = {record.number: record for record in records.values() if not record.nodes and "_" in record.job}
    for row in ranges:
        array, is_range, _ = row["JobArrayID"].partition("_[")
        if is_range and (remainder := remainders.get(array)):
            remainder.number = None
            # squeue puts waiting tasks back into the range, though they have a state of their own.
            for task in values.job_ids(row["JobArrayID"]):
                if task not in records:
                    records[task] = replace(remainder, job=task)
    return records


def of_accounting(rows: Iterable[ToolRow]) -> Iterator[SlurmRecord]:
    """Steps follow their job's row, and only they have its memory."""
    jobs: list[tuple[list[str], SlurmRecord]] = []
    for row in rows:
        job, is_step, _ = row["JobID"].partition(".")
        if not is_step:
            jobs.append((values.job_ids(job), _of_sacct(row)))
        elif jobs and (record := jobs[-1][1]).job == job:
            # MaxRSS is that of the largest task, and the request is for all of them.
            peaks = (row["MaxRSS"], values.resources(row["TRESUsageInTot"]).get("mem", ""))
            record.memory_bytes = max(record.memory_bytes or 0, *(values.size(peak) or 0 for peak in peaks)) or None
    for ids, record in jobs:
        yield from [record] if ids == [record.job] else (replace(record, job=job, number=None) for job in ids)


def _of_squeue(row: ToolRow) -> SlurmRecord:
    (job,), state = values.job_ids(row["JobArrayID"]), row["State"]
    meaning, nodes = STATES.get(state), values.nodes(row["NodeList"])
    if meaning and meaning.status is JobStatus.IDLE:
        meaning = _waiting(row)
    elif state == "FAILED" and row["Reason"] == "JobLaunchFailure":
        meaning = StateMeaning(JobStatus.FAILED, "launch failure")
    exit_code, signal = values.ending(row["exit_code"])
    record = SlurmRecord(
        job=job,
        number=row["JobID"],
        state=state,
        meaning=meaning,
        exit_code=exit_code,
        signal=signal,
        restarts=values.whole(row["RestartCnt"]),
        submitted=int(row["SubmitTime"]),
        # For a job that has no nodes it is a forecast, or the time of its cancellation.
        started=values.whole(row["StartTime"]) if nodes else None,
        ended=None,
        nodes=nodes,
        request=_request(row["tres-alloc"], row["TimeLimit"]),
        labels=_labels(row, owner="UserName", batch="Name"),
        stdout=values.text(row["StdOut"]),
        stderr=values.text(row["StdErr"]),
        wall_seconds=None,
    )
    if record.is_over:
        record.ended, record.wall_seconds = values.whole(row["EndTime"]), values.seconds(row["TimeUsed"])
    return record


def _waiting(row: ToolRow) -> StateMeaning:
    reason = values.text(row["Reason"])
    # Slurm holds a job by giving it no priority, and has many words for why.
    if row["PriorityLong"] == "0" or row["Reason"].startswith("JobHeld"):
        return StateMeaning(JobStatus.HELD, reason)
    # After a release the reason is empty until the scheduler has looked at the job again.
    if row["Reason"].startswith("Dependency") or "(unfulfilled)" in row["Dependency"]:
        return StateMeaning(JobStatus.BLOCKED, reason or "Dependency")
    return StateMeaning(JobStatus.IDLE, reason)


def _of_sacct(row: ToolRow) -> SlurmRecord:
    # As in "CANCELLED by 1000".
    state, nodes = row["State"].partition(" ")[0], values.nodes(row["NodeList"])
    exit_code, signal = values.ending(row["ExitCode"])
    return SlurmRecord(
        job=row["JobID"],
        number=row["JobIDRaw"],
        state=state,
        meaning=STATES.get(state),
        exit_code=exit_code,
        signal=signal,
        restarts=values.whole(row.get("Restarts", "")),
        submitted=int(row["Submit"]),
        started=values.whole(row["Start"]) if nodes else None,
        ended=values.whole(row["End"]),
        nodes=nodes,
        request=_request(row["AllocTRES"] or row["ReqTRES"], row["Timelimit"]),
        labels=_labels(row, owner="User", batch="JobName"),
        stdout=values.text(row.get("StdOut", "")),
        stderr=values.text(row.get("StdErr", "")),
        wall_seconds=values.seconds(row["Elapsed"]),
        cpu_seconds=values.seconds(row["TotalCPU"]),
    )


def _request(resources: str, time_limit: str) -> Request:
    amounts, limit = values.resources(resources), values.seconds(time_limit)
    typed_gpus = sum(values.whole(count) or 0 for name, count in amounts.items() if name.startswith("gres/gpu:"))
    return Request(
        cpus=values.whole(amounts.get("cpu", "")),
        gpus=values.whole(amounts.get("gres/gpu", "")) or typed_gpus or None,
        memory_bytes=values.size(amounts.get("mem", "")),
        wall_seconds=None if limit is None else int(limit),
    )


def _labels(row: ToolRow, *, owner: str, batch: str) -> dict[str, str]:
    fields = {"owner": owner, "batch": batch, "account": "Account", "queue": "Partition", "workdir": "WorkDir"}
    return {label: row[field] for label, field in fields.items() if row[field] not in ("", "(null)")}
