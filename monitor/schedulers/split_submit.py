"""Submits a request that is too large for one array as several, so that either all of them run or none does.

Each array is submitted held, and they are released when the last is in. The script that does it notes each step in a
record in the request's folder, and skips the steps that are there, so that it can be run again after it was cut short.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from shlex import quote
from typing import NamedTuple, Protocol

from monitor.model.control import SubmitContext, SubmitFailure
from monitor.model.errors import SourceError
from monitor.schedulers.scripts import in_units
from monitor.schedulers.tools import SchedulerTools

SCRIPT_NAME, RECORD_NAME, ERRORS_NAME = "submit.sh", "arrays", "submit.err"
# Ends the script's errors if some arrays were in before one failed.
HELD_NOTE = "(the request has several arrays, of which none runs until the scheduler has taken all)"
# How long an array whose submit got no clear answer has to show in the queue, before it is submitted anew.
_LATE_ARRAY_SECONDS = 10
_SCRIPT_SECONDS = 600
_ARRAY_LINE = re.compile(r"^array (\d+) (\d+)$", re.MULTILINE)
_SCRIPT = r"""record={record} errors={errors} ids=
fail() {{
    cat "$errors" >&2
    [ "$ids" ] && echo {held_note} >&2
    exit "$1"
}}
# Takes the array's first row and its own options, and sets $id.
submit() {{
    first=$1; shift
    if ! grep -qs "^array $first " "$record"; then
        echo "sent $first" >>"$record" || exit
        reply=$({call} 2>"$errors")
        code=$?
        id=$(printf '%s\n' "$reply" | sed -En 's/^([0-9]+)([[;.][^ ]+)?$/\1/p' | tail -n 1)
        if [ -z "$id" ]; then
            # Higher codes are of a program that was ended, whose words show nothing.
            [ $code -lt 124 ] && printf 'failed %s %s\n' $first "$(tr '\n' ' ' <"$errors")" >>"$record"
            fail $((code ? code : 1))
        fi
        echo "array $first $id" >>"$record" || exit
        [ "$ids" ] || cat "$errors" >&2
    fi
    # If two runs of this script overlap, the array that was noted first is the one that counts.
    id=$(sed -n "s/^array $first //p" "$record" | head -n 1)
    ids=${{ids:+$ids,}}$id
}}
{submits}
{release} 2>"$errors"
grep -Eq {no_answer} "$errors" && fail 1
cat "$errors" >&2
echo done >>"$record"
cat "$record"
"""


class _Record(NamedTuple):
    """How far the script has come."""

    # The number of each array that is in, by its first row.
    arrays: dict[int, int]
    is_done: bool
    # The first row of an array whose submit gave no id, and its errors.
    awaited: int | None
    errors: str


class HeldArrays(Protocol):
    """The scheduler's side of one request's arrays."""

    async def waiting(self) -> dict[int, int | None]:
        """Returns the numbers of the user's waiting jobs, each with its first row if it is an array of this request."""

    async def cancel(self, numbers: set[int]) -> None:
        """Removes the arrays with these numbers, if there are any. Raises SourceError if it can't."""


class ArrayPart(NamedTuple):
    """One of a request's arrays."""

    first_row: int
    size: int
    # With a limit on running jobs: its lane, its share of the limit, and whether that lane has earlier arrays.
    lane: int | None
    max_running: int
    must_wait: bool


def array_parts(count: int, size: int, max_running: int | None) -> Iterator[ArrayPart]:
    """Splits a request into arrays of at most this size.

    A scheduler limits the running jobs of one array only. So the arrays are dealt into as few lanes as can fill the
    limit, each with its share of it, and an array waits for all before it in its lane, in case one of them is removed.
    """
    limit = max_running if max_running and max_running < count else 0
    lanes = in_units(limit, size)
    for number, first in enumerate(range(0, count, size)):
        lane = number % lanes if lanes else None
        share = 0 if lane is None else (limit + lane) // lanes
        yield ArrayPart(first, min(size, count - first), lane, share, 0 < lanes <= number)


def script(context: SubmitContext, call: str, submits: list[str], release: str, no_answer: str) -> str:
    """Returns the script. Each line of `submits` starts with `submit`, an array's first row and its own options.

    `call` submits one held array, with the options in "$@" and a mark that has $first. `release` releases them all,
    and is tried again later if its errors match the pattern `no_answer`.
    """
    return _SCRIPT.format(
        record=record_path(context),
        errors=quote(f"{context.folder}/{ERRORS_NAME}"),
        held_note=quote(HELD_NOTE),
        call=call,
        submits="\n".join(submits),
        release=release,
        no_answer=quote(no_answer),
    )


def run_command(context: SubmitContext) -> str:
    """Returns the shell command that runs the script from its file."""
    return f". {quote(f'{context.folder}/{SCRIPT_NAME}')}"


def arrays_in(record: str) -> dict[int, int]:
    """Returns the number of each array in the text of a record, by its first row."""
    return {int(first): int(number) for first, number in reversed(_ARRAY_LINE.findall(record))}


async def finish(
    tools: SchedulerTools, context: SubmitContext, arrays: HeldArrays, judge: Callable[[str], SubmitFailure]
) -> dict[int, int] | None:
    """Brings a split request whose script failed or was cut to its end, and returns its arrays by their first rows.

    If the scheduler refused one, it cancels the others and returns none. None means that no split request was begun.
    """
    has_run, since = False, time.monotonic()
    while record := await _read_record(tools, context):
        waiting = await arrays.waiting()
        tagged = {number for number, first in waiting.items() if first is not None}
        if record.is_done:
            await arrays.cancel(tagged - set(record.arrays.values()))
            return record.arrays
        late = [number for number in tagged if waiting[number] == record.awaited]
        if not late and record.awaited is not None:
            if judge(record.errors) is SubmitFailure.REFUSED:
                await arrays.cancel(tagged | (waiting.keys() & record.arrays.values()))
                return {}
            if time.monotonic() < since + _LATE_ARRAY_SECONDS:
                await asyncio.sleep(1)
                continue
        if has_run and not late:
            raise SourceError(f"{len(record.arrays)} of its arrays are in, and held until the scheduler has taken all")
        note = f"echo array {record.awaited} {min(late)} >>{record_path(context)} && " if late else ""
        await tools.run(f"cd {quote(context.workdir)} && {note}{run_command(context)}", "the submit", _SCRIPT_SECONDS)
        has_run, since = True, time.monotonic()
    return None


def record_path(context: SubmitContext) -> str:
    """Returns the path of the record, quoted for the shell."""
    return quote(f"{context.folder}/{RECORD_NAME}")


async def _read_record(tools: SchedulerTools, context: SubmitContext) -> _Record | None:
    path = record_path(context)
    text = (await tools.check_output(f"[ ! -e {path} ] || cat {path}", "cat")).decode(errors="replace")
    if not text:
        return None
    last = re.search(r"^(?:sent|failed) (\d+) ?(.*)\n\Z", text, re.MULTILINE)
    return _Record(arrays_in(text), "\ndone\n" in text, int(last[1]) if last else None, last[2] if last else "")
