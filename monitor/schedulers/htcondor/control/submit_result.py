"""What a submission made: from condor_submit's own words, or else by asking the schedd."""

import contextlib
import os
import re
from shlex import quote

from monitor.model.control import SubmitContext, SubmitResult
from monitor.model.errors import SourceError
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import number
from monitor.schedulers.htcondor.control.description import KEY_ATTRIBUTE
from monitor.schedulers.htcondor.control.tools import CondorTools

DESCRIPTION = "job.sub"
_PRINTED = (
    "ClusterId|ProcId|JobStatus|JobUniverse|WantParallelScheduling|MaxHosts|QDate|EnteredCurrentStatus|HoldReason|"
    "HoldReasonCode|AcctGroup|JobBatchName|Iwd|UserLog|Out|Err|RequestCpus|RequestGPUs|RequestMemory|RequestDisk|"
    "AllowedExecuteDuration|AllowedJobDuration"
)
_SPELLINGS = {name.lower(): name for name in _PRINTED.split("|")}
FILTER = f"LC_ALL=C grep -aiE '^(\\*\\* Proc |({_PRINTED}) = )'"
NODE_MARK = "#pArAlLeLnOdE#"
# The names of the files beside a DAG that were not there before it, each ended by a NUL.
_DAG_FILES = "dag-files"
_DAG_SUFFIXES = "condor.sub dagman.log dagman.out lib.out lib.err nodes.log metrics"
_SCHEDULER_UNIVERSE = 7


def note_new_dag_files(ticket: SubmitContext, dag: str) -> str:
    """A script. The list is kept on the host too, in case the reply is lost."""
    stem = quote(os.path.normpath(os.path.join(ticket.workdir, dag)))
    return (
        f"for end in {_DAG_SUFFIXES}; do [ -e {stem}.$end -o -h {stem}.$end ] || printf '%s\\0' {stem}.$end; done "
        f"| tee {quote(f'{ticket.folder}/{_DAG_FILES}')}"
    )


def read(ticket: SubmitContext, output: bytes) -> SubmitResult:
    files, _, printed = output.rpartition(b"\0")
    found = [_ad(block) | {"Owner": ticket.user} for block in printed.decode(errors="replace").split("** Proc ")[1:]]
    if not found:
        # As for a factory, whose jobs don't exist yet.
        raise SourceError("condor_submit named no job.")
    return _receipt(ticket, [], found, [], files)


async def find(tools: CondorTools, ticket: SubmitContext) -> SubmitResult | None:
    question = f'{KEY_ATTRIBUTE} =?= "{ticket.key}" && Owner =?= "{ticket.user}"', f"{ads.ATTRIBUTES},MaxHosts"
    # In the order that jobs move, so that none slips between two answers.
    factories = await tools.query(["condor_q", "-allusers", "-factory"], *question)
    queue = await tools.queue(*question)
    try:
        history = await tools.history(*question)
    except SourceError:
        # Some pools keep none. The queue is then proof enough that there are jobs, but not that there are none.
        if not (factories or queue):
            raise
        history = []
    if not (factories or queue or history):
        return None
    files = b""
    if any(number(ad, "JobUniverse") == _SCHEDULER_UNIVERSE for ad in queue + history):
        files = (await tools.run(f"cat {quote(f'{ticket.folder}/{_DAG_FILES}')}", "cat")).output
    return _receipt(ticket, factories, queue, history, files)


def _receipt(
    ticket: SubmitContext, factories: list[ads.Ad], queue: list[ads.Ad], history: list[ads.Ad], dag_files: bytes
) -> SubmitResult:
    everything = factories + queue + history
    observed = [ads.observe(ad, "queue", ticket.time) for ad in queue]
    observed += [ads.observe(ad, "history", ticket.time) for ad in history]
    files = [f"{ticket.folder}/{name}" for name in (DESCRIPTION, "job.log", _DAG_FILES)]
    files += [name.decode(errors="replace") for name in dag_files.split(b"\0") if name]
    files += [
        path.replace(NODE_MARK, str(node))
        for ad in everything
        for path in (str(ad.get("Out")), str(ad.get("Err")))
        if NODE_MARK in path and os.path.dirname(path) == ticket.folder
        for node in range(number(ad, "MaxHosts") or 1)
    ]
    return SubmitResult(
        clusters=sorted({cluster for ad in everything if (cluster := number(ad, "ClusterId"))}),
        ads=[seen for seen in observed if seen],
        factories=[factory for ad in factories if (factory := ads.factory(ad, ticket.time))],
        logs=sorted({path for ad in everything for path in ads.logs(ad)}),
        files=files,
    )


def _ad(block: str) -> ads.Ad:
    """Leaves out expressions. In this form of an ad, a backslash escapes nothing but a quote."""
    ad: ads.Ad = {}
    for name, value in re.findall(r"^(\w+) = (.*)$", block, re.MULTILINE):
        name = _SPELLINGS.get(name.lower(), name)
        if re.fullmatch(r'"(?:[^"]|(?<=\\)")*"', value):
            ad[name] = value[1:-1].replace('\\"', '"')
        elif value == "true":
            ad[name] = True
        else:
            with contextlib.suppress(ValueError):
                ad[name] = int(value)
    return ad
