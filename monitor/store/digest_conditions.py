"""The SQL by which a digest counts each job once, and knows what a policy has done about it.

Each expression is about the event `e` with the template `t`, and takes no parameters.
"""

from collections.abc import Collection

from monitor.model.policies import POLICY_PAUSED
from monitor.model.records import ACTION, ALERT
from monitor.model.status import JobStatus
from monitor.store.awaiting_policy import AWAITING_POLICY, SETBACKS
from monitor.store.conditions import sql_list

# What a policy does about a hold or an end.
RETRIED, AWAITING = "retried", "awaiting"


def template_field(name: str, table: str = "t") -> str:
    """Returns the SQL for a field of a template's event. It is NULL if the template is damaged."""
    record = f"CAST({table}.record AS TEXT)"
    return f"(CASE WHEN json_valid({record}) THEN json_extract({record}, '$.{name}') END)"


def _is_type(kind: str, table: str = "t") -> str:
    return f"({table}.status IS NULL AND {template_field('type', table)} IS '{kind}')"


def _has_event(job: str, condition: str) -> str:
    """Returns the condition that the job in this row has an event `l`, with the template `lt`, that meets another."""
    return f"""EXISTS (SELECT 1 FROM events l INDEXED BY events_by_job
        CROSS JOIN event_templates lt ON lt.id = l.template WHERE l.job = {job} AND {condition})"""


_IS_RETRY = f"""{_is_type(ACTION, "lt")} AND {template_field("result", "lt")} = 'done'
    AND {template_field("action", "lt")} != 'raise'"""
# The row of the try that an action led to. It is NULL until a new try has been seen.
_TRY_AFTER = f"""(CASE WHEN {template_field("action")} = 'rerun' AND {template_field("result")} = 'done'
    THEN (SELECT new FROM reruns WHERE old = e.job) ELSE e.job END)"""
# For an action: the status that that try has now.
OUTCOME = f"""CASE WHEN {_is_type(ACTION)} THEN (SELECT oc.status FROM jobs oj
    CROSS JOIN categories oc ON oc.id = oj.category WHERE oj.id = {_TRY_AFTER}) END"""
# It does not depend on the event, so SQLite works it out once, and a store with no policies pays for none of this.
_HAS_POLICIES = f"""EXISTS (SELECT 1 FROM policy_cursors UNION ALL SELECT 1 FROM pending_retries
    UNION ALL SELECT 1 FROM event_templates at WHERE {_is_type(ACTION, "at")})"""
# For a hold or an end: `RETRIED`, `AWAITING` or NULL.
POLICY_STEP = f"""CASE WHEN NOT {_HAS_POLICIES} OR t.status IS NULL OR t.status NOT IN {SETBACKS} THEN NULL
    WHEN EXISTS (SELECT 1 FROM reruns WHERE old = e.job AND policy IS NOT NULL)
        OR {_has_event("e.job", f"l.seq > e.seq AND {_IS_RETRY}")} THEN '{RETRIED}'
    WHEN e.job IN {AWAITING_POLICY} THEN '{AWAITING}' END"""


class DigestRange:
    """The events of one digest: above one `seq` and up to another, and of the transitions only those to `statuses`."""

    def __init__(self, after: int, end: int, statuses: Collection[JobStatus], backfill: bool) -> None:
        self._within = f"l.seq > {after:d} AND l.seq <= {end:d}" + ("" if backfill else " AND NOT lt.backfill")
        self._is_told = f"lt.status IN {sql_list(statuses)}"

    def is_superseded(self) -> str:
        """Returns the condition that the digest has a later transition or retry of the job to tell instead."""
        later = f"l.seq > e.seq AND {self._within}"
        return f"""CASE WHEN t.status IS NOT NULL
                THEN {_has_event("e.job", f"{later} AND (lt.status = t.status OR {self._is_told})")}
            WHEN {_is_type(ACTION)} THEN {_has_event(_TRY_AFTER, f"{later} AND {_IS_RETRY}")}
            ELSE 0 END"""

    def is_counted_elsewhere(self) -> str:
        """Returns the condition that the job of an alert or an action is counted for another event of the digest."""
        later_alert = f"""l.seq > e.seq AND {_is_type(ALERT, "lt")}
            AND {template_field("alert", "lt")} IS NOT '{POLICY_PAUSED}'"""
        # The hold that a release has mended is not told beside it.
        is_news = f"(l.seq > e.seq OR l.job != e.job OR {template_field('result')} != 'done')"
        return f"""CASE WHEN t.status IS NOT NULL THEN 0
            WHEN {_is_type(ACTION)} THEN {_has_event(_TRY_AFTER, f"{self._within} AND {self._is_told} AND {is_news}")}
            ELSE {_has_event("e.job", f"{self._within} AND ({self._is_told} OR {later_alert})")} END"""
