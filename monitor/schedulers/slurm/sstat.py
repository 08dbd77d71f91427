"""Asks sstat what a running job is using."""

import re
from datetime import UTC, datetime
from shlex import join

from monitor.model.errors import SourceError
from monitor.model.records import Job
from monitor.model.samples import Sample
from monitor.schedulers.slurm import values
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.tools import LOCAL_CLUSTER, SlurmTools, slurm_error

_SECONDS = 30
_OTHER_CLUSTER = 96
# sstat takes no cluster, and on the login node's own the same number is another job's.
_CHECK_CLUSTER = f'[ -z "$SLURM_CLUSTERS" ] || [ "$SLURM_CLUSTERS" = {LOCAL_CLUSTER} ] || exit {_OTHER_CLUSTER}\n'
# A step that has not been measured yet can show the largest number of 64 bits, or of 63.
_MOST_BYTES = 2**60
_MOST_CORES = 2**24


async def sample_now(slurm: SlurmTools, job: Job) -> Sample | None:
    """Returns what a job's running steps are using together, or None if Slurm has no figures for them."""
    record = (await slurm.queue(f"--jobs={job.job.partition('+')[0]}")).get(job.job)
    if not (record and record.is_of(job) and record.number and record.started) or record.is_over:
        return None
    options = ["--noheader", "--parsable2", "--noconvert", "--allsteps", f"--jobs={record.number}"]
    call = join(["sstat", *options, "--format=JobID,TRESUsageInTot,TRESUsageOutTot"])
    result = await slurm.run(f"{_CHECK_CLUSTER}{call} && date +%s", "sstat", _SECONDS)
    if result.code == _OTHER_CLUSTER:
        raise SourceError("sstat shows only jobs of the login node's own cluster, and this source follows another.")
    if "Invalid user id" in result.errors:
        raise SourceError(f"Slurm shows what a running job is using only to its owner, {job.owner}.")
    if result.code:
        raise SourceError(f"sstat failed: {slurm_error(result).rstrip('.')}.")
    return read_sample(result.output.decode(errors="replace"), record)


def read_sample(output: str, record: SlurmRecord) -> Sample | None:
    """Adds up a job's steps in the output of sstat, whose last line is the time."""
    now = int(output.split()[-1])
    elapsed = max(now - (record.started or now), 1)
    # For one task of an array it lists the steps of them all.
    own = rf"^(?:{record.number}|{re.escape(record.job)})\.[^|]*\|([^|]*)\|(.*)$"
    steps = [(values.resources(taken), values.resources(given)) for taken, given in re.findall(own, output, re.M)]

    def total(amounts: list[str]) -> int | None:
        sizes = [size for size in map(values.size, amounts) if size is not None and size < _MOST_BYTES]
        return sum(sizes) if sizes else None

    times = (values.seconds(taken.get("cpu", "")) for taken, _ in steps)
    seconds = [each for each in times if each is not None and each < _MOST_CORES * elapsed]
    memory = total([taken.get("mem", "") for taken, _ in steps]) or None
    if not (memory or any(seconds)):
        return None
    return Sample(
        time=datetime.fromtimestamp(now, UTC),
        memory_bytes=memory,
        cpu_cores=round(sum(seconds) / elapsed, 2) if seconds else None,
        virtual_bytes=total([taken.get("vmem", "") for taken, _ in steps]) or None,
        cpu_seconds=sum(seconds) if seconds else None,
        read_bytes=total([taken.get("fs/disk", "") for taken, _ in steps]),
        written_bytes=total([given.get("fs/disk", "") for _, given in steps]),
        # Steps that have ended are left out.
        partial=True,
    )
