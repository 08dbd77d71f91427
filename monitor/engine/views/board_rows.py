"""Makes the board's rows from counts of jobs: their rate, their time left, and their order."""

import re
from datetime import datetime

from monitor.model.board import BoardRow
from monitor.model.records import Job
from monitor.model.responses import SummaryGroup
from monitor.model.status import FINAL
from monitor.rules.verdicts.outcome import OVER, STUCK, group_verdict

# A rate over less time than this would say nothing.
_SHORTEST_RATE_SECONDS = 5


def make_row(group: SummaryGroup, recent: SummaryGroup | None, dag: Job | None, now: datetime) -> BoardRow:
    """Makes a group's row. `recent` has the jobs that ended lately, if those are a better guide than all that have.

    `dag` is the own job of the DAG that the row is for.
    """
    is_dag_running = dag is not None and dag.status not in OVER
    row = BoardRow(
        name=group.name,
        total=group.total,
        counts=group.counts,
        changed_at=group.changed_at,
        dagman=dag.status if dag else None,
        is_active=group_verdict(group.counts, jobs_to_come=is_dag_running or bool(group.undecided)) is None,
        undecided=sum((group.undecided or {}).values()),
    )
    basis = recent or group
    ends = sum(basis.counts.get(status, 0) for status in FINAL)
    if not (row.is_active and ends > 1 and basis.first_ended_at and group.changed_at):
        return row
    # The access point's clock may be ahead of ours.
    seconds = (max(now, group.changed_at) - basis.first_ended_at).total_seconds()
    if seconds >= _SHORTEST_RATE_SECONDS:
        # The first end only starts the clock.
        rate = (ends - 1) / seconds
        to_go = sum(count for status, count in group.counts.items() if status not in OVER | STUCK)
        row.ends_per_hour = round(rate * 3600, 2)
        # Nothing says how many nodes a DAG has yet to submit.
        row.seconds_left = round(to_go / rate) if to_go and not dag else None
    return row


def sort_rows(rows: list[BoardRow]) -> list[BoardRow]:
    """Puts the active rows first, by name, and then the others from the latest to change."""
    active = sorted((row for row in rows if row.is_active), key=_name_with_numbers_in_order)
    finished = [row for row in rows if not row.is_active]
    finished.sort(key=lambda row: row.changed_at.timestamp() if row.changed_at else 0, reverse=True)
    return active + finished


def _name_with_numbers_in_order(row: BoardRow) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", row.name or "")]
