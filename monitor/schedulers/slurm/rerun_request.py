"""Gives the options with which a job gets what it last had, or what a rerun asks for instead."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from monitor.model.records import Job, Request
from monitor.schedulers.scripts import in_units
from monitor.schedulers.slurm import sbatch_options, values
from monitor.schedulers.slurm.records import ToolRow
from monitor.schedulers.slurm.sbatch import MIB
from monitor.schedulers.slurm.sbatch_options import last_name, last_setting, last_value, size
from monitor.schedulers.slurm.tools import SlurmTools

_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_DEFAULT_MEMORY = re.compile(r"^(?:PartitionName=(\S+) .*)?\bDefMemPer(CPU|Node) *= *(\d+)", re.MULTILINE)


class DefaultMemory(NamedTuple):
    """What a site gives to a job that asks for no memory."""

    # By partition, and under the empty name for the cluster: "CPU" or "Node", and the mebibytes for each.
    amounts: Mapping[str, tuple[str, int]]

    @classmethod
    async def ask(cls, slurm: SlurmTools) -> Self:
        """Reads it from the controller."""
        result = await slurm.run("scontrol show config; scontrol --oneliner show partition", "scontrol")
        found = _DEFAULT_MEMORY.findall(result.output.decode(errors="replace"))
        return cls({partition: (unit, int(amount)) for partition, unit, amount in found})

    def for_each_node(self, job: Job) -> float:
        """Returns the bytes that it comes to for this job. With no default, a job gets all that there is."""
        unit, amount = self.amounts.get(job.queue or "") or self.amounts.get("") or ("Node", 0)
        return amount * MIB * (_cpus_per_node(job) if unit == "CPU" else 1) or math.inf


def options_for(
    job: Job, request: Request, own: list[str], options: list[str], row: ToolRow | None, default: DefaultMemory
) -> list[str]:
    """Returns `options` with the job's resources in them. `own` are its script's, and `row` is the controller's."""
    given = own + options
    cpus = asked_cpus = values.whole(last_value(given, "--cpus-per-task", "-c")) or 1
    disk = asked_disk = size(last_value(given, "--tmp"))
    if row:
        # A release can have changed them, which accounting does not show.
        disk = max(disk, size(row["MinTmpDisk"]))
        if not last_name(given, "--cpus-per-gpu", "--tres-per-task"):
            cpus = values.whole(row["cpus-per-task"]) or cpus
    # With --time-min or no limit at all, the limit that a job got is not the one that it asked for.
    is_as_asked = not last_name(given, "--time-min") and job.request.wall_seconds != values.YEAR_SECONDS
    seconds = request.wall_seconds or (job.request.wall_seconds if is_as_asked else None)
    disk = request.disk_bytes or disk
    changes = {
        "--job-name": job.batch,
        "--time": seconds and in_units(seconds, 60),
        "--cpus-per-task": request.cpus or (cpus != asked_cpus and cpus),
        "--tmp": disk != asked_disk and f"{in_units(disk, MIB)}M",
        # These two may have come from variables such as SBATCH_ACCOUNT. But a site that chose the partition by the
        # request must be left to choose again.
        "--account": not last_setting(given, "--account") and job.account,
        "--partition": not (last_setting(given, "--partition") or request != Request()) and job.queue,
    }
    words = [f"{option}={value}" for option, value in changes.items() if value]
    words += _memory(job, request, own, options, (request.cpus or cpus) / cpus, default)
    return sbatch_options.overridden(options, words)


def _memory(
    job: Job, request: Request, own: list[str], options: list[str], cpu_factor: float, default: DefaultMemory
) -> list[str]:
    """Returns the option for the job's memory, if it needs one, in the kind that the job has used.

    sbatch refuses two kinds together, and the steps of a job divide their memory by the kind.
    """
    kind = last_name(own, *_MEMORY_OPTIONS) or last_name(options, *_MEMORY_OPTIONS)
    value = last_value(own + options, kind)
    amount, last = size(value), job.layout.memory_per_node_bytes or job.request.memory_bytes or 0
    parts = 1.0
    if kind == "--mem-per-cpu":
        parts = _cpus_per_node(job)
    elif kind == "--mem-per-gpu":
        parts = (job.request.gpus or 1) / (job.layout.nodes or 1)
    asked = (amount * parts or math.inf) if kind else default.for_each_node(job)
    if not (target := request.memory_bytes or (last if last > asked + MIB else None)):
        return [f"{kind}={value}"] if kind else []
    # Slurm may count fewer CPUs than it allocates, as for a job that leaves hardware threads idle.
    each = max(target / parts, amount * target / last if last and parts != 1 else 0)
    return [f"{kind or '--mem'}={math.ceil(each / (cpu_factor if kind == '--mem-per-cpu' else 1) / MIB)}M"]


def _cpus_per_node(job: Job) -> float:
    return (job.request.cpus or 1) / (job.layout.nodes or 1)
