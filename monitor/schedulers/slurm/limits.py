"""Checks a request for many jobs against its site's limits, before anything is submitted."""

import re
from shlex import join

from monitor.model.errors import UsageError
from monitor.schedulers.slurm import job_caps, values
from monitor.schedulers.slurm.job_caps import Cap
from monitor.schedulers.slurm.tools import SlurmTools

# A million rows at Slurm's usual limit.
MAX_ARRAYS = 1000
_SETTING = re.compile(r"^(\w+) += (.*)$", re.MULTILINE)


async def read_settings(slurm: SlurmTools, timeout: float = 60) -> dict[str, str]:
    """Returns the controller's settings by their names, or none if it does not give them."""
    config = await slurm.run("scontrol show config", "scontrol", timeout)
    return dict(_SETTING.findall(config.output.decode(errors="replace")))


async def array_size(slurm: SlurmTools, count: int, options: list[str], user: str) -> int:
    """Returns how many of the jobs one array may have. Raises UsageError if the site would not queue them all."""
    settings = await read_settings(slurm)
    limits = [settings.get("MaxArraySize", "")]
    limits += re.findall(r"max_array_tasks=(\d+)", settings.get("SchedulerParameters", ""), re.IGNORECASE)
    size = min([count, *(int(limit) for limit in limits if limit.isdecimal())])
    if not size:
        raise UsageError("This cluster takes no job arrays (MaxArraySize is 0), so it can't take these jobs as one.")
    if most := values.whole(settings.get("MaxJobCount", "")):
        # Slurm 24.11 refuses the job that would reach it.
        _check(Cap("MaxJobCount of the cluster", most, await _jobs_in_controller(slurm), margin=1), count)
    if "limits" in settings.get("AccountingStorageEnforce", ""):
        answer = (await slurm.run(job_caps.query_script(user), "scontrol")).output.decode(errors="replace")
        caps = job_caps.read_caps(answer, options, user, settings.get("ClusterName", ""))
        tightest = min(caps, key=lambda cap: cap.room, default=None)
        if tightest and not await _is_exempt(slurm, tightest, size, options):
            _check(tightest, count)
    if count > size * MAX_ARRAYS:
        raise UsageError(
            f"An array on this cluster has up to {size:,} tasks (MaxArraySize or max_array_tasks), and a request is "
            f"split into at most {MAX_ARRAYS:,} arrays. Submit up to {size * MAX_ARRAYS:,} jobs at a time."
        )
    return size


def _check(cap: Cap, count: int) -> None:
    if count > cap.room:
        raise UsageError(
            f"{count:,} jobs are more than Slurm will queue: {cap.name} is {cap.limit:,}, and with the {cap.used:,} "
            f"that it counts now there is room for {cap.room:,}. Nothing was submitted. Submit fewer at a time."
        )


async def _jobs_in_controller(slurm: SlurmTools) -> int:
    """Counts everybody's jobs that the controller has, which include those that ended in the last few minutes."""
    rows = await slurm.squeue(["JobArrayID", "State"])
    return sum(len(values.job_ids(row["JobArrayID"])) if row["State"] == "PENDING" else 1 for row in rows)


async def _is_exempt(slurm: SlurmTools, cap: Cap, size: int, options: list[str]) -> bool:
    """Returns whether Slurm would take an array that is past the cap, as where a site's filter chooses the QOS."""
    if cap.room >= size:
        return False
    trial = join(["sbatch", "--test-only", *options, f"--array=0-{cap.room}", "--wrap=true"])
    return not (await slurm.run(trial, "sbatch --test-only")).code
