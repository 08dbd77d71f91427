"""Moves the stdout and stderr of jobs aside before they run again, so that the new tries can't overwrite them."""

from collections.abc import Sequence
from shlex import quote

from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.task_output import STREAMS
from monitor.hosts.programs import first_line
from monitor.model.errors import UsageError
from monitor.model.packs import is_task
from monitor.model.records import Job
from monitor.store import kept_outputs
from monitor.store.database import Database

_SECONDS = 1800
# A second name costs no space, and a job that still has the file open goes on writing to it. Where a file system has
# no hard links the file is copied. One that the login can't write is safe from the new try too.
_LINK = r"""keep() {
  file=$2 n=$1
  [ -h "$file" ] && file=$(readlink -f -- "$file")
  [ -f "$file" ] && [ -w "$file" ] || return 0
  while [ -e "$file.try$n" ] || [ -h "$file.try$n" ] && ! [ "$file" -ef "$file.try$n" ]; do n=$((n + 1)); done
  [ -e "$file.try$n" ] || ln -T -- "$file" "$file.try$n" 2>/dev/null || cp -pT -- "$file" "$file.try$n" ||
    { rm -f -- "$file.try$n"; exit 1; }
  printf '%s\0' "$2" "$file" "$file.try$n"
}
"""


async def move_aside(db: Database, control: SourceControl, jobs: Sequence[Job]) -> None:
    """Renames the jobs' files to end in .try1, or the next free number. Raises UsageError if one can't be kept.

    A file gets its new name, then that is committed, and only then does it lose the old one. So after a crash at any
    point the job's output is found, and calling this again keeps no second copy.
    """
    numbers = {
        path: job.try_number
        for job in jobs
        for stream in STREAMS
        if (path := getattr(job, stream) if is_task(job) else control.controller.known_output(job, stream))
        if path.startswith("/") and not path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    }
    if not numbers:
        return
    calls = "".join(f"keep {number} {quote(path)}\n" for path, number in numbers.items())
    linked = await control.shell.run(f"{_LINK}{calls}date +%s", doing="the keeping of old output", timeout=_SECONDS)
    if linked.code:
        raise UsageError(f"The old output can't be kept: {first_line(linked.errors)}. Nothing was submitted.")
    *names, now = linked.output.decode(errors="surrogateescape").split("\0")
    paths, files, kept = names[0::3], names[1::3], names[2::3]
    if not kept:
        return
    ends = (job.ended_at.timestamp() for job in jobs if job.ended_at)
    kept_at = max([int(now) + control.source.scheduler.server.clock_offset, *ends])
    await kept_outputs.save(db, control.source.name, dict(zip(paths, kept, strict=True)), kept_at)
    calls = "\n".join(f"linked {quote(file)} {quote(name)}" for file, name in zip(files, kept, strict=True))
    unlinking = f"""linked() {{ [ "$1" -ef "$2" ] && printf '%s\\0' "$1"; }}\n{{ {calls}\n}} | xargs -0r rm -f --"""
    if (result := await control.shell.run(unlinking, doing="the keeping of old output", timeout=_SECONDS)).code:
        raise UsageError(f"The old output can't be moved: {first_line(result.errors)}. Nothing was submitted.")
