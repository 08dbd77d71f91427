"""Builds and runs the commands that talk to a schedd, the HTCondor daemon that holds an access point's queue."""

import contextlib
import re
from shlex import join
from typing import NamedTuple
from urllib.parse import unquote

from monitor.hosts.shell import MAX_OUTPUT_BYTES, ScriptResult
from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.model.servers import EVERY_SERVER, Server
from monitor.schedulers.htcondor import ads, constraints
from monitor.schedulers.htcondor.classads import schedd_identity, text, timestamp
from monitor.schedulers.tools import USUAL_TIMEOUT, SchedulerTools

QUEUE, HISTORY = "condor_q", "condor_history"
_STATUS = "condor_status"
# How many of the newest history records, of all owners, a search looks through.
HISTORY_SCAN = 20_000
# The attributes that `is_same_job` needs.
IDENTITY_ATTRIBUTES = "ClusterId,ProcId,QDate,JobMaterializeDigestFile"
# The submit events of a large cluster can be written this long after its QDate.
_SUBMIT_SECONDS = 3600
# Old schedds end a scan of their history after this many records, whatever is asked for.
_USUAL_REMOTE_SCAN = 10_000
# How many of the oldest scanned records must be from before a time, for the scan to count as having reached it.
_OLDEST_RECORDS = 100
# Prints four lines for `LocalSchedd`. HTCondor's -name takes a name with an @, or a full host name that resolves.
_LOCAL_SCHEDD = r"""address=$(head -n 1 "$(condor_config_val SCHEDD_ADDRESS_FILE)")
name=$(sed -n 's/^Name = "\(.*\)"$/\1/p' "$(condor_config_val SCHEDD_DAEMON_AD_FILE)")
case $name in *@*) usable=yes ;; *.*) usable=$(getent hosts "$name" | head -n 1) ;; *) usable= ;; esac
printf '%s\n' "$address" "$name" "$usable" "$(condor_config_val SCHEDD_HOST)"
"""
NO_SUCH_SCHEDD = re.compile(r"Collector has no record|Can't find address for|unknown host")
_USABLE_NAME = re.compile(r"\w[!-~]{0,254}", re.ASCII)


class LocalSchedd(NamedTuple):
    """What the host's own files say of the schedd that runs on it. A field is empty if they don't say."""

    address: str
    name: str
    # Whether HTCondor's programs can find it when they are given that name with -name.
    is_found_by_name: bool
    # The setting SCHEDD_HOST, which makes another schedd the login's default.
    schedd_host: str


class Schedd:
    """One schedd, by default the source's own. Every command line that is addressed to it is built here."""

    def __init__(self, tools: SchedulerTools, server: Server | None = None) -> None:
        self.tools, self.server = tools, server or tools.server

    @property
    def configured_name(self) -> str | None:
        """The one schedd that the source's `schedd` key names, if it does."""
        name = self.tools.options.get("schedd")
        return None if name == EVERY_SERVER else name

    @property
    def remote_name(self) -> str | None:
        """The name by which HTCondor's programs must ask for the schedd, unless they reach it without one."""
        return None if self.server.is_local else self.server.name or self.configured_name

    def command(self, program: str, *arguments: str, constraint: str = constraints.ALL_JOBS) -> str:
        """Returns the shell command that runs one of HTCondor's programs against this schedd."""
        selection = [] if constraint == constraints.ALL_JOBS else ["-constraint", constraint]
        if self.server.is_local:
            # The login's default can change between any two commands.
            return f"_condor_SCHEDD_HOST= {join([program, *selection, *arguments])}"
        name = ["-name", self.remote_name] if self.remote_name else []
        return join([program, *self._pool(), *name, *selection, *arguments])

    def with_advice(self, error: SourceError) -> SourceError:
        """Returns the error, with what to do about it if it says that the schedd can't be found."""
        if not NO_SUCH_SCHEDD.search(str(error)):
            return error
        if self.server.name:
            advice = f"This source's schedd is {self.server.name}, which is down or has left the pool."
        elif self.configured_name:
            advice = "If that schedd is up, check `schedd` and `pool` against `condor_status -schedd`."
        else:
            advice = 'If this login has no schedd of its own, set `schedd` to a name, or to "*" for all with your jobs.'
        return SourceError(f"{str(error).rstrip('.')}. {advice}")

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

    async def history_goes_back_to(self, time: float) -> bool:
        """Returns whether `history` looks through every record since this time, so that finding none is proof."""
        scanned = await self.history(constraints.ALL_JOBS, "EnteredCurrentStatus")
        if len(scanned) < _USUAL_REMOTE_SCAN:
            # No limit has cut the scan short, so it saw the whole history.
            return True
        # History is not quite in time order, so one old record proves nothing.
        return all((timestamp(ad, "EnteredCurrentStatus") or 0) < time for ad in scanned[-_OLDEST_RECORDS:])

    async def read_local_schedd(self) -> LocalSchedd:
        """Returns what the host's files say of its own schedd, which may not be this one. It asks no daemon."""
        result = await self.tools.run(_LOCAL_SCHEDD, "condor_config_val")
        # A script that failed may have printed fewer lines.
        address, name, usable, schedd_host, *_ = result.output.decode(errors="replace").split("\n") + [""] * 3
        return LocalSchedd(address, name, bool(usable), schedd_host)

    async def locate(self) -> str | None:
        """Works out how the schedd is reached from this login, and returns its address as logs give it, if known.

        That can change, as a login's name often stands for several hosts.
        """
        local = await self.read_local_schedd()
        server, local_address = self.server, schedd_identity(local.address)
        name = server.name or self.configured_name
        if name is None:
            return local_address
        server.is_local = self._is_reached_without_name(name, local)
        if local_address and (server.is_local or local.name == name):
            server.add_addresses([local_address])
        elif not server.addresses:
            # It may be the collector that is down, or the schedd. The poll's own error says which.
            with contextlib.suppress(SourceError):
                server.add_addresses((await self.list_schedds()).get(name, []))
        return next(iter(server.addresses), None)

    async def list_schedds(self) -> dict[str, list[str]]:
        """Returns the name of each schedd that the collector knows, with its addresses."""
        found = await self.ask_collector("-schedd", "Name,MyAddress")
        addresses = {text(ad, "Name") or "": _addresses(text(ad, "MyAddress") or "") for ad in found}
        return {name: each for name, each in addresses.items() if _USABLE_NAME.fullmatch(name)}

    async def ask_collector(
        self, kind: str | None, attributes: str, constraint: str = constraints.ALL_JOBS, *options: str
    ) -> list[ads.Ad]:
        """Returns the ads of one kind from the collector, which is the daemon that lists a pool's other daemons.

        No kind means slots, which older versions call `-startd` and newer ones `-slots`.
        """
        arguments = [*self._pool(), *options, *filter(None, [kind])]
        arguments += ["-constraint", constraint, "-json", "-attributes", attributes]
        return parse_ads(_STATUS, await self.tools.check_output(join([_STATUS, *arguments]), _STATUS))

    def _is_reached_without_name(self, name: str, local: LocalSchedd) -> bool:
        """Returns whether the schedd of this name runs on this host, and its commands should leave out -name."""
        options = self.tools.options
        # `Server.is_default` is also true of a schedd that the config names. This one the login chose by itself.
        is_chosen_by_login = self.server.is_default and "schedd" not in options and "pool" not in options
        if local.name:
            return local.name == name and (is_chosen_by_login or not local.is_found_by_name)
        # The local schedd's files are gone while it is down, and out of sight where the programs run in a container.
        # A name with no dot and no @ could not be given to -name anyway.
        may_be_here = self.server.is_local or bool(schedd_identity(local.address)) or not re.search("[.@]", name)
        return may_be_here and is_chosen_by_login and not local.schedd_host

    def _pool(self) -> list[str]:
        return ["-pool", pool] if (pool := self.tools.options.get("pool")) else []

    async def _ads(self, program: str, constraint: str, attributes: str, *options: str) -> list[ads.Ad]:
        output = await self.fetch_json(program, *options, constraint=constraint, attributes=attributes)
        spellings = {name.lower(): name for name in attributes.split(",")}
        return [{spellings.get(name.lower(), name): ad[name] for name in ad} for ad in parse_ads(program, output)]


def _addresses(public: str) -> list[str]:
    """Returns the lasting parts of a schedd's addresses. Its private one is first, as that is the one in its logs."""
    private = re.search(r"[?&]PrivAddr=([^&>]+)", public)
    identities = map(schedd_identity, [private and unquote(private[1]), public])
    return [identity for identity in identities if identity]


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
