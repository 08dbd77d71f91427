"""Counts jobs by the program that they ran."""

from monitor.model.records import Job
from monitor.model.report import CommandSummary

# The jobs of any further program are not counted.
MAX_PROGRAMS = 100


class CommandTotals:
    """Keeps, for each program, how many jobs ran it and the whole command of the first."""

    def __init__(self) -> None:
        self._totals: dict[str, CommandSummary] = {}

    def add(self, job: Job) -> None:
        """Takes in one job."""
        if not job.command:
            return
        if total := self._totals.get(job.command[0]):
            total.jobs += 1
        elif len(self._totals) < MAX_PROGRAMS:
            self._totals[job.command[0]] = CommandSummary(command=job.command, jobs=1)

    def summaries(self) -> list[CommandSummary]:
        """Returns a summary of each program, the commonest first."""
        return sorted(self._totals.values(), key=lambda total: -total.jobs)
