"""Holds, releases, suspends, resumes and removes PBS jobs.

PBS holds, releases and alters an array only as a whole. It lets only an operator requeue, suspend or resume a job.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from shlex import join, quote

from monitor.model.control import Action, ActionResult, BulkAction
from monitor.model.errors import SourceError
from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.schedulers.actions import DONE, act_and_verify, all_failed
from monitor.schedulers.pbs import chunks, end_files, values
from monitor.schedulers.pbs.id_lists import qdel_lists
from monitor.schedulers.pbs.records import PbsRecord
from monitor.schedulers.pbs.tools import SERVER_DOWN, XARGS, PbsTools

# The fields of a request that a release can change.
REQUEST_FIELDS = frozenset({"memory_bytes", "cpus", "gpus", "wall_seconds"})
# qrerun returns only when the job has left its nodes.
_COMMAND_SECONDS = 600
# As in "qdel: Unauthorized Request  12.head".
_REFUSAL = re.compile(r"\w+: (.+?) +(\d+(?:\[[\d-]*\])?\.\S+)")
_ONLY_OPERATORS = {
    Action.HOLD: "PBS lets only an operator requeue a running job, which holding it takes",
    Action.SUSPEND: "PBS lets only an operator suspend a job",
    Action.RESUME: "PBS lets only an operator resume a job",
}


async def act_on_jobs(pbs: PbsTools, bulk: BulkAction) -> dict[str, ActionResult]:
    """Carries out an action, and returns the result for each job's id."""
    try:
        server = await pbs.server()
    except SourceError as error:
        return all_failed(bulk, str(error))
    notes_removals, accepted = bulk.action is Action.REMOVE and not server.history_seconds, set[str]()

    async def list_queue() -> Iterable[PbsRecord]:
        return (await pbs.jobs({values.array_of(job.job) or job.job for job in bulk.jobs})).records.values()

    async def carry_out(jobs: list[str], queue: Mapping[str, PbsRecord]) -> dict[str, str]:
        if notes_removals:
            await end_files.note_removals(pbs, server, jobs)
        refusals = await _Commands(pbs, bulk, queue).carry_out(jobs)
        if notes_removals and refusals:
            await end_files.forget_removals(pbs, server, refusals)
        accepted.update(job for job in jobs if job not in refusals and queue[job].started)
        return refusals

    results = await act_and_verify(bulk, list_queue, carry_out)
    # PBS resumes a job in its next round of scheduling, and gives a deleted one some seconds to end.
    if bulk.action in (Action.RESUME, Action.REMOVE):
        results |= dict.fromkeys(accepted, DONE)
    return results


class _Commands:
    """Runs the commands of one action. Each method returns PBS's refusals by the jobs' ids."""

    def __init__(self, pbs: PbsTools, bulk: BulkAction, queue: Mapping[str, PbsRecord]) -> None:
        self._pbs, self._bulk, self._queue = pbs, bulk, queue
        chosen = {job.job for job in bulk.jobs}
        others = (job for job, record in queue.items() if job not in chosen and not record.is_over)
        # The arrays that have subjobs which the action must leave alone.
        self._partly_chosen = {values.array_of(job) for job in others if self._would_change(queue[job])}

    def _would_change(self, record: PbsRecord) -> bool:
        """Returns whether the action, if it were taken on a subjob's whole array, would change that subjob."""
        return self._bulk.action is Action.REMOVE or not record.started

    async def carry_out(self, jobs: list[str]) -> dict[str, str]:
        action = self._bulk.action
        if action in (Action.SUSPEND, Action.RESUME):
            return await self._run({f"qsig -s {action}": jobs})
        if action is Action.REMOVE:
            # Waiting jobs come first, or they would start on the nodes that the running ones give up.
            whole = {values.array_of(job) for job in jobs} - self._partly_chosen - {None}
            later = {job for job in jobs if self._queue[job].started and values.array_of(job) not in whole}
            refusals = await self._run({"qdel": [job for job in jobs if job not in later]}, as_arrays=True)
            return refusals | await self._run({"qdel": [job for job in jobs if job in later]})
        lone = [job for job in jobs if (array := values.array_of(job)) and array in self._partly_chosen]
        refusals = {job: f"PBS can do that only to all of {values.array_of(job)}" for job in lone}
        jobs = [job for job in jobs if job not in refusals]
        return refusals | await (self._hold(jobs) if action is Action.HOLD else self._release(jobs))

    async def _hold(self, jobs: list[str]) -> dict[str, str]:
        refusals = await self._run({"qhold": jobs}, as_arrays=True)
        # A hold alone leaves a started job running. One may have started since it was listed.
        listing = await self._pbs.jobs({values.array_of(job) or job for job in jobs})
        now = {job: listing.records[job] for job in jobs if job in listing.records and job not in refusals}
        started = [job for job, record in now.items() if record.state in ("R", "S", "U")]
        unmoved = await self._run({"qrerun": started})
        held_arrays = {values.array_of(job) or job for job in now if job not in unmoved}
        await self._run({"qrls": [job for job in unmoved if values.array_of(job) not in held_arrays]}, as_arrays=True)
        return refusals | unmoved

    async def _release(self, jobs: list[str]) -> dict[str, str]:
        alterations, releases = defaultdict(list), defaultdict(list)
        for job in jobs:
            if resources := _changed_resources(self._queue[job], self._bulk.request):
                alterations[join(["qalter", "-l", resources])].append(job)
        unchanged = await self._run(alterations, as_arrays=True)
        for job in jobs:
            record = self._queue[job]
            # A dependency is a system hold too, and must stay.
            holds = record.holds.replace("s", "") if record.has_dependency else record.holds
            if job not in unchanged and record.status is JobStatus.HELD:
                releases[f"qrls -h {holds or 'u'}"].append(job)
        refusals = {job: f"can't change its request: {why}" for job, why in unchanged.items()}
        return refusals | await self._run(releases, as_arrays=True)

    async def _run(self, commands: Mapping[str, list[str]], *, as_arrays: bool = False) -> dict[str, str]:
        """Runs each command on its jobs. With `as_arrays`, an array's id stands for its subjobs where it can."""
        lines, names, meant = [], {}, dict[str, list[str]]()
        for command, jobs in commands.items():
            for job in jobs:
                array = values.array_of(job)
                name = array if as_arrays and array and array not in self._partly_chosen else job
                names[job] = name + self._queue[job].server_suffix
            ids = {names[job]: [names[job]] for job in jobs}
            for words in qdel_lists(ids) if command == "qdel" else [ids] * bool(ids):
                lines.append(f"echo {quote(' '.join(words))} | {XARGS} {command} || failed=1")
                meant |= words
        if not lines:
            return {}
        script = "\n".join(["failed=0", *lines, "exit $failed"])
        result = await self._pbs.run(script, "the PBS server", _COMMAND_SECONDS)
        said = result.errors.splitlines()
        refusals = filter(None, map(_REFUSAL.fullmatch, said))
        reasons = {id: refusal[1] for refusal in refusals for id in meant.get(refusal[2], [refusal[2]])}
        if result.code and (not reasons or re.search(f"{SERVER_DOWN}|Couldn't connect", result.errors)):
            reasons = dict.fromkeys(names.values(), said[-1] if said else "PBS's command failed") | reasons
        return {job: self._explained(reasons[name]) for job, name in names.items() if name in reasons}

    def _explained(self, refusal: str) -> str:
        return _ONLY_OPERATORS.get(self._bulk.action, refusal) if refusal == "Unauthorized Request" else refusal


def _changed_resources(record: PbsRecord, request: Request) -> str:
    """Returns what qalter's -l takes to give a job the fields of the request that are set."""
    resources = [f"walltime={request.wall_seconds}"] if request.wall_seconds else []
    if request.cpus or request.memory_bytes or request.gpus:
        changed = chunks.with_request(chunks.parse(record.select or "1"), request)
        resources.append(f"select={chunks.statement(changed)}")
    return ",".join(resources)
