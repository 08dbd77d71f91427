"""Runs one submit and finds out what came of it. Its intent is stored first, and stays until the outcome is known."""

import asyncio
import contextlib
import math
import time

from msgspec.structs import replace

from monitor.engine.control import submit_files, submit_once
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_errors import UnclearSubmit, UnusableWorkdir
from monitor.hosts.shell import ScriptResult
from monitor.model.backoff import Backoff
from monitor.model.control import SubmitFailure, SubmitPlan, SubmitResult
from monitor.model.errors import SourceError, UsageError
from monitor.schedulers.controller import OnlyQueueSearched
from monitor.store import submit_records
from monitor.store.database import Database
from monitor.store.submit_records import SubmitIntent

# A busy scheduler can act on a request for this long after its sender has given up.
LATE_SECONDS = 600
# How long one request goes on searching for the jobs, and how long if its connection was lost and is not yet back.
JOB_SEARCH_SECONDS = 15
_RECONNECT_SECONDS = 120
# The exit code of `timeout`, in which a site may wrap the program. Codes above 128 are those of signals.
_TIMED_OUT = 124


class SubmitAttempt:
    """One try to submit under a key. Whatever it can't tell, it raises as a SourceError that says so."""

    def __init__(self, db: Database, control: SourceControl, intent: SubmitIntent) -> None:
        self._db, self._control, self._intent = db, control, intent

    @property
    def is_too_late_for_jobs(self) -> bool:
        """Whether a search that finds no job now shows that none can appear any more."""
        if not self._control.source.scheduler.backend.may_take_jobs_late:
            return True
        over_at = self._intent.over_at
        return over_at is not None and time.time() >= over_at + LATE_SECONDS

    async def run(self, plan: SubmitPlan) -> tuple[SubmitResult, str]:
        """Runs a plan's script, and returns its jobs and the scheduler's warnings."""
        context, controller = self._intent.context, self._control.controller
        if plan.files:
            await submit_files.send(self._control.shell, context, plan.files)
        await submit_records.save_intent(self._db, self._intent)
        try:
            claiming = submit_once.claim_and_run(context, plan)
            run = await controller.tools.run(claiming, "the submission", submit_once.SUBMIT_SECONDS)
        except SourceError as error:
            return await self._find_after(str(error), _RECONNECT_SECONDS)
        if run.code:
            return await self._after_failure(run)
        with contextlib.suppress(SourceError):
            return await controller.read_submitted(context, run.output), run.errors
        if found := await self._search("The scheduler named no job.", is_absence_final=True):
            return found, run.errors
        await self._free_key()
        raise UsageError(f"It describes no job, so nothing was submitted. {run.errors[:2000]}".strip())

    async def resume(self) -> SubmitResult | None:
        """Returns the jobs of a try whose outcome was not known. If none can appear any more, it frees the key."""
        is_late = self.is_too_late_for_jobs
        found = await self._search("An earlier try with this key got no clear answer.", is_absence_final=is_late)
        if not found:
            await self._free_key()
        return found

    async def _after_failure(self, run: ScriptResult) -> tuple[SubmitResult, str]:
        """Handles a script that exited with an error, which can have made jobs all the same."""
        context, problem = self._intent.context, _as_sentence(run)
        if run.code in (submit_once.NO_FOLDER, submit_once.NOT_UNPACKED):
            if run.code == submit_once.NOT_UNPACKED:
                await self._free_key()
            else:
                await submit_records.delete_intent(self._db, context.key)
            raise UnusableWorkdir(f"Can't make a folder for its files in {context.workdir}. {problem}")
        if run.code == submit_once.KEY_TAKEN and run.output.strip().isdigit():
            # This store does not know that try, so the search has to start from its time.
            claimed_at = int(run.output) + self._control.source.scheduler.server.clock_offset
            self._intent.began_at -= context.time - claimed_at
            self._intent.context = replace(context, time=claimed_at)
            return await self._find_after("An earlier try with this key was cut short.")
        was_ended = run.code == _TIMED_OUT or run.code > 128
        failure = SubmitFailure.UNCLEAR if was_ended else self._control.controller.judge_failure(run.errors)
        if failure is SubmitFailure.UNCLEAR:
            return await self._find_after(problem)
        if failure is SubmitFailure.UNSENT:
            await self._free_key()
            raise SourceError(f"{problem} Nothing was submitted.")
        # A site's wrapper can fail after the program itself has done its work.
        if found := await self._search(problem, is_absence_final=True, needs_history=False):
            return found, f"{problem} The jobs were submitted, though."
        await self._free_key()
        raise UsageError(f"{problem} Nothing was submitted.")

    async def _find_after(self, problem: str, reconnect_seconds: int = 0) -> tuple[SubmitResult, str]:
        """Returns the jobs of a script that gave no clear answer, with a warning about that."""
        found = await self._search(problem, is_absence_final=False, reconnect_seconds=reconnect_seconds)
        assert found
        return found, f"{problem} The jobs were submitted, though."

    async def _search(
        self, problem: str, *, is_absence_final: bool, needs_history: bool = True, reconnect_seconds: int = 0
    ) -> SubmitResult | None:
        """Searches for the jobs for a while. It returns None only if there are none and `is_absence_final`."""
        backoff, began, key = Backoff(1, 5), time.monotonic(), self._intent.context.key
        while True:
            seconds, minutes, is_history_unsearched = JOB_SEARCH_SECONDS, None, False
            try:
                found = await self.search_once()
                if found or is_absence_final:
                    return found
                minutes = max(math.ceil(((self._intent.over_at or 0) + LATE_SECONDS - time.time()) / 60), 1)
                doubt = "the scheduler has no job from it yet, but one may still appear"
            except OnlyQueueSearched as error:
                if not needs_history:
                    return None
                doubt = f"the queue has no job from it now, and ended jobs can't be searched: {error}"
                is_history_unsearched = True
            except SourceError as error:
                doubt, seconds = str(error), max(JOB_SEARCH_SECONDS, reconnect_seconds)
            if time.monotonic() - began >= seconds:
                problem += f" Whether any job was submitted is not known: {doubt.rstrip('.')}."
                raise UnclearSubmit(problem, key, free_in_minutes=minutes, is_history_unsearched=is_history_unsearched)
            await asyncio.sleep(backoff.delay())

    async def search_once(self) -> SubmitResult | None:
        """Makes sure that the submit script is over, and asks the scheduler for its jobs."""
        intent, control = self._intent, self._control
        if intent.over_at is None:
            closing = await control.shell.run(submit_once.close(intent.context), doing="the search for the submission")
            if closing.code:
                raise SourceError("it may still be under way")
            intent.over_at = time.time()
            await submit_records.save_intent(self._db, intent)
        return await control.controller.find_submitted(intent.context)

    async def _free_key(self) -> None:
        """Deletes the folder and the intent of a try that made no job."""
        with contextlib.suppress(SourceError):
            await self._control.shell.run(submit_once.discard(self._intent.context), doing="rm")
        await submit_records.delete_intent(self._db, self._intent.context.key)


def _as_sentence(run: ScriptResult) -> str:
    """Returns a failed script's stderr as one sentence."""
    return " ".join(run.errors.split())[:2000].rstrip(".") + "." if run.errors else f"It exited {run.code}."
