"""Slurm's side of a request that is split into several arrays, each with its first row in its comment."""

import re
from collections.abc import Callable
from shlex import join, quote

from monitor.model.control import SubmitContext, SubmitFailure
from monitor.model.errors import SourceError
from monitor.schedulers import split_submit
from monitor.schedulers.slurm.tools import SlurmTools
from monitor.schedulers.tools import SchedulerTools

_NO_ANSWER = "temporarily unavailable|Unable to contact|timed out|Zero Bytes"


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
        f"{variable}=$(command -p sed -n {program} {split_submit.record_path(context)})",
        f"""[ "${variable}" ] || {{ echo "jobtrail: can't tell which rows this array has" >&2; exit 1; }}""",
    ]


def submit_lines(count: int, size: int, max_running: int | None, dependencies: list[str]) -> list[str]:
    """Returns a line of the script for each array."""
    lines = []
    for part in split_submit.array_parts(count, size, max_running):
        lane = f"lane{part.lane}"
        waits = [*map(quote, dependencies), *[f"afterany${lane}"] * part.must_wait]
        line = f"submit {part.first_row} --array=0-{part.size - 1}"
        line += f"%{part.max_running}" if part.max_running else ""
        line += f" --dependency={','.join(waits)}" if waits else ""
        lines.append(line if part.lane is None else f"{line}; {lane}=${lane}:$id")
    return lines


def script(context: SubmitContext, call: str, submits: list[str], cluster: str | None, *, stays_held: bool) -> str:
    """Returns the script. `call` runs sbatch with the options in "$@", and ends its comment with $first."""
    release = join(["scontrol", *([f"--clusters={cluster}"] if cluster else []), "release"])
    return split_submit.script(context, call, submits, "true" if stays_held else f'{release} "$ids"', _NO_ANSWER)


async def finish(
    tools: SchedulerTools, context: SubmitContext, judge: Callable[[str], SubmitFailure]
) -> dict[int, int] | None:
    """Brings a split request to its end, as `split_submit.finish` does."""
    return await split_submit.finish(tools, context, _HeldArrays(SlurmTools(tools), context), judge)


class _HeldArrays:
    """Lists one request's arrays with squeue, and cancels them."""

    def __init__(self, slurm: SlurmTools, context: SubmitContext) -> None:
        self._slurm, self._context = slurm, context

    async def waiting(self) -> dict[int, int | None]:
        rows = await self._slurm.squeue(["JobArrayID", "State", "Comment"], f"--user={self._context.user}")
        return {
            int(re.split("[_+]", row["JobArrayID"])[0]): first_row_in(row["Comment"], self._context)
            for row in rows
            if row["State"] == "PENDING"
        }

    async def cancel(self, numbers: set[int]) -> None:
        if ids := [str(number) for number in numbers]:
            result = await self._slurm.run(join(["scancel", *ids]), "scancel")
            if result.code:
                raise SourceError(f"its held arrays {', '.join(ids)} could not be cancelled")
