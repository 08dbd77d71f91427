"""The lines of an allocation's journal. A `time` is in seconds since the epoch, by the node's clock."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from monitor.model.samples import Sample

# The newest format that this version reads.
JOURNAL_FORMAT = 1
# A line with a figure past these is damaged.
_Number = Annotated[int, Meta(ge=0, lt=2**31)]
_Seconds = Annotated[float, Meta(ge=0, lt=2**40)]
_Bytes = Annotated[int, Meta(ge=0, lt=2**60)]
_MemoryBytes = Annotated[int, Meta(ge=0, lt=2**47)]


class _Line(Struct, kw_only=True, gc=False, tag_field="event"):
    time: Annotated[float, Meta(ge=0, lt=2**33)]


class AllocationBegan(_Line, kw_only=True, tag="began"):
    """The runner has started, so no task of an earlier attempt is still running."""

    # The format of the lines up to the next of these.
    journal: int
    host: str = ""
    # From 1. The start after a checkpoint counts too.
    attempt: _Number = 1


class TaskStarted(_Line, kw_only=True, tag="started"):
    """A task has started, on the host of the last `AllocationBegan`."""

    row: _Number
    # The files of its own, if it has any. A path may be relative to the work folder.
    stdout: str | None = None
    stderr: str | None = None


class _TaskUse(_Line, kw_only=True):
    row: _Number
    wall_seconds: _Seconds = 0
    cpu_seconds: _Seconds = 0
    # The peak. It is 0 for a task that was too short to measure.
    memory_bytes: _MemoryBytes = 0


class TaskEnded(_TaskUse, kw_only=True, tag="ended"):
    """A task has ended for good, and its output is on disk. One that never ran has no `TaskStarted`."""

    exit_code: _Number = 0
    signal: _Number = 0
    # Why it failed, if not by its own doing. The exit code and the signal then say nothing of the task.
    cause: Literal["unstarted", "out of memory", "timeout", "pre-run failed", "output lost", "lost"] | None = None
    # What went wrong, in words, for each cause but "out of memory" and "timeout".
    error: str | None = None
    stdout_bytes: _Bytes = 0
    stderr_bytes: _Bytes = 0

    @property
    def succeeded(self) -> bool:
        """Whether it counts as completed."""
        return not (self.cause or self.exit_code or self.signal)


class TaskInterrupted(_TaskUse, kw_only=True, tag="interrupted"):
    """A task was cut short by the allocation's end, and has yet to be run. A runner that is killed can't say so."""


class TaskRemoved(_TaskUse, kw_only=True, tag="removed"):
    """A task was stopped or skipped for good."""

    reason: str
    # The row that it waited for and that did not succeed. Without one, the user removed it.
    blocker: _Number | None = None


class HookEnded(_Line, kw_only=True, tag="hook"):
    """The command of `--pre-run` or `--post-run` has ended. What it printed is in the allocation's own output."""

    hook: Literal["pre-run", "post-run"]
    exit_code: _Number = 0
    signal: _Number = 0


class AllocationDone(_Line, kw_only=True, tag="done"):
    """The runner is about to exit. Only "finished" means that every task has ended or been removed."""

    # With "blocked", the tasks that are left wait for tasks of other allocations, whose ends are not recorded.
    why: Literal["finished", "checkpoint", "deadline", "signal", "blocked", "error"]
    error: str | None = None


class TaskSample(Struct, gc=False):
    """What a task was using."""

    row: _Number
    sample: Sample


TimedLine = AllocationBegan | TaskStarted | TaskEnded | TaskInterrupted | TaskRemoved | HookEnded | AllocationDone
PackLine = TimedLine | TaskSample
