"""Runs PBS's programs so that neither the login's time zone nor a job's text can change what they say.

qstat's JSON is not always valid, and one job can spoil all of it. So everything is asked for as delimited values,
in which each job has one line of its own.
"""

import asyncio
import re
import time
from collections.abc import Iterable, Sequence
from shlex import join, quote

from monitor.hosts.shell import ScriptResult
from monitor.model.errors import SourceError
from monitor.schedulers.pbs import records, values
from monitor.schedulers.pbs.records import Attributes, Listing
from monitor.schedulers.tools import USUAL_TIMEOUT, SchedulerTools, error_text

# PBS prints a control character in a value as two others, so no value can hold this one.
_DELIMITER = "\x1f"
_FORMAT = f"-F dsv -D {quote(_DELIMITER)}"
# qstat prints times in the zone of whoever asks, and does not name it. Ids have brackets, which are no patterns.
_ENVIRONMENT = "export TZ=UTC LC_ALL=C; set -f\n"
# Runs a command once for some 50,000 ids.
XARGS = "xargs -r -s 1000000"
# Keeps the attributes that we read. The rest of a job's variables, which may be secrets, stays on the host.
_KEEP_WANTED = rf"""BEGIN {{ split("{" ".join(records.ATTRIBUTES)}", names, " "); for (n in names) wanted[names[n]]
    split("{" ".join(records.VARIABLES)}", variables, " ") }}
{{ line = $1
    for (f = 2; f <= NF; f++) {{
        name = substr($f, 1, index($f, "=") - 1)
        if (name in wanted) line = line FS $f
        else if (name == "Variable_List") for (v in variables)
            if (match($f, "(^Variable_List=|[^\\\\],)" variables[v] "=([^,\\\\]|\\\\.)*")) {{
                found = substr($f, RSTART, RLENGTH); line = line FS substr(found, index(found, variables[v]))
            }}
    }}
    print line }}"""
_ESCAPE = re.compile(r"\\([\\nf])")
_ESCAPED = {"\\": "\\", "n": "\n", "f": "\f"}
_NOT_LISTED = re.compile(r"qstat: .*(Unknown Job Id|Job has finished).*")
SERVER_DOWN = "cannot connect to server|Connection refused"
# How long PBS keeps an ended job, unless the site says otherwise.
_USUAL_HISTORY_SECONDS = 14 * 86400


class Server:
    """The settings of a PBS server."""

    def __init__(self, name: str, attributes: Attributes) -> None:
        self.name, self.attributes = name, attributes
        # How long it keeps an ended job. It is 0 with job history off.
        self.history_seconds = 0
        if attributes.get("job_history_enable") == "True":
            duration = values.seconds(attributes.get("job_history_duration"))
            self.history_seconds = _USUAL_HISTORY_SECONDS if duration is None else duration


class PbsTools:
    """Runs qstat, qselect and PBS's other programs, and splits what they print into attributes."""

    def __init__(self, tools: SchedulerTools) -> None:
        self._tools = tools

    async def run(self, script: str, doing: str, timeout: float = USUAL_TIMEOUT) -> ScriptResult:
        """Runs a script with the variables that fix the programs' formats. They must not reach qsub's jobs."""
        return await self._tools.run(_ENVIRONMENT + script, doing, timeout)

    async def server(self) -> Server:
        """Returns the server's settings. Raises SourceError if it is down, or if qstat is another scheduler's."""
        result = await self.run(f"qstat -B -f {_FORMAT}", "the PBS server (qstat)")
        if not result.code and (servers := _read(result.output, "Server: ")):
            return Server(*next(iter(servers.items())))
        version = (await self.run("qstat --version 2>&1", "qstat")).output.decode(errors="replace")
        if torque := re.match(r"version: (\S+)", version, re.IGNORECASE):
            raise SourceError(
                f"This is Torque {torque[1][:20]}, which is not supported. The scheduler `pbs` is for OpenPBS and "
                "PBS Professional."
            )
        if "pbs_version" not in version:
            raise SourceError(f"This qstat is not that of OpenPBS or PBS Professional: {error_text(result)}")
        raise _failure("qstat", result)

    async def queues(self) -> dict[str, Attributes]:
        """Returns each queue's settings by its name."""
        result = await self.run(f"qstat -Q -f {_FORMAT}", "the PBS server (qstat)")
        if result.code:
            raise _failure("qstat", result)
        return _read(result.output, "Queue: ")

    async def nodes(self) -> dict[str, Attributes]:
        """Returns each host's attributes by its name."""
        result = await self.run(f"pbsnodes -a {_FORMAT}", "the PBS server (pbsnodes)")
        if result.code and "no node list" not in result.errors:
            raise _failure("pbsnodes", result)
        return _read(result.output, "Name=")

    async def select(self, users: Sequence[str] | None, *selection: str, subjobs: bool = True) -> Listing:
        """Lists those jobs of these users, or with None of everyone, that these options of qselect select."""
        # With -u, qstat prints only a table.
        qselect = join(["qselect", *(["-u", ",".join(users)] if users else []), *selection])
        return await self._list(f"ids=$({qselect}) || exit", history="-x" in selection, subjobs=subjobs)

    async def jobs(
        self, ids: Iterable[str], *, history: bool = False, subjobs: bool = True, whole: bool = False
    ) -> Listing:
        """Lists those of these jobs and arrays that the server has. With `history` that includes the ended ones.

        With `whole` they have all their attributes, and so their variables.
        """
        return await self._list(f"ids={quote(' '.join(ids))}", history=history, subjobs=subjobs, whole=whole)

    async def _list(self, set_ids: str, *, history: bool, subjobs: bool, whole: bool = False) -> Listing:
        # With -E it asks for all the ids in one request.
        qstat = f"qstat -E -f{' -x' * history}{' -t' * subjobs} {_FORMAT}"
        listing = f'{{ printf "%s\\n" $ids | {XARGS} {qstat}; echo "exit $?"; }}'
        script = f"{set_ids}\n{listing}" + ("" if whole else f" | awk -F {quote(_DELIMITER)} {quote(_KEEP_WANTED)}")
        result = await self.run(script, "the PBS server (qstat)")
        if result.code:
            raise _failure("qselect", result)
        if not result.output.endswith(b"exit 0\n"):
            # A job can leave between the two programs. xargs exits 123 if qstat itself exited with an error.
            errors = [line for line in result.errors.splitlines() if not _NOT_LISTED.fullmatch(line)]
            if errors or not result.errors or not result.output.endswith(b"exit 123\n"):
                raise _failure("qstat", ScriptResult(1, b"", "\n".join(errors)))
        return await asyncio.to_thread(lambda: Listing(_read(result.output, "Job Id: ")))


def since_option(attribute: str, moment: float) -> str:
    """Returns the option of qselect for the jobs that were created ("c") or last changed ("m") from a time on."""
    return f"-t{attribute}.ge.{time.strftime('%Y%m%d%H%M.%S', time.gmtime(moment))}"


def _failure(program: str, result: ScriptResult) -> SourceError:
    said = error_text(result).removeprefix(f"{program}: ")
    is_down = re.search(SERVER_DOWN, result.errors)
    return SourceError(f"{'The PBS server is down. ' if is_down else ''}{program} failed: {said}")


def _read(output: bytes, heading: str) -> dict[str, Attributes]:
    """Returns the attributes in each line that starts with the heading, by the name that follows that."""
    found = {}
    for line in output.decode(errors="replace").split("\n"):
        if line.startswith(heading):
            text = _ESCAPE.sub(lambda match: _ESCAPED[match[1]], line.removeprefix(heading))
            name, *fields = text.split(_DELIMITER)
            found[name] = dict(field.partition("=")[::2] for field in fields)
    return found
