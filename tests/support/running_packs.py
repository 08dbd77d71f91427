"""Looks at a pack on a `Site` as its user would."""

from collections import Counter

from tests.support.daemon import eventually

# The runner of a task's allocation, which is the parent of the task's own parent.
RUNNER = "$(awk '/^PPid/ { print $2 }' /proc/$PPID/status)"
# Notes each start in the file `runs` of the folder $1, and then waits until the file $2 is there, if it is given one.
TASK = f"""echo {RUNNER} >"$1/runner"; echo $JOBTRAIL_INDEX >>"$1/runs"
until [ -e "$1/${{2:-.}}" ]; do sleep 0.2; done; exit ${{3:-0}}"""


class PackOnSite:
    """One pack, whose tasks run TASK."""

    def __init__(self, site, id):
        self.site, self.id = site, id

    @classmethod
    async def submit(cls, site, rows, *flags, task=TASK):
        """Submits a task for each row, which is text such as "name,gate,code,after"."""
        await site.program("task.sh", task)
        table = "name,gate,code,after\n" + "".join(f"{row}{',' * (3 - row.count(','))}\n" for row in rows)
        command = "./task.sh", site.workdir, "{gate}", "{code}"
        return cls(site, await site.submit("--each", "-", *flags, "--", *command, stdin=table.encode()))

    async def reach(self, *statuses):
        """Waits until the tasks have these statuses, and returns them."""
        return await self.site.reach(self.id, *statuses)

    async def allocations(self):
        """Returns the allocations that the scheduler has had."""
        jobs = [job async for job in self.site.client.jobs()]
        return [job for job in jobs if job.pack == self.id and not job.job.startswith("p")]

    async def allocations_end(self):
        """Waits until all the allocations have ended, and returns them."""

        async def have_ended():
            jobs = await self.allocations()
            return all(job.status in ("completed", "failed", "removed") for job in jobs) and jobs

        return await eventually(have_ended, 120, 0.2)

    def runs(self):
        """Returns how often each row's task has started, by its own record."""
        path = self.site.files / "runs"
        return Counter(map(int, path.read_text().split())) if path.exists() else Counter()

    def open(self, gate):
        (self.site.files / gate).touch()

    async def end_runner(self, starts=1):
        """Waits until tasks have started this often, and ends the latest one's runner as a scheduler would."""
        await eventually(lambda: self.runs().total() == starts, 120)
        await self.site.run("kill $(cat runner)")
