"""Makes jobs wait for the success of others."""

from collections.abc import Sequence
from shlex import join

from monitor.model.errors import UsageError
from monitor.model.status import JobStatus
from monitor.schedulers.pbs import states, values
from monitor.schedulers.pbs.tools import PbsTools, Server


async def after_ok(pbs: PbsTools, server: Server, ids: Sequence[str]) -> list[str]:
    """Returns the full ids of those of the jobs and arrays that have not ended.

    PBS takes a job that waits for an unknown id, and then deletes it. So an ended one has to be shown to have
    succeeded, or this raises UsageError.
    """
    if not ids:
        return []
    if subjob := next(filter(values.array_of, ids), None):
        raise UsageError(f"--after-ok names {subjob}, but PBS can wait only for all of {values.array_of(subjob)}.")
    listing = await pbs.jobs([*ids, *(f"{id}[]" for id in ids)], history=bool(server.history_seconds))
    awaited = []
    for id in ids:
        name = f"{id}[]" if f"{id}[]" in listing.attributes else id
        records = [record for job, record in listing.records.items() if name in (job, values.array_of(job))]
        if bad := next((each for each in records if each.is_over and each.status is not JobStatus.COMPLETED), None):
            raise UsageError(f"--after-ok names {id}, but {bad.job} is {bad.status}, so these jobs could never start.")
        if not records:
            raise UsageError(f"--after-ok names {id}, but PBS no longer knows whether that succeeded.")
        if name != id and not server.history_seconds:
            raise UsageError(f"--after-ok names the array {id}, whose success PBS shows only with job history on.")
        if not all(record.is_over for record in records):
            awaited.append(name + records[0].server_suffix)
    return awaited


def check_lines(awaited: Sequence[str]) -> list[str]:
    """Returns the lines that end a job before its command, if one of the arrays that it has waited for has failed.

    PBS judges an array by the subjob that ended last. Only the substate in its history shows that another failed.
    """
    if not (arrays := [id for id in awaited if values.array_of(id)]):
        return []
    qstat = f'. "${{PBS_CONF_FILE:-/etc/pbs.conf}}"; PATH=$PATH:$PBS_EXEC/bin; qstat -E -x -f {join(arrays)}'
    failed = f"^ *substate = ({states.DELETED_SUBSTATE}|{states.FAILED_SUBSTATE})$"
    say = "echo 'jobtrail: the command was not run, as a job that --after-ok names did not succeed.' >&2"
    return [
        f"({qstat}) 2>/dev/null | command -p grep -Eq '{failed}' &&",
        f"    {say} && kill -{states.DEPENDENCY_SIGNAL} $$",
    ]
