"""The back end for a machine with no scheduler, whose jobs the runner queues and runs."""

import re

from monitor.schedulers.backend import Backend
from monitor.schedulers.local.controller import LocalController
from monitor.schedulers.local.journal import JOURNAL_FORMAT
from monitor.schedulers.local.poller import LocalPoller
from monitor.schedulers.local.problems import PROBLEMS
from monitor.schedulers.local.site_check import check_site

BACKEND = Backend(
    # Python is looked for only when it is needed, as watching an empty queue takes none.
    program="uname",
    not_found_advice="The machine needs GNU coreutils.",
    poller=LocalPoller,
    controller=LocalController,
    is_shared=False,
    may_take_jobs_late=False,
    problems=PROBLEMS,
    log_formats=(JOURNAL_FORMAT,),
    source_keys=("cpus",),
    number_keys=("cpus",),
    check_site=check_site,
    id_spellings=(re.compile(r"\d{1,18}(\.\d{1,18})?", re.ASCII),),
)
