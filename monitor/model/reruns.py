"""The records by which the engine asks a back end to run ended jobs again, and remembers what it asked."""

import contextlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from monitor.model.control import JobDescription, SubmitContext, SubmitPlan
from monitor.model.ids import ClusterId
from monitor.model.records import Job, Request
from monitor.model.status import JobStatus

# The statuses of the jobs that can be rerun.
ENDED_BADLY = (JobStatus.FAILED, JobStatus.REMOVED)


class Origin(Struct, frozen=True, kw_only=True):
    """The `submit` that made the first try of a job. Every later try has the same one."""

    context: SubmitContext
    # All that was asked for, with the source's defaults filled in.
    description: JobDescription
    # The `command` of its plan.
    command: tuple[str, ...] = ()
    # The names of its table's columns, if it had a table.
    columns: tuple[str, ...] = ()


class OldJob(Struct, kw_only=True):
    """An ended job that is to run again."""

    job: Job
    # The figures to change, as the flags take them, so memory is for each node. The rest stay as the job last had
    # them, which after a release or an earlier rerun is more than `origin` says.
    request: Request = Request()
    # None if the first try was not submitted by us.
    origin: Origin | None = None
    # Only with an origin: the job's JOBTRAIL_INDEX, and its row of the table if there was one.
    row: int = 0
    values: tuple[str, ...] = ()
    # If the job is itself a rerun: the context of the submit that made it, whose folder has that plan's files.
    rerun_context: SubmitContext | None = None

    @property
    def sample_seconds(self) -> int | None:
        """The time between two samples of its use, if it was sampled."""
        return self.origin.description.sample_seconds if self.origin else None


class RerunGroup(Struct, kw_only=True):
    """Jobs that one submit can run again. A back end subclasses it, to keep what it has looked up for `plan_rerun`."""

    # They must agree in `sample_seconds`.
    jobs: list[OldJob]
    # An absolute path. The submit runs there, and its context's folder is made there if that can be done.
    workdir: str


class RerunGroups(Struct, kw_only=True):
    """What a back end can do for some ended jobs. Each of them is in one group, or in `missing`, or in `skipped`."""

    groups: list[RerunGroup] = field(default_factory=list)
    # By job id, why it can't be reproduced, as a clause such as "its script /home/a/fit.sh has changed since".
    missing: dict[str, str] = field(default_factory=dict)
    # By job id, why it needs no submit of its own, as a clause such as "its DAG 12 runs it again".
    skipped: dict[str, str] = field(default_factory=dict)
    # Sentences about how the new jobs may differ from the old.
    warnings: list[str] = field(default_factory=list)
    # By the id of a job that never started: the jobs and clusters that it waited for and its new try would not, each
    # with whether that had to succeed.
    awaited: dict[str, dict[str, bool]] = field(default_factory=dict)
    # By job id, the absolute paths that its stdout or stderr may have, other than those of `known_output`.
    other_outputs: dict[str, list[str]] = field(default_factory=dict)


class RerunPlan(SubmitPlan, kw_only=True):
    """How a controller would submit a group of jobs again."""

    # The id of the new try of each of the group's jobs, in order. {0} stands for the first of the result's
    # `clusters`, {1} for the second, and so on: "{0}.3", "{0}_17" or "{1}".
    new_ids: list[str]


class RerunResult(NamedTuple):
    """What became of one job that was to run again."""

    # It is "unknown" while a submit has had no clear answer. Asking again finds out, and never submits twice.
    result: Literal["done", "planned", "skipped", "failed", "unknown"]
    detail: str | None = None
    # The id of its next try, whoever asked for that.
    rerun_as: str | None = None


class NewTry(Struct, array_like=True, gc=False):
    """One job of a submit of reruns, as that is stored."""

    old_id: str
    old_submission: str
    # As in `RerunPlan.new_ids`.
    new_id: str
    # These four are those of its `OldJob`. The origin is given by its place in the note's `origins`.
    request: Request
    origin: int | None
    row: int
    values: tuple[str, ...]
    # What the old job ran, unless its row says that.
    command: tuple[str, ...]


class RerunNote(Struct, kw_only=True):
    """What the intent and the record of a submit of reruns say besides. It holds all that a further rerun needs."""

    # None for a rerun by hand.
    policy: str | None
    origins: list[Origin]
    tries: list[NewTry]

    def by_new_id(self, clusters: Sequence[ClusterId]) -> dict[str, NewTry]:
        """Returns the tries by their ids, given the clusters that the submit made. It may have made only the first."""
        found = {}
        for each in self.tries:
            with contextlib.suppress(IndexError):
                found[each.new_id.format(*clusters)] = each
        return found


class PackRerunNote(Struct, kw_only=True):
    """What the record of a pack says besides, if it runs some of another pack's tasks again."""

    # None for a rerun by hand.
    policy: str | None
    # The other pack's id, and the submission that all of its tasks have.
    pack: str
    submission: str
    # For each row of this pack: its row in that one, and its JOBTRAIL_INDEX, which is its row in the very first.
    rows: list[int]
    indexes: list[int]
