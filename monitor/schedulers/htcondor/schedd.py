"""Builds and runs the commands that talk to a schedd, the HTCondor daemon that holds an access point's queue."""

from shlex import join

from monitor.hosts.shell import MAX_OUTPUT_BYTES, ScriptResult
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.schedulers.htcondor import ads, constraints
from monitor.schedulers.htcondor.classads import schedd_identity, timestamp
from monitor.schedulers.tools import USUAL_TIMEOUT, SchedulerTools

QUEUE, HISTORY = "condor_q", "condor_history"
# How many of the newest history records, of all owners, a search looks through.
HISTORY_SCAN = 20_000
# The attributes that `is_same_job` needs.
IDENTITY_ATTRIBUTES = "ClusterId,ProcId,QDate,JobMaterializeDigestFile"
# The submit events of a large cluster can be written this long after its QDate.
_SUBMIT_SECONDS = 3600


class Schedd:
    """One schedd. Every command line that is addressed to it, by a poll or by an action, is built here."""

    def __init__(self, tools: SchedulerTools) -> None:
        self.tools = tools

    def command(self, program: str, *arguments: str, constraint: str = constraints.ALL_JOBS) -> str:
        """Returns the shell command that runs one of HTCondor's programs against this schedd."""
        selection = [] if constraint == constraints.ALL_JOBS else ["-constraint", constraint]
        return join([program, *selection, *arguments])

    async def run(
        self, program: str, *arguments: str, constraint: str = constraints.ALL_JOBS, timeout: float = USUAL_TIMEOUT
    ) -> ScriptResult:
        """Runs a program against this schedd, and returns its result whatever its exit code."""
        return await self.tools.run(self.command(program, *arguments, constraint=constraint), program, timeout)

    async def fetch_json(
        self,
        program: str,
        *options: str,
        constraint: str,
        attributes: str | None,
        timeout: float = USUAL_TIMEOUT,
        limit: int = MAX_OUTPUT_BYTES,
    ) -> bytes:
        """Runs condor_q or condor_history on every user's jobs, and returns its JSON for `parse_ads`."""
        arguments = ["-allusers"] if program == QUEUE else []
        arguments += [*options, "-json"]
        if attributes:
            arguments += ["-attributes", attributes]
        command = self.command(program, *arguments, constraint=constraint)
        # The exit code counts: condor_q prints nothing both for an empty queue and when the schedd is down.
        return await self.tools.check_output(command, program, timeout, limit)

    async def queue(self, constraint: str, attributes: str, *options: str) -> list[ads.Ad]:
        """Returns the queue's ads that match, with their attributes spelled as in `attributes`."""
        return await self._ads(QUEUE, constraint, attributes, *options)

    async def history(self, constraint: str, attributes: str, *options: str) -> list[ads.Ad]:
        """Returns the ads that match among the newest in the history, spelled as `queue` does."""
        return await self._ads(HISTORY, constraint, attributes, "-scanlimit", str(HISTORY_SCAN), *options)

    async def ad_of(self, job: Job, attributes: str, *, in_history: bool = False) -> ads.Ad | None:
        """Returns a job's ad from the queue or from the history, or None if only another job has its id there."""
        constraint, attributes = constraints.with_id(job.job), f"{IDENTITY_ATTRIBUTES},{attributes}"
        if in_history:
            found = await self.history(constraint, attributes, "-limit", "1")
        else:
            found = await self.queue(constraint, attributes)
        return next((ad for ad in found if is_same_job(job, ad)), None)

    async def address(self) -> str | None:
        """Returns the part of the schedd's address that outlasts its restarts, if its address file can be read."""
        result = await self.tools.run('head -n 1 "$(condor_config_val SCHEDD_ADDRESS_FILE)"', "condor_config_val")
        return schedd_identity(result.output.decode(errors="replace"))

    async def _ads(self, program: str, constraint: str, attributes: str, *options: str) -> list[ads.Ad]:
        output = await self.fetch_json(program, *options, constraint=constraint, attributes=attributes)
        spellings = {name.lower(): name for name in attributes.split(",")}
        return [{spellings.get(name.lower(), name): ad[name] for name in ad} for ad in parse_ads(program, output)]


def parse_ads(program: str, output: bytes) -> list[ads.Ad]:
    """Returns the ads in a program's JSON. Raises SourceError unless it is whole."""
    try:
        return ads.read_ads(output)
    except ValueError as error:
        raise SourceError(f"The answer of {program} is cut short or unreadable: {error}.") from None


def is_same_job(job: Job, ad: ads.Ad) -> bool:
    """Returns whether an ad with this job's id is of this job, by when the two were submitted.

    An id is used again after a reset of the queue, and a log can hold the jobs of another schedd.
    """
    queued = timestamp(ad, "QDate") or 0
    if queued > (job.submitted_at or job.since).timestamp() + constraints.CLOCK_SLACK_SECONDS:
        return False
    # A factory's jobs can have their cluster's QDate, however much later they are made.
    is_made_late = "JobMaterializeDigestFile" in ad
    return is_made_late or not job.submitted_at or job.submitted_at.timestamp() <= queued + _SUBMIT_SECONDS
