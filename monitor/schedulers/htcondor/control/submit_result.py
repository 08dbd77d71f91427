"""Learns which jobs a submit made: from what condor_submit printed, or else by asking the schedd."""

import contextlib
import os
import re
import time
from shlex import quote

from monitor.model.control import SubmitContext, SubmitFailure, SubmitResult
from monitor.model.errors import SourceError
from monitor.schedulers.controller import OnlyQueueSearched
from monitor.schedulers.htcondor import ads, constraints
from monitor.schedulers.htcondor.arguments import WRAPPER
from monitor.schedulers.htcondor.classads import number
from monitor.schedulers.htcondor.schedd import Schedd

# The submit file that is written for a command.
SUBMIT_FILE = "job.sub"
# The values of a table's rows, which that file reads.
ITEMS_FILE = "items"
_PRINTED = (
    "ClusterId|ProcId|JobStatus|JobUniverse|WantParallelScheduling|MaxHosts|QDate|EnteredCurrentStatus|HoldReason|"
    "HoldReasonCode|AcctGroup|JobBatchName|Iwd|UserLog|Out|Err|RequestCpus|RequestGPUs|RequestMemory|RequestDisk|"
    "AllowedExecuteDuration|AllowedJobDuration|MaxRuntime|JobFlavour|RequestRuntime|JOB_EXPECTED_MAX_LIFETIME|"
    "Cmd|Args|Arguments|JobSuccessExitCode"
)
_SPELLINGS = {name.lower(): name for name in _PRINTED.split("|")}
# Keeps the lines of `condor_submit -verbose` that `read` needs.
OUTPUT_FILTER = f"LC_ALL=C grep -aiE '^(\\*\\* Proc |({_PRINTED}) = )'"
# What stands for the node's number in a parallel job's paths.
NODE_MARK = "#pArAlLeLnOdE#"
# The names of the files beside a DAG that were not there before it, each ended by a NUL.
_DAG_FILES = "dag-files"
_DAG_SUFFIXES = "condor.sub dagman.log dagman.out lib.out lib.err nodes.log metrics"
_SCHEDULER_UNIVERSE = 7
# The hold of a job whose input is being sent to the spool.
_SPOOLING = 16
# So few jobs end within this time that a search of the history covers them all.
_SURELY_IN_HISTORY_SECONDS = 300
_UNSENT = re.compile(r"ERROR: (Failed to connect to (local )?queue manager|Can't find address of (local )?schedd)")
# The jobs are made by one commit. A schedd that refuses it says why, on a further line.
_UNCLEAR = re.compile(r"ERROR: Failed to (commit job submission into the queue\.(?!\s*ERROR: \S)|spool job files)")


def note_new_dag_files(context: SubmitContext, dag: str) -> str:
    """Returns a script that lists the DAG's files that don't exist yet, and saves the list for a lost reply."""
    stem = quote(os.path.normpath(os.path.join(context.workdir, dag)))
    return (
        f"for end in {_DAG_SUFFIXES}; do [ -e {stem}.$end -o -h {stem}.$end ] || printf '%s\\0' {stem}.$end; done "
        f"| tee {quote(f'{context.folder}/{_DAG_FILES}')}"
    )


def read(context: SubmitContext, output: bytes) -> SubmitResult:
    """Returns the jobs that the submit script printed. Raises SourceError if it printed none."""
    files, _, printed = output.rpartition(b"\0")
    found = [
        _parse_ad(block) | {"Owner": context.user} for block in printed.decode(errors="replace").split("** Proc ")[1:]
    ]
    if not found:
        # As for a factory, whose jobs don't exist yet.
        raise SourceError("condor_submit named no job.")
    for ad in found:
        if ad.get("HoldReasonCode") == _SPOOLING:
            # The schedd writes its log in the spool, and not at this path.
            ad.pop("UserLog", None)
    return _result(context, [], found, [], files)


def judge_failure(errors: str) -> SubmitFailure | None:
    """Says what condor_submit's stderr shows about the jobs, or returns None if it has none of the telling words."""
    if _UNSENT.search(errors):
        return SubmitFailure.UNSENT
    return SubmitFailure.UNCLEAR if _UNCLEAR.search(errors) else None


async def find(schedd: Schedd, context: SubmitContext) -> SubmitResult | None:
    """Returns the jobs and factories that carry the context's key, or None if there are none."""
    constraint = constraints.submitted_with_key(context.key, context.user)
    attributes = f"{ads.ATTRIBUTES},MaxHosts"
    # In the order that jobs move, so that none slips between two answers.
    factories = await schedd.queue(constraint, attributes, "-factory")
    queue = await schedd.queue(constraint, attributes)
    try:
        history = await schedd.history(constraint, attributes)
    except SourceError as error:
        # Some pools keep none. The queue is then proof enough that there are jobs, but not that there are none.
        if not (factories or queue):
            raise OnlyQueueSearched(str(error)) from None
        history = []
    if not (factories or queue or history):
        is_old = time.time() > context.time + _SURELY_IN_HISTORY_SECONDS
        if is_old and not await schedd.history_goes_back_to(context.time):
            raise OnlyQueueSearched("too many jobs have ended since")
        return None
    files = b""
    if any(number(ad, "JobUniverse") == _SCHEDULER_UNIVERSE for ad in queue + history):
        files = (await schedd.tools.run(f"cat {quote(f'{context.folder}/{_DAG_FILES}')}", "cat")).output
    return _result(context, factories, queue, history, files)


def _result(
    context: SubmitContext, factories: list[ads.Ad], queue: list[ads.Ad], history: list[ads.Ad], dag_files: bytes
) -> SubmitResult:
    everything = factories + queue + history
    observed = [ads.observe(ad, "queue", context.time) for ad in queue]
    observed += [ads.observe(ad, "history", context.time) for ad in history]
    files = [f"{context.folder}/{name}" for name in (SUBMIT_FILE, ITEMS_FILE, WRAPPER, "job.log", _DAG_FILES)]
    files += [name.decode(errors="replace") for name in dag_files.split(b"\0") if name]
    files += [
        path.replace(NODE_MARK, str(node))
        for ad in everything
        for path in (str(ad.get("Out")), str(ad.get("Err")))
        if NODE_MARK in path and os.path.dirname(path) == context.folder
        for node in range(number(ad, "MaxHosts") or 1)
    ]
    return SubmitResult(
        clusters=sorted({cluster for ad in everything if (cluster := number(ad, "ClusterId"))}),
        ads=[observation for observation in observed if observation],
        factories=[factory for ad in factories if (factory := ads.factory(ad, context.time))],
        logs=sorted({path for ad in everything for path in ads.logs(ad)}),
        files=files,
    )


def _parse_ad(block: str) -> ads.Ad:
    """Parses an ad that condor_submit printed, but for its expressions. A backslash escapes only a quote there."""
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
