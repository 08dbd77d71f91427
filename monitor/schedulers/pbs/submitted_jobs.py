"""Finds the jobs that one request made, also after qsub's reply was lost."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from shlex import join, quote

from msgspec import DecodeError, json

from monitor.model.control import SubmitContext, SubmitResult
from monitor.model.errors import SourceError
from monitor.model.observations import Observation
from monitor.model.status import JobStatus
from monitor.schedulers import scripts
from monitor.schedulers.controller import OnlyQueueSearched
from monitor.schedulers.pbs import values
from monitor.schedulers.pbs.id_lists import qdel_lists
from monitor.schedulers.pbs.records import SUBMIT_VARIABLE, Attributes, Listing, PbsRecord, labels_of, observe_job
from monitor.schedulers.pbs.submission import NOTE_NAME, OTHER_FILES, SubmitNote
from monitor.schedulers.pbs.tools import PbsTools, since_option


class SubmittedJobs:
    """The jobs and arrays that carry one request's key."""

    def __init__(self, pbs: PbsTools, context: SubmitContext) -> None:
        self._pbs, self._context = pbs, context
        self._waiting_ids: dict[int, str] = {}

    async def search(self) -> dict[int, int]:
        """Returns the number of each, by its first row. Raises OnlyQueueSearched if an ended one could be missed."""
        has_history = bool((await self._pbs.server()).history_seconds)
        selection = [*["-x"] * has_history, since_option("c", self._context.time - 60)]
        listing = await self._pbs.select([self._context.user], *selection, subjobs=False)
        ours = {id: first for id, first in self._first_rows(listing).items() if first is not None}
        found = [(first, _number(id)) for id, first in ours.items() if not _was_withdrawn(listing.attributes[id])]
        if not (found or has_history):
            raise OnlyQueueSearched("the PBS server has job history off")
        return dict(sorted(found, reverse=True))

    async def waiting(self) -> dict[int, int | None]:
        """Returns the numbers of the user's held jobs, each with its first row if it is of this request."""
        first_rows = self._first_rows(await self._pbs.select([self._context.user], "-s", "H", subjobs=False))
        self._waiting_ids = {_number(id): id for id in first_rows}
        return {_number(id): first for id, first in first_rows.items()}

    async def cancel(self, numbers: set[int]) -> None:
        """Deletes these of the jobs that `waiting` gave."""
        # The last goes first, or PBS would release those that wait for an earlier one.
        ids = [self._waiting_ids[number] for number in sorted(numbers, reverse=True)]
        script = " && ".join(join(["qdel", *words]) for words in qdel_lists(ids))
        if ids and (await self._pbs.run(script, "qdel")).code:
            raise SourceError(f"its held arrays {', '.join(ids)} could not be deleted")

    async def result(self, numbers: Mapping[int, int]) -> SubmitResult:
        """Returns the result of a submit that made the jobs or arrays with these numbers, by their first rows."""
        context, firsts = self._context, sorted(numbers)
        note = await self._read_note()
        files = [scripts.script_path(context), *(f"{context.folder}/{name}" for name in OTHER_FILES)]
        # A subjob's index is its row already.
        first_rows = [0 if note.subjobs[first] else first for first in firsts]
        result = SubmitResult(clusters=[numbers[first] for first in firsts], ads=[], files=files, first_rows=first_rows)
        # The jobs exist whether or not they can be listed now, and a poll will find them.
        with contextlib.suppress(SourceError):
            ids = [f"{numbers[first]}{'[]' if note.subjobs[first] else ''}" for first in firsts]
            listing = await self._pbs.jobs(ids, history=bool((await self._pbs.server()).history_seconds))
            result.ads = await asyncio.to_thread(list, self._ads(numbers, note, listing))
        return result

    async def _read_note(self) -> SubmitNote:
        found = await self._pbs.run(f"cat {quote(f'{self._context.folder}/{NOTE_NAME}')}", "cat")
        try:
            return json.decode(found.output, type=SubmitNote)
        except DecodeError:
            raise SourceError(f"{NOTE_NAME} in {self._context.folder} can't be read") from None

    def _ads(self, numbers: Mapping[int, int], note: SubmitNote, listing: Listing) -> Iterator[Observation]:
        """Yields an ad of each job. One that has left with no record is idle, until a poll looks for its end."""
        now = int(self._context.time)
        for first, number in sorted(numbers.items()):
            for job in [f"{number}[{index}]" for index in values.indices(note.subjobs[first])] or [str(number)]:
                if not (record := listing.records.get(job)):
                    submitted = values.moment(listing.attributes.get(job, {}).get("ctime")) or now
                    labels = labels_of(job, note.attributes)
                    record = PbsRecord(job=job, state="Q", status=JobStatus.IDLE, submitted=submitted, labels=labels)
                if ad := observe_job(record, [], "queue", now):
                    yield ad

    def _first_rows(self, listing: Listing) -> dict[str, int | None]:
        """Returns the first row of each listed job and array that has the key, and None for the others."""
        marks = {
            id: attributes.get(SUBMIT_VARIABLE, "").partition(":") for id, attributes in listing.attributes.items()
        }
        return {id: values.whole(row) if key == self._context.key else None for id, (key, _, row) in marks.items()}


def _was_withdrawn(attributes: Attributes) -> bool:
    """Returns whether a job was deleted in its first hold, as we do to the arrays before one that PBS refuses."""
    return attributes.get("job_state") == "F" and "u" in attributes.get("Hold_Types", "") and "stime" not in attributes


def _number(id: str) -> int:
    return int(id.partition("[")[0])
