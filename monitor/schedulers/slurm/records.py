"""Names the fields that are asked of squeue and sacct, and makes records from the rows of either."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from msgspec.structs import replace

from monitor.model.records import Job, Layout, Request
from monitor.model.status import NEVER_SATISFIED, JobStatus
from monitor.schedulers.job_records import JobRecord, submit_time
from monitor.schedulers.slurm import values
from monitor.schedulers.slurm.states import STATES, StateMeaning
from monitor.schedulers.slurm.submit_line import read_command

# One row of squeue or sacct, by the names of its fields.
ToolRow = dict[str, str]

_UNKNOWN_STATE = StateMeaning(None)

_QUEUE_FORMAT = (
    "JobID,JobArrayID,State,Reason,Dependency,PriorityLong,exit_code,RestartCnt,"
    "SubmitTime,StartTime,EndTime,TimeUsed,TimeLimit,NodeList,tres-alloc,NumTasks,NTPerNode,cpus-per-task,"
    "UserName,Account,Partition,Name,WorkDir,StdOut,StdErr,Command"
)
_ACCOUNTING_FORMAT = (
    "JobID,JobIDRaw,State,ExitCode,Restarts,Submit,Start,End,Elapsed,Timelimit,NodeList,"
    "ReqTRES,AllocTRES,NTasks,TotalCPU,MaxRSS,TRESUsageInTot,"
    "User,Account,Partition,JobName,WorkDir,StdOut,StdErr,SubmitLine"
)
QUEUE_FIELDS = _QUEUE_FORMAT.split(",")
ACCOUNTING_FIELDS = _ACCOUNTING_FORMAT.split(",")
# Older versions of sacct lack these.
NEWER_FIELDS = frozenset({"Restarts", "StdOut", "StdErr"})
# Only versions before 21.08 lack this one.
_NEW_FIELD = "SubmitLine"
# What squeue prints for a number that is not set.
_NO_VALUE = 2**32 - 2


class SlurmRecord(JobRecord, kw_only=True, gc=False):
    """One run of a job, or its wait for one, as squeue or sacct lists it."""

    # The plain number behind `12_3` or `12+1`. Tasks that are still part of a range have none.
    number: str | None
    # As they were given to sbatch, with % in them.
    stdout: str | None
    stderr: str | None
    wall_seconds: float | None
    cpu_seconds: float | None = None
    memory_bytes: int | None = None
    layout: Layout = Layout()
    # The queue has only the script, and accounting has its arguments too.
    command: tuple[str, ...] | None = None
    step_out_of_memory: bool = False
    # Whether it waits, or waited until it was cancelled, for a dependency that can't be met.
    lacks_dependency: bool = False

    @property
    def may_requeue(self) -> bool:
        """Whether this is an end that accounting also records for a run after which the job was requeued."""
        return STATES.get(self.state, _UNKNOWN_STATE).may_requeue

    @property
    def hides_suspension(self) -> bool:
        # An end that may yet turn into a requeue is shown as running for a moment.
        return STATES.get(self.state, _UNKNOWN_STATE).hides_state or self.may_requeue

    def continues(self, earlier: Self) -> bool:
        if earlier.state == "RESIZING":
            return True
        if earlier.state == "REQUEUED":
            return self.restarts != 0
        if earlier.restarts is None:
            return earlier.may_requeue and self.restarts != 0
        return super().continues(earlier)

    def adds_nothing_to(self, job: Job) -> bool:
        """Returns True for most of a large queue: a task that waits in a range, just as it is known."""
        return (
            self.number is None
            and (self.status, self.reason, self.request) == (job.status, job.reason, job.request)
            and self.submitted == submit_time(job)
            and all(getattr(job, label) == value for label, value in self.labels.items())
        )


def older_fields(fields: Sequence[str]) -> list[str]:
    """Returns the fields to try next on a version of sacct that refuses these. They are the same if none can go."""
    newest = NEWER_FIELDS.intersection(fields) or {_NEW_FIELD}
    return [field for field in fields if field not in newest]


def of_queue(ranges: Iterable[ToolRow], rows: Iterable[ToolRow]) -> dict[str, SlurmRecord]:
    """Returns a record for each queued job, by its id, from two listings of squeue.

    `rows` has one row for each of the controller's records, and that of a range of waiting tasks names only its first
    task. `ranges` has the ids of the whole ranges.
    """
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
    """Yields a record for each run in the rows of sacct. Steps follow their job, and only they have its memory."""
    jobs: list[tuple[list[str], SlurmRecord]] = []
    for row in rows:
        job, is_step, _ = row["JobID"].partition(".")
        if not is_step:
            jobs.append((values.job_ids(job), _of_sacct(row)))
        elif jobs and jobs[-1][1].job == job:
            _add_step(jobs[-1][1], row)
    for ids, record in jobs:
        yield from [record] if ids == [record.job] else (replace(record, job=job, number=None) for job in ids)


def _add_step(record: SlurmRecord, row: ToolRow) -> None:
    # MaxRSS is that of the largest task, and the request is for all of them.
    peaks = (row["MaxRSS"], values.resources(row["TRESUsageInTot"]).get("mem", ""))
    peak = max(values.size(each) or 0 for each in peaks)
    record.memory_bytes = max(record.memory_bytes or 0, peak) or None
    is_of_srun = row["JobID"].rpartition(".")[2].isdigit()
    # Since 22.05.4 the job itself only fails, or even completes if its script goes on.
    record.step_out_of_memory |= row["State"] == "OUT_OF_MEMORY"
    if is_of_srun and row["State"] == "CANCELLED by 0" and record.state in ("FAILED", "COMPLETED"):
        # With no cgroups, the node cancels a step that is over its memory, and the job has only srun's exit code.
        record.step_out_of_memory |= peak > (record.request.memory_bytes or peak)
    # Accounting does not keep the tasks that a job asked for. A step of srun that had all of its CPUs shows them.
    tasks, cpus = values.whole(row["NTasks"]), values.whole(values.resources(row["AllocTRES"]).get("cpu", ""))
    if is_of_srun and tasks and cpus and cpus == record.request.cpus and tasks > (record.layout.tasks or 0):
        record.layout = replace(record.layout, tasks=tasks, cpus_per_task=max(cpus // tasks, 1))


def _of_squeue(row: ToolRow) -> SlurmRecord:
    (job,), state = values.job_ids(row["JobArrayID"]), row["State"]
    meaning, nodes = STATES.get(state, _UNKNOWN_STATE), values.nodes(row["NodeList"])
    if meaning.status is JobStatus.IDLE:
        meaning = _meaning_of_wait(row)
    elif state == "FAILED" and row["Reason"] == "JobLaunchFailure":
        meaning = StateMeaning(JobStatus.FAILED, "launch failure")
    exit_code, signal = values.ending(row["exit_code"])
    record = SlurmRecord(
        job=job,
        number=row["JobID"],
        state=state,
        status=meaning.status,
        reason=meaning.reason,
        activity=meaning.activity,
        exit_code=exit_code,
        signal=signal,
        restarts=values.whole(row["RestartCnt"]),
        submitted=int(row["SubmitTime"]),
        # For a job that has no nodes it is a forecast, or the time of its cancellation.
        started=values.whole(row["StartTime"]) if nodes else None,
        nodes=nodes,
        request=_request(row["tres-alloc"], row["TimeLimit"]),
        labels=_labels(row, owner="UserName", batch="Name"),
        stdout=values.text(row["StdOut"]),
        stderr=values.text(row["StdErr"]),
        wall_seconds=None,
        layout=_layout(row["tres-alloc"], row["NumTasks"], row["NTPerNode"], row["cpus-per-task"]),
        command=(script,) if (script := values.text(row["Command"])) else None,
        lacks_dependency=row["Reason"] == NEVER_SATISFIED,
    )
    if record.is_over:
        record.ended, record.wall_seconds = values.whole(row["EndTime"]), values.seconds(row["TimeUsed"])
    return record


def _meaning_of_wait(row: ToolRow) -> StateMeaning:
    """Tells apart the held, the blocked and the idle jobs, which Slurm all calls pending."""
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
    meaning = STATES.get(state, _UNKNOWN_STATE)
    exit_code, signal = values.ending(row["ExitCode"])
    return SlurmRecord(
        job=row["JobID"],
        number=row["JobIDRaw"],
        state=state,
        status=meaning.status,
        reason=meaning.reason,
        activity=meaning.activity,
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
        layout=_layout(row["AllocTRES"] or row["ReqTRES"]),
        command=read_command(row.get("SubmitLine", ""), row["JobName"]),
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


def _layout(resources: str, tasks: str = "", tasks_per_node: str = "", cpus_per_task: str = "") -> Layout:
    amounts, task_count = values.resources(resources), values.whole(tasks)
    nodes, memory = values.whole(amounts.get("node", "")), values.size(amounts.get("mem", ""))
    per_node, cpus = values.whole(tasks_per_node), values.whole(amounts.get("cpu", "")) or 0
    # For a range of nodes, squeue keeps the tasks that the fewest would have had. The job's CPUs show that it has more.
    if task_count and per_node and nodes and task_count % per_node == 0:
        has_room = nodes * per_node * (values.whole(cpus_per_task) or 1) <= cpus
        task_count = max(task_count, nodes * per_node) if has_room else task_count
    return Layout(
        nodes=nodes,
        tasks=task_count if task_count and task_count < _NO_VALUE else None,
        cpus_per_task=values.whole(cpus_per_task),
        memory_per_node_bytes=-(-memory // nodes) if memory and nodes else None,
    )


def _labels(row: ToolRow, *, owner: str, batch: str) -> dict[str, str]:
    fields = {"owner": owner, "batch": batch, "account": "Account", "queue": "Partition", "workdir": "WorkDir"}
    return {label: row[field] for label, field in fields.items() if row[field] not in ("", "(null)")}
