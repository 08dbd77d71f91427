"""The back end for OpenPBS and PBS Professional, which write no job logs and are followed by polls alone."""

import re

from monitor.schedulers.backend import Backend
from monitor.schedulers.pbs import values
from monitor.schedulers.pbs.controller import SUBMIT_OPTIONS, PbsController
from monitor.schedulers.pbs.poller import PbsPoller
from monitor.schedulers.pbs.problems import PROBLEMS
from monitor.schedulers.pbs.site_check import check_site

# Such as "=>> PBS: job killed: walltime 70 exceeded limit 60", and the login shell's word on a script that was killed.
_STDERR_LINES = re.compile(r"=>> PBS: |-\w+: line 1: +\d+ .*\.SC$")

BACKEND = Backend(
    program="qstat",
    not_found_advice="Give a login node with --ssh, or put PBS on the PATH with `setup` in the config.",
    poller=PbsPoller,
    controller=PbsController,
    problems=PROBLEMS,
    stderr_lines=_STDERR_LINES,
    check_site=check_site,
    submit_options=SUBMIT_OPTIONS,
    id_spellings=(values.ID,),
)
