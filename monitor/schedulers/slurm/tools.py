"""Run Slurm's programs so that neither the login's variables nor a job's name can change what they say."""

import re
import secrets
from collections.abc import Sequence
from shlex import join, quote

from monitor.hosts.programs import SchedulerPrograms, first_line
from monitor.hosts.shell import ScriptResult, Shell
from monitor.model.errors import SourceError
from monitor.schedulers.slurm import records
from monitor.schedulers.slurm.records import SlurmRecord, ToolRow

# Most of these variables filter, silently. sacct ignores SLURM_CLUSTERS, and so would speak of other jobs than squeue.
_ENVIRONMENT = r"""unset SLURM_CLUSTERS $(env | LC_ALL=C sed -En 's/^((SQUEUE|SACCT|SCANCEL|SCONTROL)_\w*)=.*/\1/p')
export SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 TZ=UTC LC_ALL=C
"""
# Keeps the first row of each JobID. A row can have many lines, so its separators are counted.
_ONCE_EACH = "{ if (!n) keep = !seen[$1]++; if (keep) print; if (NF) n = (n + NF - 1) % fields }"
_SQUEUE, _SACCT = "the Slurm controller (squeue)", "Slurm accounting (sacct)"
_CONTROLLER_DOWN = re.compile(r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted")


class NoAccounting(Exception):
    """The cluster keeps none, as opposed to its being down."""


class ControllerDown(SourceError):
    pass


class AccountingDown(SourceError):
    pass


class SlurmTools:
    def __init__(self, programs: SchedulerPrograms, shell: Shell) -> None:
        self._programs, self._shell = programs, shell
        self._accounting_fields = list(records.ACCOUNTING_FIELDS)

    async def run(self, script: str, doing: str, timeout: float = 120) -> ScriptResult:
        return await self._programs.run(self._shell, _ENVIRONMENT + script, doing=doing, timeout=timeout)

    async def queue(self, *which: str) -> dict[str, SlurmRecord]:
        """Without --array, squeue merges waiting tasks whatever their states. With it, it can lose a range's last."""
        ranges = await self.squeue(["JobArrayID"], *which)
        rows = await self.squeue(records.QUEUE_FIELDS, "--array", *which)
        try:
            return records.of_queue(ranges, rows)
        except ValueError as error:
            raise SourceError(f"The answer of squeue is unreadable: {error}.") from None

    async def squeue(self, fields: Sequence[str], *which: str) -> list[ToolRow]:
        """Of rows with the same first field, only the first is sent."""
        mark = _separator()
        layout = ",".join(f"{field}:0{mark}" for field in fields)
        command = join(["squeue", "--noheader", "--all", "--local", "--states=all", *which, f"--Format={layout}"])
        once = f"awk -F {mark} -v fields={len(fields)} {quote(_ONCE_EACH)}"
        result = await self.run(f'{{ {command} || echo "squeue: error: exit $?" >&2; }} | {once}', _SQUEUE)
        # For one unknown id it fails, and for two it doesn't.
        if "Invalid job id specified" in result.errors:
            return []
        # It lists nothing, and exits 0, for a user whose name it can't look up.
        if result.code or re.search("squeue: error: (exit|Invalid user)", result.errors):
            self._programs.forget()
            if _CONTROLLER_DOWN.search(result.errors):
                raise ControllerDown(f"The Slurm controller (slurmctld) is down. squeue failed: {complaint(result)}")
            raise SourceError(f"squeue failed: {complaint(result)}")
        return _rows(result.output, fields, mark, "squeue")

    async def accounting(self, *which: str) -> list[SlurmRecord]:
        try:
            return list(records.of_accounting(await self.sacct(self._accounting_fields, *which)))
        except ValueError as error:
            raise SourceError(f"The answer of sacct is unreadable: {error}.") from None
        except SourceError as error:
            older = [field for field in self._accounting_fields if field not in records.NEWER_FIELDS]
            if "Invalid field requested" not in str(error) or older == self._accounting_fields:
                raise
            self._accounting_fields = older
            return await self.accounting(*which)

    async def sacct(self, fields: Sequence[str], *which: str) -> list[ToolRow]:
        mark = _separator()
        options = ["--noheader", "--parsable", "--noconvert", "--local", "--duplicates", f"--delimiter={mark}"]
        command = join(["sacct", *options, *which, f"--format={','.join(fields)}"])
        # What the queue has said waits for this.
        result = await self.run(command, _SACCT, timeout=45)
        if "accounting storage is disabled" in result.errors or result.code == 127:
            raise NoAccounting
        if "Problem talking to the database" in result.errors:
            raise AccountingDown(f"Slurm accounting (slurmdbd) is down. sacct failed: {complaint(result)}")
        if result.code:
            raise SourceError(f"{_SACCT} failed: {complaint(result)}")
        return _rows(result.output, fields, mark, "sacct")


def complaint(result: ScriptResult) -> str:
    return re.sub(r"^\w+: error: ", "", first_line(result.errors)) or f"exit {result.code}"


def _separator() -> str:
    """Nothing is escaped, so fields end with what no job's name can be made to hold."""
    return f"@{secrets.token_hex(6)}@"


def _rows(output: bytes, fields: Sequence[str], mark: str, program: str) -> list[ToolRow]:
    *lines, rest = output.decode(errors="replace").split(f"{mark}\n")
    rows: list[ToolRow] = []
    cells: list[str] = []
    # A name that starts with a newline looks like the end of a row.
    for line in lines:
        cells += (f"\n{line}" if cells else line).split(mark)
        if len(cells) == len(fields):
            rows.append(dict(zip(fields, cells, strict=True)))
            cells = []
    if cells or rest.strip():
        raise SourceError(f"The answer of {program} is cut short or unreadable.")
    return rows
