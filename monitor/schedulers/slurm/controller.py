"""Submit to a Slurm cluster, and act on its jobs."""

import contextlib
import posixpath
import re
from collections.abc import Mapping
from shlex import quote

from monitor.hosts.programs import SchedulerPrograms
from monitor.hosts.shell import Shell
from monitor.model.control import (
    ActionResult,
    Analysis,
    BulkAction,
    JobDescription,
    OutputLocation,
    OutputStream,
    SubmitContext,
    SubmitPlan,
    SubmitResult,
)
from monitor.model.errors import SourceError, UsageError
from monitor.model.records import Job
from monitor.schedulers.slurm import actions, filenames, pending_reasons, sbatch, values
from monitor.schedulers.slurm.accounting import utc
from monitor.schedulers.slurm.observations import is_still, observe
from monitor.schedulers.slurm.tools import NoAccounting, SlurmTools

_HEAD_BYTES = 65536
# Prints a file's start, then exits 0 if it is a program, 1 if it is some other file, and 2 if there is none.
_LOOK = """cd {workdir} || exit 2
if [ -f {file} ]; then head -c {bytes} -- {file}; [ -x {file} ]; else command -v -- {word} >/dev/null || exit 2; fi"""


class SlurmController:
    submit_fields = sbatch.FIELDS
    action_fields = actions.FIELDS

    def __init__(self, programs: SchedulerPrograms, shell: Shell) -> None:
        self._tools = SlurmTools(programs, shell)

    async def plan(self, submission: JobDescription, ticket: SubmitContext) -> SubmitPlan:
        if submission.file is None:
            return sbatch.for_command(submission.command, submission, ticket)
        return await self._plan_for(submission.file, submission, ticket)

    async def _plan_for(self, word: str, submission: JobDescription, ticket: SubmitContext) -> SubmitPlan:
        path = posixpath.join(".", word)
        look = _LOOK.format(workdir=quote(ticket.workdir), file=quote(path), word=quote(word), bytes=_HEAD_BYTES)
        result = await self._tools.run(look, "the look at the batch script")
        if result.output.removeprefix(b"\xef\xbb\xbf").startswith(b"#!"):
            return sbatch.for_script(result.output.decode(errors="replace"), submission, ticket)
        if result.code == 0:
            return sbatch.for_command([path if result.output else word, *submission.arguments], submission, ticket)
        if result.code == 1:
            raise UsageError(f"{word} is no batch script: its first line must start with #!, as in #!/bin/bash.")
        raise UsageError(f"There is no file {word} in {ticket.workdir}, and no such program on the PATH.")

    async def receipt(self, submission: JobDescription, ticket: SubmitContext, output: bytes) -> SubmitResult:
        # A site's wrapper or filter may print more than the id.
        if not (ids := re.findall(rb"^(\d+)(?:;\S+)?$", output, re.MULTILINE)):
            raise SourceError("sbatch printed no job id.")
        return await self._receipt(int(ids[-1]), ticket)

    async def find(self, submission: JobDescription, ticket: SubmitContext) -> SubmitResult | None:
        user = f"--user={ticket.user}"
        rows = await self._tools.squeue(["JobArrayID", "State", "NodeList", "Command", "Comment"], user)
        rows = [row | {"JobID": row["JobArrayID"]} for row in rows if ticket.key in row["Command"] + row["Comment"]]
        if not rows:
            with contextlib.suppress(NoAccounting):
                since = f"--starttime={utc(int(ticket.time) - 60)}"
                rows = await self._tools.sacct(["JobID", "State", "NodeList", "SubmitLine"], "-X", user, since)
                rows = [row for row in rows if ticket.key in row["SubmitLine"]]
        # When sbatch refuses a job that no node fits, Slurm keeps a failed record of it.
        ids = [row["JobID"] for row in rows if row["State"] != "FAILED" or values.nodes(row["NodeList"])]
        return await self._receipt(min(int(re.split("[_+]", job)[0]) for job in ids), ticket) if ids else None

    async def _receipt(self, number: int, ticket: SubmitContext) -> SubmitResult:
        receipt = SubmitResult(clusters=[number], ads=[], files=[sbatch.script_path(ticket)])
        # The jobs exist whether or not they can be listed now, and a poll will find them.
        with contextlib.suppress(SourceError):
            queue = await self._tools.queue(f"--jobs={number}")
            ads = (observe(record, [], "queue", None, int(ticket.time)) for record in queue.values())
            receipt.ads = [ad for ad in ads if ad]
        return receipt

    async def act(self, order: BulkAction) -> Mapping[str, ActionResult]:
        return await actions.act(self._tools, order)

    async def why(self, job: Job) -> Analysis:
        return await pending_reasons.explain(self._tools, job)

    async def output(self, job: Job, stream: OutputStream) -> OutputLocation:
        path = getattr(job, stream)
        if path is None and job.ended_at is None:
            # The name can depend on what is settled only when the job starts.
            record = (await self._tools.queue(f"--jobs={job.job.partition('+')[0]}")).get(job.job)
            path = filenames.outputs(record).get(stream) if record and is_still(job, record) else None
        return OutputLocation(path)
