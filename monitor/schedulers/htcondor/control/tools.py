"""Run HTCondor's tools, and make sure that an id still means the same job."""

from collections.abc import Sequence
from shlex import join

from monitor.hosts.programs import SchedulerPrograms, first_line
from monitor.hosts.shell import ScriptResult, Shell
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import timestamp

# How many of the newest history records, of all owners, a search looks through.
HISTORY_SCAN = 20_000
IDENTITY = "ClusterId,ProcId,QDate,JobMaterializeDigestFile"
# Log times and ad times for one moment differ by up to this many seconds.
SLACK = 2
# The submit events of a large cluster can be written this long after its QDate.
_SUBMIT_SECONDS = 3600


class CondorTools:
    def __init__(self, programs: SchedulerPrograms, shell: Shell) -> None:
        self._programs, self._shell = programs, shell

    async def run(self, script: str, doing: str, timeout: float = 120) -> ScriptResult:
        return await self._programs.run(self._shell, script, doing=doing, timeout=timeout)

    async def ask(self, *command: str) -> bytes:
        result = await self.run(join(command), command[0])
        if result.code:
            raise SourceError(f"{command[0]} failed: {first_line(result.errors) or f'exit {result.code}'}")
        return result.output

    async def query(self, command: Sequence[str], constraint: str, attributes: str) -> list[ads.Ad]:
        """With names spelt as in `attributes`."""
        output = await self.ask(*command, "-constraint", constraint, "-json", "-attributes", attributes)
        spellings = {name.lower(): name for name in attributes.split(",")}
        try:
            return [{spellings.get(name.lower(), name): ad[name] for name in ad} for ad in ads.read_ads(output)]
        except ValueError as error:
            raise SourceError(f"The answer of {command[0]} is cut short or unreadable: {error}.") from None

    async def queue(self, constraint: str, attributes: str) -> list[ads.Ad]:
        return await self.query(["condor_q", "-allusers"], constraint, attributes)

    async def history(self, constraint: str, attributes: str, *options: str) -> list[ads.Ad]:
        return await self.query(["condor_history", "-scanlimit", str(HISTORY_SCAN), *options], constraint, attributes)

    async def ad_of(self, job: Job, attributes: str, *, in_history: bool = False) -> ads.Ad | None:
        cluster, _, proc = job.job.partition(".")
        question = f"ClusterId == {cluster} && ProcId == {proc}", f"{IDENTITY},{attributes}"
        found = await (self.history(*question, "-limit", "1") if in_history else self.queue(*question))
        return next((ad for ad in found if is_same(job, ad)), None)


def is_same(job: Job, ad: ads.Ad) -> bool:
    """An id is used again after a reset of the queue, and a log can hold the jobs of another schedd."""
    queued = timestamp(ad, "QDate") or 0
    if queued > (job.submitted_at or job.since).timestamp() + SLACK:
        return False
    # A factory's jobs can have their cluster's QDate, however much later they are made.
    is_made_late = "JobMaterializeDigestFile" in ad
    return is_made_late or not job.submitted_at or job.submitted_at.timestamp() <= queued + _SUBMIT_SECONDS
