"""The toy scheduler with tables, which it splits into arrays of three jobs. A test can stop its submit halfway."""

import contextlib
import getpass
import os
import time

from tests.support.backends import TOY_BACKEND, ToyScheduler, importable, install_backend

_BACKEND = (
    TOY_BACKEND
    + """

from monitor.model.row_jobs import row_jobs


class ArrayController(ToyController):
    submit_fields = frozenset({"env", "count", "each", "commands", "after_ok", "stdout", "stderr", "sample_seconds"})

    async def plan_submit(self, description, context):
        table, words = description.table, description.command
        jobs = [job.command for job in row_jobs(description, words)] if table else [words] * (description.count or 1)
        lines = "".join(f"{join(job)}\\n" for job in jobs)
        return SubmitPlan(
            description=f"after={description.after_ok} sample={description.sample_seconds}\\n{lines}",
            script=join(["toysub", context.key, f"{context.folder}/jobs"]),
            command=tuple(words),
            files={"jobs": lines.encode()},
        )

    async def read_submitted(self, context, output):
        return await self.find_submitted(context)

    async def find_submitted(self, context):
        records = await list_records(self.tools, "toystat") + await list_records(self.tools, "toyhist")
        clusters = sorted({int(each.job.partition("[")[0]) for each in records if each.labels["batch"] == context.key})
        first_rows = [3 * number for number in range(len(clusters))]
        return SubmitResult(clusters=clusters, ads=[], first_rows=first_rows) if clusters else None


BACKEND = Backend(
    program="toystat",
    not_found_advice="Install the toy scheduler.",
    poller=ToyPoller,
    controller=ArrayController,
    id_spellings=BACKEND.id_spellings,
)
"""
)
_SUBMIT = """awk -v key="$1" -v user="$(id -un)" -v now="$(date +%s)" \
    '{ printf "%d[%d] %s Q %s %s - - -\\n", 20 + (NR - 1) / 3, (NR - 1) % 3, user, key, now }' "$2" >>queue
while [ -e paused ]; do sleep .05; done"""


class ArrayScheduler(ToyScheduler):
    """Its arrays are numbered from 20. While the file `paused` exists, a submit makes its jobs but does not answer."""

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "toysub").write_text(f"#!/bin/sh\ncd {folder}\n{_SUBMIT}\n")
        self.paused, self.queue = folder / "paused", folder / "queue"

    def end_all_and_reuse(self, job, later):
        """Ends every job, and gives this id to a job that is submitted so many seconds from now."""
        now = int(time.time())
        ended = self.queue.read_text().replace(" Q ", " OK ").replace("- - -", f"{now} {now} 0")
        (self.folder / "history").write_text(ended)
        self.queue.write_text(f"{job} {getpass.getuser()} Q other {now + later} - - -\n")


@contextlib.contextmanager
def installed_array_scheduler(folder, monkeypatch):
    """Installs it as the scheduler `arrays`, for the test's process and for those that it starts."""
    scheduler, site = ArrayScheduler(folder / "toy"), folder / "site"
    install_backend(site, "arrays", _BACKEND)
    monkeypatch.setenv("PATH", scheduler.path)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    with importable(site):
        yield scheduler
