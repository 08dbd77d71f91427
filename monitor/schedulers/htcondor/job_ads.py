"""Reads job ads with each attribute's expression as HTCondor writes it, which is the form that it takes back.

JSON loses that form: it escapes the strings inside an expression a second time, and rewrites lists.
"""

import asyncio
import re
from collections.abc import Sequence
from shlex import quote

from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.schedulers.htcondor import constraints
from monitor.schedulers.htcondor.poll.history import REMOTE_SCAN
from monitor.schedulers.htcondor.schedd import HISTORY, HISTORY_SCAN, QUEUE, Schedd, is_same_job
from monitor.schedulers.tools import error_text

# The attributes that `find` needs.
IDENTITY = "ClusterId,ProcId,Owner,QDate,EnteredCurrentStatus,JobMaterializeDigestFile"
_TIMEOUT = 600
_END = "end"
# The jobs of a cluster share most of their lines, so a line that has been printed is given by its number.
_ONCE_EACH = "{ if ($0 in seen) print seen[$0]; else { seen[$0] = count++; print } }"
# A backslash escapes only a quote, and not the one that ends the line.
_STRING = re.compile(r'"((?:[^"]|(?<=\\)")*)"')


class JobAd:
    """The attributes of one job. A name has no letter case, and a byte that is not UTF-8 is a surrogate."""

    __slots__ = ("attributes",)

    def __init__(self, attributes: dict[str, tuple[str, str]]) -> None:
        # By the name in lower case: the name as it was spelled, and the expression.
        self.attributes = attributes

    def __contains__(self, name: object) -> bool:
        return self.expression(str(name)) != "undefined"

    @property
    def id(self) -> str:
        """The job's id, such as 12.3."""
        return f"{self.expression('ClusterId')}.{self.expression('ProcId')}"

    def expression(self, name: str) -> str:
        """Returns an attribute's expression, which is `undefined` for one that is absent."""
        return self.attributes.get(name.lower(), ("", "undefined"))[1]

    def text(self, name: str) -> str:
        """Returns an attribute that is a plain string, or else empty text."""
        match = _STRING.fullmatch(self.expression(name))
        return match[1].replace('\\"', '"') if match else ""

    def number(self, name: str) -> int | None:
        """Returns an attribute that is a plain whole number, or else None."""
        value = self.expression(name)
        return int(value) if re.fullmatch(r"-?[0-9]{1,18}", value) else None

    def set(self, name: str, expression: str) -> None:
        """Gives an attribute an expression."""
        self.attributes[name.lower()] = name, expression

    def drop(self, *names: str) -> None:
        """Deletes these attributes, if the ad has them."""
        for name in names:
            self.attributes.pop(name.lower(), None)

    def is_submitted_with(self, job: Job) -> bool:
        """Returns whether this ad from a job's cluster is of the same submit, and not of another use of the id."""
        identity = {"QDate": self.number("QDate")}
        identity |= {"JobMaterializeDigestFile": None} if "JobMaterializeDigestFile" in self else {}
        return is_same_job(job, identity) and job.owner in (None, self.text("Owner"))


async def read(
    schedd: Schedd, program: str, constraint: str, *options: str, attributes: str = "", unwanted: str = ""
) -> list[JobAd]:
    """Returns the ads that match, from condor_q or condor_history.

    They have only `attributes` if those are given, and none whose name matches `unwanted`, a pattern for `grep -E`.
    """
    options += ("-allusers",) if program == QUEUE else ()
    options += ("-attributes", attributes) if attributes else ()
    command = schedd.command(program, "-long", *options, constraint=constraint)
    # sh has no pipefail, and condor_q prints nothing both for an empty queue and when the schedd is down.
    script = f"{{ {command} && printf '\\n{_END}\\n'; }}"
    script += f" | LC_ALL=C grep -aviE {quote(f'^({unwanted}) = ')}" if unwanted else ""
    result = await schedd.tools.run(f"{script} | LC_ALL=C awk {quote(_ONCE_EACH)}", program, _TIMEOUT)
    if not result.output.endswith(f"\n{_END}\n".encode()):
        raise SourceError(f"{program} failed: {error_text(result)}")
    return await asyncio.to_thread(parse, result.output)


def parse(output: bytes) -> list[JobAd]:
    """Parses ads that each end in an empty line, in which a number stands for an earlier line."""
    found, attributes = [], dict[str, tuple[str, str]]()
    distinct: list[tuple[str, tuple[str, str]]] = []
    for line in output.split(b"\n"):
        if not line.isdigit():
            name, _, expression = line.decode(errors="surrogateescape").partition(" = ")
            distinct.append((name.lower(), (name, expression)))
        key, attribute = distinct[int(line) if line.isdigit() else -1]
        if attribute[1]:
            attributes[key] = attribute
        elif attributes:
            found.append(JobAd(attributes))
            attributes = {}
    return found


async def find(schedd: Schedd, jobs: Sequence[Job], *, attributes: str = "", unwanted: str = "") -> dict[str, JobAd]:
    """Returns by its id the ad of each job that the queue or the history has, with at most three commands."""
    # In the order that jobs move. The whole of a large history takes minutes, and most jobs are among its newest.
    whole = ("-scanlimit", str(REMOTE_SCAN)) if schedd.remote_name else ()
    places = [(QUEUE, ()), (HISTORY, ("-scanlimit", str(HISTORY_SCAN))), (HISTORY, whole)]
    found: dict[str, JobAd] = {}
    for program, options in places:
        if left := {job.job: job for job in jobs if job.job not in found}:
            constraint = constraints.covering_jobs([split_id(each) for each in left])
            listed = await read(schedd, program, constraint, *options, attributes=attributes, unwanted=unwanted)
            found |= await asyncio.to_thread(_by_job, left, listed)
    return found


def _by_job(jobs: dict[str, Job], listed: list[JobAd]) -> dict[str, JobAd]:
    """Returns the ad of each job that has one. Of two uses of an id that are close in time, it is the later."""
    found = {}
    for ad in sorted(listed, key=lambda ad: ad.number("QDate") or 0):
        job = jobs.get(ad.id)
        if job and ad.is_submitted_with(job) and not _is_from_before(ad, job):
            found[job.job] = ad
    return found


def _is_from_before(ad: JobAd, job: Job) -> bool:
    """Returns whether the ad's job had its last change before this job was submitted."""
    changed = ad.number("EnteredCurrentStatus")
    return bool(
        job.submitted_at and changed and changed < job.submitted_at.timestamp() - constraints.CLOCK_SLACK_SECONDS
    )
