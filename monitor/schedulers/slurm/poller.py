"""Polls one Slurm cluster with squeue and sacct, in a fixed number of commands."""

from collections.abc import Iterable, Sequence

from monitor.model.errors import SourceError
from monitor.model.observations import Observation
from monitor.model.records import Job
from monitor.schedulers.merge import Listings
from monitor.schedulers.queue_poller import HistoryQuery, QueuePoller
from monitor.schedulers.slurm.accounting import Accounting, AccountingCursor
from monitor.schedulers.slurm.cancelled_tasks import cancelled_tasks
from monitor.schedulers.slurm.observations import observe_job
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.tools import ControllerDown, SlurmTools
from monitor.schedulers.tools import SchedulerTools


class SlurmPoller(QueuePoller[SlurmRecord]):
    """Lists the queue with squeue, and takes Slurm's accounting as the history."""

    cursor_type = AccountingCursor

    def __init__(self, tools: SchedulerTools, owners: Sequence[str]) -> None:
        super().__init__(tools, owners)
        self._slurm = SlurmTools(tools)
        self._accounting = Accounting(self._slurm)
        self._has_read_accounting = False

    async def list_queue(self, users: Sequence[str] | None) -> Iterable[SlurmRecord]:
        selection = [f"--user={','.join(users)}"] if users else []
        try:
            return (await self._slurm.queue(*selection)).values()
        except ControllerDown as error:
            if accounting_problem := await self._accounting.problem():
                raise SourceError(f"{error}. {accounting_problem}") from None
            raise

    async def list_history(self, query: HistoryQuery[SlurmRecord]) -> Iterable[SlurmRecord]:
        self._has_read_accounting = False
        records = await self._accounting.read(query)
        self._has_read_accounting = True
        return records

    def observe(self, record: SlurmRecord, runs: Sequence[SlurmRecord], via: str, now: int) -> Observation | None:
        return observe_job(record, runs, via, now, awaits_accounting=self._has_read_accounting)

    def infer_ends(self, jobs: Sequence[Job], listings: Listings[SlurmRecord]) -> list[Observation]:
        return cancelled_tasks(jobs, listings.history, listings.now)
