"""The back end for HTCondor."""

import re

from monitor.schedulers.backend import Backend, LogFormat
from monitor.schedulers.htcondor.control.controller import CondorController
from monitor.schedulers.htcondor.control.submit_file import SUBMIT_OPTIONS
from monitor.schedulers.htcondor.dag_files import read_dag
from monitor.schedulers.htcondor.log import parser
from monitor.schedulers.htcondor.log_zone import fetch_log_zone
from monitor.schedulers.htcondor.poll.poller import CondorPoller
from monitor.schedulers.htcondor.problems import PROBLEMS
from monitor.schedulers.htcondor.schedd_finder import ScheddFinder
from monitor.schedulers.htcondor.site_check import check_site

# One parser takes the text, XML and JSON forms, since a file can mix them.
USER_LOG = LogFormat("htcondor-user-log", lambda first_line: first_line[:3].isdigit(), parser.parse)

BACKEND = Backend(
    program="condor_q",
    not_found_advice=(
        "Give the access point with --ssh, load HTCondor with `setup` in the config, "
        "or follow logs alone with --poll-interval off."
    ),
    poller=CondorPoller,
    controller=CondorController,
    source_keys=("schedd", "pool"),
    server_key="schedd",
    server_finder=ScheddFinder,
    server_variables=("_condor_SCHEDD_HOST", "_condor_CREDD_HOST"),
    submit_options=SUBMIT_OPTIONS,
    id_spellings=(re.compile(r"\d{1,18}(\.\d{1,18})?", re.ASCII),),
    problems=PROBLEMS,
    log_formats=(USER_LOG,),
    log_zone=fetch_log_zone,
    read_dag=read_dag,
    check_site=check_site,
)
