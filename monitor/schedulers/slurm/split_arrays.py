"""Submits a request that is too large for one array as several, so that either all of them run or none does.

Each array is submitted held, and they are released when the last is in. The script that does it notes each step in a
record in the request's folder, and skips the steps that are there, so that it can be run again after it was cut short.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from shlex import join, quote
from typing import NamedTuple

from monitor.model.control import SubmitContext, SubmitFailure
from monitor.model.errors import SourceError
from monitor.schedulers.scripts import in_units
from monitor.schedulers.slurm.tools import SlurmTools
from monitor.schedulers.tools import SchedulerTools

SCRIPT_NAME, RECORD_NAME, ERRORS_NAME = "submit.sh", "arrays", "sbatch.err"
# Ends the script's errors if some arrays were in before one failed.
HELD_NOTE = "(the request has several arrays, of which none runs until Slurm has taken all)"
# How long an array whose sbatch gave no clear answer has to show in the queue, before it is submitted anew.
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
        id=$(printf '%s\n' "$reply" | sed -En 's/^([0-9]+)(;[^ ]+)?$/\1/p' | tail -n 1)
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
grep -Eq 'temporarily unavailable|Unable to contact|timed out|Zero Bytes' "$errors" && fail 1
cat "$errors" >&2
echo done >>"$record"
cat "$record"
"""


class _Record(NamedTuple):
    """How far the script has come."""

    # The number of each array that is in, by its first row.
    arrays: dict[int, int]
    is_done: bool
    # The first row of an array whose sbatch gave no id, and that program's errors.
    awaited: int | None
    errors: str


def tag(context: SubmitContext) -> str:
    """Returns the word of an array's comment that its first row follows."""
    return f"jobtrail-array:{context.key}:"


def first_row_in(text: str, context: SubmitContext) -> int | None:
    """Returns the first row that a comment or a submit line names, if it is of an array of this request."""
    match = re.search(rf"{tag(context)}(\d+)", text)
    return int(match[1]) if match else None


def first_row_lines(context: SubmitContext, variable: str) -> list[str]:
    """Returns the lines of a job's script that set a variable to its array's first row, or else end the job."""
    program = r'"s/^array \([0-9]*\) $SLURM_ARRAY_JOB_ID\$/\1/p; T; q"'
    return [
        f"{variable}=$(command -p sed -n {program} {_record_path(context)})",
        f"""[ "${variable}" ] || {{ echo "jobtrail: can't tell which rows this array has" >&2; exit 1; }}""",
    ]


def submit_lines(count: int, size: int, max_running: int | None, dependencies: list[str]) -> list[str]:
    """Returns a line of the script for each array.

    Slurm limits the running tasks of one array only. So the arrays are dealt into as few lanes as can fill the limit,
    each with its share of it, and an array waits for all before it in its lane, in case one of them is removed.
    """
    limit = max_running if max_running and max_running < count else 0
    lanes, lines = in_units(limit, size), []
    for number, first in enumerate(range(0, count, size)):
        lane, waits = number % (lanes or 1), list(map(quote, dependencies))
        line = f"submit {first} --array=0-{min(size, count - first) - 1}"
        if lanes:
            line += f"%{(limit + lane) // lanes}"
            waits += [f"afterany$lane{lane}"] * (number >= lanes)
        line += f" --dependency={','.join(waits)}" if waits else ""
        lines.append(f"{line}; lane{lane}=$lane{lane}:$id" if lanes else line)
    return lines


def script(context: SubmitContext, call: str, submits: list[str], cluster: str | None, *, stays_held: bool) -> str:
    """Returns the script. `call` runs sbatch with the options in "$@", and ends its comment with $first."""
    release = join(["scontrol", *([f"--clusters={cluster}"] if cluster else []), "release"])
    return _SCRIPT.format(
        record=_record_path(context),
        errors=quote(f"{context.folder}/{ERRORS_NAME}"),
        held_note=quote(HELD_NOTE),
        call=call,
        submits="\n".join(submits),
        release="true" if stays_held else f'{release} "$ids"',
    )


def run_command(context: SubmitContext) -> str:
    """Returns the shell command that runs the script from its file."""
    return f". {quote(f'{context.folder}/{SCRIPT_NAME}')}"


def arrays_in(record: str) -> dict[int, int]:
    """Returns the number of each array in the text of a record, by its first row."""
    return {int(first): int(number) for first, number in reversed(_ARRAY_LINE.findall(record))}


async def finish(
    tools: SchedulerTools, context: SubmitContext, judge: Callable[[str], SubmitFailure]
) -> dict[int, int] | None:
    """Brings a split request whose script failed or was cut to its end, and returns its arrays by their first rows.

    If Slurm refused one, it cancels the others and returns none. None means that no split request was begun.
    """
    slurm, has_run, since = SlurmTools(tools), False, time.monotonic()
    while record := await _read_record(tools, context):
        waiting = await _waiting_arrays(slurm, context)
        tagged = {number for number, first in waiting.items() if first is not None}
        if record.is_done:
            await _cancel(slurm, tagged - set(record.arrays.values()))
            return record.arrays
        late = [number for number in tagged if waiting[number] == record.awaited]
        if not late and record.awaited is not None:
            if judge(record.errors) is SubmitFailure.REFUSED:
                await _cancel(slurm, tagged | (waiting.keys() & record.arrays.values()))
                return {}
            if time.monotonic() < since + _LATE_ARRAY_SECONDS:
                await asyncio.sleep(1)
                continue
        if has_run and not late:
            raise SourceError(f"{len(record.arrays)} of its arrays are in, and held until Slurm has taken all")
        note = f"echo array {record.awaited} {min(late)} >>{_record_path(context)} && " if late else ""
        await tools.run(f"cd {quote(context.workdir)} && {note}{run_command(context)}", "sbatch", _SCRIPT_SECONDS)
        has_run, since = True, time.monotonic()
    return None


def _record_path(context: SubmitContext) -> str:
    return quote(f"{context.folder}/{RECORD_NAME}")


async def _read_record(tools: SchedulerTools, context: SubmitContext) -> _Record | None:
    path = _record_path(context)
    text = (await tools.check_output(f"[ ! -e {path} ] || cat {path}", "cat")).decode(errors="replace")
    if not text:
        return None
    last = re.search(r"^(?:sent|failed) (\d+) ?(.*)\n\Z", text, re.MULTILINE)
    return _Record(arrays_in(text), "\ndone\n" in text, int(last[1]) if last else None, last[2] if last else "")


async def _waiting_arrays(slurm: SlurmTools, context: SubmitContext) -> dict[int, int | None]:
    """Returns the numbers of the user's waiting jobs, each with its first row if it is an array of this request."""
    rows = await slurm.squeue(["JobArrayID", "State", "Comment"], f"--user={context.user}")
    return {
        int(re.split("[_+]", row["JobArrayID"])[0]): first_row_in(row["Comment"], context)
        for row in rows
        if row["State"] == "PENDING"
    }


async def _cancel(slurm: SlurmTools, numbers: Iterable[int]) -> None:
    if ids := [str(number) for number in numbers]:
        result = await slurm.run(join(["scancel", *ids]), "scancel")
        if result.code:
            raise SourceError(f"its held arrays {', '.join(ids)} could not be cancelled")
