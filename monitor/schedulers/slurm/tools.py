"""Runs Slurm's programs so that neither the login's variables nor a job's name can change what they say."""

import re
import secrets
from collections.abc import Sequence
from shlex import join, quote

from monitor.hosts.shell import ScriptResult
from monitor.model.errors import SourceError
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm import records
from monitor.schedulers.slurm.records import SlurmRecord, ToolRow
from monitor.schedulers.tools import USUAL_TIMEOUT, SchedulerTools, error_text

# A word of shell for the name of the login node's own cluster.
LOCAL_CLUSTER = '"$(unset SLURM_CLUSTERS; scontrol show config | sed -n "s/^ClusterName *= //p")"'
# Leaves SLURM_CLUSTERS set only if it names one cluster, as a source is one cluster and ids repeat between them.
_ONE_CLUSTER = 'case $SLURM_CLUSTERS in "" | *,* | [Aa][Ll][Ll]) unset SLURM_CLUSTERS ;; esac\n'
# Most of these variables filter, silently.
_ENVIRONMENT = r"""unset SQUEUE_ALL $(env | LC_ALL=C sed -En 's/^((SQUEUE|SACCT|SCANCEL|SCONTROL)_\w*)=.*/\1/p')
export SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 TZ=UTC LC_ALL=C
"""
# Keeps the first row of each JobID. A row can have many lines, so its separators are counted.
_ONCE_EACH = "{ if (!n) keep = !seen[$1]++; if (keep) print; if (NF) n = (n + NF - 1) % fields }"
_SQUEUE = "the Slurm controller (squeue)"
_SACCT = "Slurm accounting (sacct)"
_CONTROLLER_DOWN = re.compile(r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted")
_DENIED = re.compile(r"permission denied|access denied|not (permitted|allowed|authori[sz]ed)|disabled", re.IGNORECASE)
# The shell's exit codes for a program that may not be run, and for one that is not there.
_NOT_RUNNABLE = (126, 127)


class ControllerDown(SourceError):
    """slurmctld, the daemon that holds the queue, does not answer."""


class AccountingDown(SourceError):
    """slurmdbd, the daemon that holds the accounting, does not answer."""


class RangeTooWide(SourceError):
    """The site's MaxQueryTimeRange is shorter than the span of time that sacct was asked about."""


class SlurmTools:
    """Runs squeue, sacct and Slurm's other programs, and splits what they print into rows."""

    def __init__(self, tools: SchedulerTools) -> None:
        self._tools = tools
        cluster = tools.options.get("cluster")
        self._choose_cluster = f"export SLURM_CLUSTERS={quote(cluster)}\n" if cluster else _ONE_CLUSTER
        self._accounting_fields = records.ACCOUNTING_FIELDS

    async def run(self, script: str, doing: str, timeout: float = USUAL_TIMEOUT) -> ScriptResult:
        """Runs a script with the variables that fix the programs' formats. They must not reach sbatch's jobs."""
        return await self._tools.run(self._choose_cluster + _ENVIRONMENT + script, doing, timeout)

    async def cluster(self) -> str | None:
        """Returns the cluster that the config or SLURM_CLUSTERS chooses, or None for the login node's own."""
        return (await self.run('printf %s "$SLURM_CLUSTERS"', "the shell")).output.decode(errors="replace") or None

    async def queue(self, *selection: str) -> dict[str, SlurmRecord]:
        """Returns the record of each job that these options of squeue select, by its id."""
        # Without --array, squeue merges waiting tasks whatever their states. With it, it can lose a range's last.
        ranges = await self.squeue(["JobArrayID"], *selection)
        rows = await self.squeue(records.QUEUE_FIELDS, "--array", *selection)
        try:
            return records.of_queue(ranges, rows)
        except ValueError as error:
            raise SourceError(f"The answer of squeue is unreadable: {error}.") from None

    async def squeue(self, fields: Sequence[str], *selection: str) -> list[ToolRow]:
        """Returns these fields of the selected jobs. Of rows with the same first field, only the first is kept."""
        separator = _random_separator()
        layout = ",".join(f"{field}:0{separator}" for field in fields)
        command = join(["squeue", "--noheader", "--all", "--local", "--states=all", *selection, f"--Format={layout}"])
        once = f"awk -F {separator} -v fields={len(fields)} {quote(_ONCE_EACH)}"
        result = await self.run(f'{{ {command} || echo "squeue: error: exit $?" >&2; }} | {once}', _SQUEUE)
        # For one unknown id it fails, and for two it doesn't.
        if "Invalid job id specified" in result.errors:
            return []
        # It lists nothing, and exits 0, for a user whose name it can't look up.
        if result.code or re.search("squeue: error: (exit|Invalid user)", result.errors):
            if _CONTROLLER_DOWN.search(result.errors):
                raise ControllerDown(f"The Slurm controller (slurmctld) is down. squeue failed: {slurm_error(result)}")
            raise SourceError(f"squeue failed: {slurm_error(result)}")
        return _rows(result.output, fields, separator, "squeue")

    async def accounting(self, *selection: str) -> list[SlurmRecord]:
        """Returns the record of each run that these options of sacct select, without the fields that it lacks."""
        try:
            return list(records.of_accounting(await self.sacct(self._accounting_fields, *selection)))
        except ValueError as error:
            raise SourceError(f"The answer of sacct is unreadable: {error}.") from None
        except SourceError as error:
            older = records.older_fields(self._accounting_fields)
            if "Invalid field requested" not in str(error) or older == self._accounting_fields:
                raise
            self._accounting_fields = older
            return await self.accounting(*selection)

    async def submit_lines(self, fields: Sequence[str], *selection: str) -> list[ToolRow]:
        """Returns SubmitLine and these fields of the selected jobs. Raises NoHistory if accounting has no such line."""
        try:
            return await self.sacct([*fields, "SubmitLine"], "--allocations", *selection)
        except SourceError as error:
            if "Invalid field requested" in str(error):
                raise NoHistory("Slurm before 21.08 keeps no command line of sbatch") from None
            raise

    async def sacct(self, fields: Sequence[str], *selection: str) -> list[ToolRow]:
        """Returns these fields of the selected runs. Raises NoHistory if accounting is off, or closed to us."""
        separator = _random_separator()
        options = ["--noheader", "--parsable", "--noconvert", "--local", "--duplicates", f"--delimiter={separator}"]
        command = join(["sacct", *options, *selection, f"--format={','.join(fields)}"])
        # Unlike the other programs, sacct ignores this variable.
        command += ' ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}'
        # What the queue has said waits for this.
        result = await self.run(command, _SACCT, timeout=45)
        if result.code in _NOT_RUNNABLE or (_DENIED.search(result.errors) and (result.code or not result.output)):
            raise NoHistory(slurm_error(result))
        if "Too wide of a date range" in result.errors:
            raise RangeTooWide(f"{_SACCT} failed: {slurm_error(result)}")
        if "Problem talking to the database" in result.errors:
            raise AccountingDown(f"Slurm accounting (slurmdbd) is down. sacct failed: {slurm_error(result)}")
        if result.code:
            raise SourceError(f"{_SACCT} failed: {slurm_error(result)}")
        return _rows(result.output, fields, separator, "sacct")


def slurm_error(result: ScriptResult) -> str:
    """Returns what a failed program said, without its name and the word `error` in front."""
    return re.sub(r"^\w+: error: ", "", error_text(result))


def _random_separator() -> str:
    """Returns a separator of fields that no job's name can be made to hold, as the programs escape nothing."""
    return f"@{secrets.token_hex(6)}@"


def _rows(output: bytes, fields: Sequence[str], separator: str, program: str) -> list[ToolRow]:
    *lines, rest = output.decode(errors="replace").split(f"{separator}\n")
    rows: list[ToolRow] = []
    cells: list[str] = []
    # A name that starts with a newline looks like the end of a row.
    for line in lines:
        cells += (f"\n{line}" if cells else line).split(separator)
        if len(cells) == len(fields):
            rows.append(dict(zip(fields, cells, strict=True)))
            cells = []
    if cells or rest.strip():
        raise SourceError(f"The answer of {program} is cut short or unreadable.")
    return rows
