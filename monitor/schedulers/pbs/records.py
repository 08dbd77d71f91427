"""Names the attributes that are read from qstat, and makes a record of each job and subjob from them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from monitor.model.evidence import Hold
from monitor.model.observations import Observation
from monitor.model.records import Job, Layout, Request, Usage
from monitor.model.status import NEVER_SATISFIED, JobStatus
from monitor.schedulers.job_records import JobRecord, global_id, observe_record, submit_time
from monitor.schedulers.pbs import chunks, output_paths, states, values
from monitor.schedulers.pbs.states import Ending

# What PBS says of one job, queue, node or server, by the names of the attributes.
Attributes = dict[str, str]

# Has the key of the submit that made the job, a colon, and the job's first row.
SUBMIT_VARIABLE = "JOBTRAIL_SUBMIT"
# Set for a job whose script first checks that the arrays which it has waited for succeeded.
CHECK_VARIABLE = "JOBTRAIL_AFTER_ARRAY"
# These of a job's variables are read as if they were attributes.
VARIABLES = ("PBS_O_WORKDIR", SUBMIT_VARIABLE, CHECK_VARIABLE, *output_paths.PATH_VARIABLES.values())
ATTRIBUTES = (
    *("job_state", "substate", "Hold_Types", "depend", "comment", "Exit_status", "run_count", "array_index"),
    *("ctime", "stime", "obittime", "history_timestamp", "mtime", "Execution_Time", "estimated.start_time"),
    *("Job_Name", "Job_Owner", "Account_Name", "queue", "exec_host"),
    *("Output_Path", "Error_Path", "Join_Path", "Keep_Files", "jobdir"),
    *(f"Resource_List.{name}" for name in ("select", "ncpus", "ngpus", "mem", "walltime")),
    *(f"resources_used.{name}" for name in ("walltime", "cput", "mem", "vmem")),
)
DELETED = "deleted"
HELD_BY = {"u": "held by its owner", "o": "held by an operator", "s": "held by PBS", "p": "bad user or credentials"}
_MAX_NODES = 1000
_WHY_WAITING = re.compile(r"Not Running: (.*)|(Can Never Run: .*)", re.DOTALL)
_LABELS = {"batch": "Job_Name", "account": "Account_Name", "queue": "queue"}


class PbsRecord(JobRecord, kw_only=True, gc=False):
    """One job or subjob. PBS keeps one record of it however often it is run."""

    # What follows the job's number in its full id, such as `.head`.
    server_suffix: str = ""
    select: str = ""
    holds: str = ""
    # Whether it waits for other jobs, or did until it was removed.
    has_dependency: bool = False
    usage: Usage | None = None

    def is_of(self, job: Job) -> bool:
        # A requeue keeps the time of the submission.
        return self.submitted <= submit_time(job)

    def adds_nothing_to(self, job: Job) -> bool:
        """Returns True for most of a large queue: a job that has yet to start, and waits just as it is known."""
        return (
            not (self.started or self.restarts or self.is_over)
            and (self.status, self.reason, self.request) == (job.status, job.reason, job.request)
            and self.submitted == submit_time(job)
            and all(getattr(job, label) == value for label, value in self.labels.items())
        )


class Listing:
    """What qstat printed, with a record of each job that it tells of."""

    def __init__(self, listed: Mapping[str, Attributes]) -> None:
        # By their ids without the server. These include whole arrays.
        self.attributes = {values.short_id(id): attributes for id, attributes in listed.items()}
        self.records: dict[str, PbsRecord] = {}
        # The subjobs that have ended, and of which PBS says no more: it has no record of them, or no longer.
        self.unrecorded: set[str] = set()
        for id, attributes in listed.items():
            job, state = values.short_id(id), attributes.get("job_state", "")
            if not values.ID.fullmatch(job) or job.endswith("[]") or state == states.MOVED_STATE:
                continue
            array = self.attributes.get(values.array_of(job) or "", {})
            # Until it starts, a subjob is shown with some of its array's attributes.
            has_record = not values.array_of(job) or "array_index" in attributes
            has_never_begun = array.get("job_state") in states.ENDED_STATES and "stime" not in array
            if has_never_begun and not has_record:
                self.records[job] = _record(id, array | {"Exit_status": ""}, array, has_record=True)
            elif state in states.ENDED_STATES and not has_record:
                self.unrecorded.add(job)
            else:
                self.records[job] = _record(id, attributes, array, has_record=has_record)


def observe_job(record: PbsRecord, runs: Sequence[PbsRecord], via: str, now: int) -> Observation | None:
    """Returns what a job's record says, or None if its state gives no status."""
    if observation := observe_record(record, [], via, now):
        observation.global_id = global_id(record.job, record.submitted)
        observation.usage, observation.layout = record.usage, layout_of(record.select)
        if record.is_over and record.usage:
            observation.attempt_cpu_seconds = record.usage.cpu_seconds
        if record.status is JobStatus.REMOVED and record.reason == NEVER_SATISFIED:
            observation.hold_before_removal = Hold(NEVER_SATISFIED)
    return observation


def labels_of(id: str, attributes: Attributes) -> dict[str, str]:
    """Returns the text fields of a job."""
    labels = {label: attributes.get(name, "") for label, name in _LABELS.items()}
    labels["owner"] = attributes.get("Job_Owner", "").partition("@")[0]
    labels["workdir"] = re.sub(r"""\\([,'"\\])""", r"\1", attributes.get("PBS_O_WORKDIR", ""))
    return {label: text for label, text in labels.items() if text} | output_paths.outputs(id, attributes)


def _record(id: str, attributes: Attributes, array: Attributes, *, has_record: bool) -> PbsRecord:
    job, state, submitted = values.short_id(id), attributes.get("job_state", ""), values.moment(attributes.get("ctime"))
    own = attributes if has_record else {}
    substate, run_count = values.whole(own.get("substate")), values.whole(own.get("run_count")) or 0
    record = PbsRecord(
        job=job,
        server_suffix=id.removeprefix(job),
        state=state,
        status=states.STATES.get(state),
        submitted=submitted or 0,
        restarts=run_count,
        request=_request(attributes),
        labels=labels_of(id, attributes),
        select=attributes.get("Resource_List.select", ""),
        holds="".join(hold for hold in HELD_BY if hold in own.get("Hold_Types", "") + array.get("Hold_Types", "")),
        has_dependency=bool(re.search(r"(^|,)(after\w*|on):", (array or attributes).get("depend", ""))),
    )
    if submitted is None:
        # With no status, a job that can't be read is left as it was.
        record.status = None
    elif state in states.ENDED_STATES:
        _add_run(record, attributes)
        _add_end(record, attributes, substate)
    elif substate in states.PREPARING_SUBSTATES or (state == "R" and "stime" not in attributes):
        record.status, record.restarts = JobStatus.PREPARING, max(run_count - 1, 0)
    elif record.status in (JobStatus.IDLE, JobStatus.HELD):
        record.status, record.reason = _meaning_of_wait(record, own or array, array)
    elif record.status:
        _add_run(record, attributes)
        if state == "E" or substate in states.LEAVING_SUBSTATES:
            record.activity = "transferring_output" if substate == states.STAGE_OUT_SUBSTATE else "completing"
    return record


def _meaning_of_wait(record: PbsRecord, attributes: Attributes, array: Attributes) -> tuple[JobStatus, str | None]:
    """Tells apart the held, the blocked and the idle jobs. A subjob is queued whatever holds its array."""
    comment = attributes.get("comment", "")
    if record.holds == "s" and record.has_dependency:
        return JobStatus.BLOCKED, "Dependency"
    if record.holds or record.state == "H":
        is_explained = "s" in record.holds and re.match("job (array )?held(?! by)", comment, re.IGNORECASE)
        return JobStatus.HELD, comment if is_explained else HELD_BY.get(record.holds[:1])
    if "W" in (record.state, array.get("job_state")):
        return JobStatus.IDLE, "waiting for its start time"
    # Any other comment is left from an earlier run. The amounts at its end change with every job that starts.
    why = _WHY_WAITING.fullmatch(comment.partition(" (R: ")[0])
    return JobStatus.IDLE, (why[1] or why[2]).strip() if why else None


def _add_run(record: PbsRecord, attributes: Attributes) -> None:
    """Adds the job's latest run, if it has had one."""
    record.started = values.moment(attributes.get("stime"))
    if record.started:
        record.restarts = max((record.restarts or 0) - 1, 0)
        hosts = (re.split("[/:]", place)[0] for place in attributes.get("exec_host", "").split("+"))
        record.nodes = [host for host in dict.fromkeys(hosts) if host][:_MAX_NODES]
        record.usage = Usage(
            wall_seconds=values.seconds(attributes.get("resources_used.walltime")),
            cpu_seconds=values.seconds(attributes.get("resources_used.cput")),
            memory_bytes=values.size(attributes.get("resources_used.mem")) or None,
        )


def _add_end(record: PbsRecord, attributes: Attributes, substate: int | None) -> None:
    times = (values.moment(attributes.get(name)) for name in ("history_timestamp", "obittime", "mtime"))
    record.ended, exit_status = next(filter(None, times), None), values.whole(attributes.get("Exit_status"))
    if substate == states.DELETED_SUBSTATE:
        ending = Ending(JobStatus.REMOVED, DELETED)
    elif exit_status is None and record.started:
        ending = Ending(JobStatus.FAILED, "ended with no exit status")
    elif exit_status is None:
        # PBS itself deletes a job whose dependency has failed.
        ending = Ending(JobStatus.REMOVED, NEVER_SATISFIED if record.has_dependency else DELETED)
    else:
        is_ours, checks_arrays = SUBMIT_VARIABLE in attributes, CHECK_VARIABLE in attributes
        ending = states.ending_of(exit_status, opens_files=is_ours, checks_arrays=checks_arrays)
    used, limit = record.usage and record.usage.wall_seconds, record.request.wall_seconds
    if ending.signal in (9, 15) and used and limit and used > limit:
        # Older versions have no exit status of their own for this.
        ending = Ending(JobStatus.FAILED, "timeout")
    record.status, record.reason, record.exit_code, record.signal = ending


def _request(attributes: Attributes) -> Request:
    return Request(
        cpus=values.whole(attributes.get("Resource_List.ncpus")),
        gpus=values.whole(attributes.get("Resource_List.ngpus")) or None,
        memory_bytes=values.size(attributes.get("Resource_List.mem")),
        wall_seconds=values.seconds(attributes.get("Resource_List.walltime")),
    )


@lru_cache(maxsize=256)
def layout_of(select: str) -> Layout | None:
    """Returns how a select statement divides the job's request. Each chunk is taken for a node."""
    if not (asked := chunks.parse(select)):
        return None
    cpus = values.whole(asked[0].resources.get("ncpus")) or 1
    return Layout(
        nodes=sum(chunk.copies for chunk in asked),
        tasks=chunks.task_count(asked),
        cpus_per_task=max(cpus // max(asked[0].tasks, 1), 1),
        memory_per_node_bytes=max(values.size(chunk.resources.get("mem")) or 0 for chunk in asked) or None,
    )
