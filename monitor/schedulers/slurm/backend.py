"""The back end for Slurm, which writes no job logs and is followed by polls alone."""

import re

from monitor.schedulers.backend import Backend
from monitor.schedulers.slurm.controller import SlurmController
from monitor.schedulers.slurm.poller import SlurmPoller
from monitor.schedulers.slurm.problems import PROBLEMS
from monitor.schedulers.slurm.sbatch import SUBMIT_OPTIONS
from monitor.schedulers.slurm.site_check import check_site

# Such as "slurmstepd: error: ..." and "srun: error: ...". Newer versions begin with the time, and may omit the name.
_STDERR_LINES = re.compile(r"(?:\[[\dT:.-]+\] )?(?:slurmstepd\S*|srun):|\[[\dT:.-]+\] error: (?:\*\*\*|Detected)")

BACKEND = Backend(
    program="squeue",
    not_found_advice="Give a login node with --ssh, or load Slurm with `setup` in the config.",
    poller=SlurmPoller,
    controller=SlurmController,
    problems=PROBLEMS,
    stderr_lines=_STDERR_LINES,
    source_keys=("cluster",),
    check_site=check_site,
    submit_options=SUBMIT_OPTIONS,
    # A job, a task of an array, or a component of a heterogeneous job.
    id_spellings=(re.compile(r"\d{1,18}([_+]\d{1,18})?", re.ASCII),),
)
