"""The scenarios that were recorded on a real pool."""

from tests.support.logs import CORPUS

SCENARIOS = sorted(path.name for path in CORPUS.iterdir() if path.is_dir())
NEEDS_A_POLL = {
    "submit_on_hold",
    "rm_pending",
    "shadow_killed_idle",
    "deferral_waiting",
    "qedit_status",
    "no_log",
    "log_unlinked",
    "spool_before_transfer",
}


def logs_of(scenario):
    return sorted([*(CORPUS / scenario).glob("*.log"), *(CORPUS / scenario).glob("EventLog*")])
