"""Moves the stdout and stderr of jobs aside before they run again, so that the new tries can't overwrite them."""

from collections.abc import Iterator, Mapping, Sequence
from shlex import quote

from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.task_output import STREAMS
from monitor.hosts.programs import first_line
from monitor.model.errors import UsageError
from monitor.model.packs import is_task
from monitor.model.records import Job
from monitor.model.reruns import ENDED_BADLY
from monitor.model.selector import IdPattern, Selector
from monitor.rules.verdicts.nodes import is_dag_job
from monitor.store import kept_outputs, queries
from monitor.store.database import Database

_SECONDS = 1800
# A second name costs no space, and a job that still has the file open goes on writing to it. Where a file system has
# no hard links the file is copied. One that the login can't write is safe from the new try too.
_LINK = r"""is_kept() { [ "$file" -ef "$1" ] || { [ $how = copy ] && cmp -s -- "$file" "$1"; }; }
keep() {
  how=$1 n=$2 file=$3
  [ -h "$file" ] && file=$(readlink -f -- "$file")
  [ -f "$file" ] && [ -w "$file" ] || return 0
  while [ -e "$file.try$n" ] || [ -h "$file.try$n" ] && ! is_kept "$file.try$n"; do n=$((n + 1)); done
  [ -e "$file.try$n" ] || { [ $how = move ] && ln -T -- "$file" "$file.try$n" 2>/dev/null; } ||
    cp -pT -- "$file" "$file.try$n" || { rm -f -- "$file.try$n"; exit 1; }
  printf '%s\0' "$3" "$file" "$file.try$n"
}
"""


async def move_aside(
    db: Database, control: SourceControl, jobs: Sequence[Job], other_outputs: Mapping[str, Sequence[str]]
) -> None:
    """Renames the jobs' files to end in .try1, or the next free number. Raises UsageError if one can't be kept.

    A file gets its new name, then that is committed, and only then does it lose the old one. So after a crash at any
    point the job's output is found, and calling this again keeps no second copy.
    """
    # A node can be done in spite of a failed job, and later nodes may then read its file. So that is only copied.
    ways = {
        path: f"copy {dag.try_number}"
        for dag in filter(is_dag_job, jobs)
        for node in await _failed_nodes(db, dag)
        for path in _paths(control, node)
    }
    for job in jobs:
        ways |= dict.fromkeys([*_paths(control, job), *other_outputs.get(job.job, ())], f"move {job.try_number}")
    calls = "".join(
        f"keep {way} {quote(path)}\n"
        for path, way in ways.items()
        if path.startswith("/") and not path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    )
    if not calls:
        return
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


def _paths(control: SourceControl, job: Job) -> Iterator[str]:
    for stream in STREAMS:
        if path := getattr(job, stream) if is_task(job) else control.controller.known_output(job, stream):
            yield path


async def _failed_nodes(db: Database, dag: Job) -> list[Job]:
    """Returns the jobs that ended badly in a DAG, and in its sub-DAGs that did."""
    selector = Selector(dags=(IdPattern.of(dag.source, dag.job),), statuses=ENDED_BADLY)
    nodes = [job async for _, job in queries.all_jobs(db, selector) if job.dag]
    inner = [await _failed_nodes(db, node) for node in nodes if is_dag_job(node) and node.job != dag.job]
    return [*nodes, *(node for each in inner for node in each)]
