"""Brings to a pack's folder the results of allocations that have no shared folder.

HTCondor keeps a job's checkpoints in the spool, and deletes them when the job leaves the queue. So a task is shown as
ended only once its part has been copied out of there. `monitor.runner.pack_sandbox` has the form of a part.
"""

import os
from collections.abc import Sequence
from shlex import join, quote

from monitor.model.allocations import SubmittedAllocation
from monitor.model.ids import split_id
from monitor.model.status import FINAL, JobStatus
from monitor.runner.pack_sandbox import PART_PREFIX, first_part
from monitor.schedulers.htcondor import constraints
from monitor.schedulers.htcondor.classads import number, text
from monitor.schedulers.htcondor.control.output_location import is_spool
from monitor.schedulers.htcondor.schedd import Schedd
from monitor.schedulers.pack_files import allocation_files

_COPY_SECONDS = 6 * 3600
_IDLE, _HELD = 1, 5
# HTCondor has sent all of a job's output before it says that the job has exited.
_EXITED = (JobStatus.COMPLETED, JobStatus.FAILED)
# Every step can be repeated, and two scripts may run at once. `aN.next` has the id of the part to unpack next.
_FUNCTIONS = rf"""code=0
# Takes a part, the pack's folder, the allocation's number and the work folder. The journal comes last.
unpack() {{
  unpacked=$(mktemp -d "$2/a$3.XXXXXX") || return
  true >>"$2/a$3.next" && tar -x --no-same-owner -C "$unpacked" <"$1" &&
    read -r next output index journal <"$unpacked/state" &&
    {{ [ ! -d "$unpacked/files" ] || (cd "$unpacked/files" && find . -type d -exec sh -ec '
      for folder; do
        mkdir -p "$0/$folder"
        find "$folder" -maxdepth 1 -type f -print0 | xargs -0r mv -fu -t "$0/$folder"
      done' "$4" {{}} +); }} &&
    put "$2" "a$3.output" "$output" && put "$2" "a$3.index" "$index" && put "$2" "a$3.journal" "$journal" &&
    echo "$next" >"$unpacked/next" && mv -f "$unpacked/next" "$2/a$3.next"
  set -- $?
  rm -rf "$unpacked"
  return $1
}}
put() {{ dd status=none bs=1048576 if="$unpacked/$2" of="$1/$2" seek="$3" oflag=seek_bytes conv=notrunc,fsync; }}
# Takes the job's folder in the spool in the place of a part, and the first part's id. The folder can go at any moment.
checkpoints() {{
  [ -d "$1" ] || return 0
  while next=; [ ! -s "$2/a$3.next" ] || read -r next <"$2/a$3.next"; part=$1/{PART_PREFIX}${{next:-$5}}; [ -r "$part" ]
  do
    unpack "$part" "$2" "$3" "$4" || {{ [ ! -e "$part" ] || code=1; return; }}
  done
}}
# The file is empty if the runner did not get so far, and has no state if its transfer was cut short.
results() {{
  [ -e "$1" ] || return 0
  ! tar -t state <"$1" >/dev/null 2>&1 || unpack "$@" || [ ! -e "$1" ] || {{ code=1; return; }}
  rm -f "$1"
}}
"""


def results_path(folder: str, number: object) -> str:
    """Returns where HTCondor puts what an allocation sends at its end."""
    return f"{folder}/a{number}.tar"


async def collect(schedd: Schedd, allocations: Sequence[SubmittedAllocation]) -> None:
    """Unpacks the allocations' new checkpoints, and the last results of those that have exited."""
    if spooled := [each for each in allocations if each.job.status in _EXITED and is_spool(each.job.workdir)]:
        await _fetch_from_spool(schedd, spooled)
    lines = []
    if any(each.job.status not in FINAL for each in allocations):
        # The spool of a schedd on another machine is out of reach, so there the results come only at the end.
        lines.append("spool=$(condor_config_val SPOOL 2>/dev/null)")
    for job, allocation, folder, workdir in allocations:
        where = join([folder, str(allocation), workdir])
        if job.status in _EXITED:
            lines.append(f"results {quote(results_path(folder, allocation))} {where}")
        elif job.status not in FINAL:
            lines.append(
                f'checkpoints "$spool"/{_spool_folder(job.job)} {where} {quote(first_part(folder, allocation))}'
            )
    if lines:
        script = "\n".join([_FUNCTIONS, *lines, "exit $code"])
        await schedd.tools.check_output(script, "the unpacking of the allocations' results", _COPY_SECONDS)


async def cut_off(schedd: Schedd, allocations: Sequence[SubmittedAllocation]) -> list[SubmittedAllocation]:
    """Returns the allocations that may have been sent their copy of the removals already."""
    if not allocations:
        return []
    queue = await schedd.queue(_covering(allocations), "ClusterId,ProcId,JobStatus,Iwd")
    waiting = {
        f"{ad.get('ClusterId')}.{ad.get('ProcId')}"
        for ad in queue
        if number(ad, "JobStatus") in (_IDLE, _HELD) and not is_spool(text(ad, "Iwd"))
    }
    # A runner that shares the folder writes its journal there as soon as it starts.
    checks = [
        f"[ -s {quote(allocation_files(each.number, each.folder).journal)} ] && "
        f"[ ! -e {quote(f'{each.folder}/a{each.number}.next')} ] && echo {quote(each.job.job)}"
        for each in allocations
    ]
    in_place = await schedd.tools.check_output("\n".join([*checks, "true"]), "the look at the allocations' journals")
    reached = waiting.union(os.fsdecode(in_place).split())
    return [each for each in allocations if each.job.job not in reached]


async def _fetch_from_spool(schedd: Schedd, allocations: Sequence[SubmittedAllocation]) -> None:
    """Has the schedd send the output of these jobs to where they were submitted, which lets them leave the queue."""
    ids = ",".join(each.job.job for each in allocations)
    chosen = f'StageOutFinish is undefined && stringListMember(strcat(ClusterId, ".", ProcId), "{ids}")'
    command = schedd.command("condor_transfer_data", constraint=chosen)
    await schedd.tools.check_output(command, "condor_transfer_data", _COPY_SECONDS)


def _covering(allocations: Sequence[SubmittedAllocation]) -> str:
    return constraints.covering_clusters({split_id(each.job.job)[0] for each in allocations})


def _spool_folder(job: str) -> str:
    cluster, proc = map(int, job.split("."))
    return f"{cluster % 10000}/{proc % 10000}/cluster{cluster}.proc{proc}.subproc0"
