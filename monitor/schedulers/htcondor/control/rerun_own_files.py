"""Works out the ads of jobs that the history has dropped, from the submit files that we wrote for their commands.

A busy schedd's history can be shorter than one large table.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from shlex import join, quote

from monitor.model.ids import split_id
from monitor.model.records import Request
from monitor.model.reruns import OldJob, Origin
from monitor.schedulers.htcondor.control import rerun_ads
from monitor.schedulers.htcondor.control.requests import REQUEST_ATTRIBUTES
from monitor.schedulers.htcondor.control.submit_result import SUBMIT_FILE
from monitor.schedulers.htcondor.job_ads import JobAd
from monitor.schedulers.htcondor.schedd import Schedd

_TIMEOUT = 600
_RUN_STATE = re.compile(rerun_ads.RUN_STATE, re.IGNORECASE)
# The dots show condor_submit's progress.
_ATTRIBUTE = re.compile(r"^\.*(\w+) ?= ?(.+)$", re.MULTILINE)


async def work_out(schedd: Schedd, jobs: Sequence[OldJob]) -> dict[str, JobAd]:
    """Returns by its id the ad of each job whose submit file is still there and can be read. It submits nothing."""
    by_origin = defaultdict[str, list[OldJob]](list)
    for old in jobs:
        if old.origin:
            by_origin[old.origin.context.key].append(old)
    if not by_origin:
        return {}
    script = "".join(_dry_run(each[0]) for each in by_origin.values())
    outputs = (await schedd.tools.check_output(script, "condor_submit -dry-run", _TIMEOUT)).split(b"\0")
    found: dict[str, JobAd] = {}
    for each, output in zip(by_origin.values(), outputs, strict=False):
        found |= await asyncio.to_thread(_read, each, output.decode(errors="surrogateescape"), schedd)
    return found


def _origin(old: OldJob) -> Origin:
    assert old.origin
    return old.origin


def _dry_run(old: OldJob) -> str:
    """Returns the script that prints the ads of all the jobs of this one's submit file, or none, and then a NUL."""
    context, spool = _origin(old).context, ["-spool"] if _origin(old).description.options.get("spool") else []
    # What the jobs need is checked later, for those that are to run.
    options = [f"-dry-run:cluster={split_id(old.job.job)[0]}", "-", "-disable", *spool, "-file", "/dev/stdin"]
    # Of a factory it would print no job.
    lines = f"grep -avE '^max_(idle|materialize) ' {quote(f'{context.folder}/{SUBMIT_FILE}')}"
    command = f"cd {quote(context.workdir)} && {lines} | {join(['condor_submit', *options])}"
    return f"""ads=$({{ {command}; }} 2>/dev/null) && printf %s "$ads"; printf '\\0'\n"""


def _read(jobs: Sequence[OldJob], output: str, schedd: Schedd) -> dict[str, JobAd]:
    """Returns the jobs' ads from a dry run, which prints the first whole, and of the others only what differs."""
    blocks = [block for block in re.split(r"\n\.?\n", output) if _ATTRIBUTE.search(block)]
    found = {}
    for old in jobs:
        if old.row < len(blocks):
            lines = _ATTRIBUTE.findall(f"{blocks[0]}\n{blocks[old.row]}")
            ad = JobAd({name.lower(): (name, value) for name, value in lines if not _RUN_STATE.fullmatch(name)})
            if ad.number("ProcId") == old.row:
                _add_what_followed(ad, old, schedd.tools.options.get("time_attribute"))
                found[old.job.job] = ad
    return found


def _add_what_followed(ad: JobAd, old: OldJob, time_attribute: str | None) -> None:
    """Adds what the schedd would have, and any request that a release or an earlier rerun has raised."""
    description = _origin(old).description
    if description.options.get("spool"):
        ad.set("SUBMIT_Iwd", ad.expression("Iwd"))
    if description.max_running:
        ad.set("JobMaterializeLimit", str(description.max_running))
    raised = {}
    for field, ([name, *_], unit) in REQUEST_ATTRIBUTES.items():
        last, first = getattr(old.job.request, field), ad.number(name)
        # The default request for disk follows the size of the input, which the job's record takes for a request.
        if last and last > (first or 0) * unit and (first is not None or field != "disk_bytes"):
            raised[field] = last
    rerun_ads.change_request(ad, Request(**raised), time_attribute)
