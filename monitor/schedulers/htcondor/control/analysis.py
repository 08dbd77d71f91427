"""Says why an HTCondor job has not started, from `condor_q -better-analyze`."""

import re

from monitor.model.control import Analysis
from monitor.model.records import Job
from monitor.schedulers.htcondor.schedd import QUEUE, Schedd

_TEXT_BYTES = 64 * 1024
_PARALLEL_UNIVERSE = 11


async def explain_wait(schedd: Schedd, job: Job) -> Analysis:
    """Returns HTCondor's analysis of a waiting job, with a summary of it."""
    if not (ad := await schedd.ad_of(job, "JobUniverse")):
        return Analysis(summary="It is no longer in the queue.")
    output = await schedd.tools.check_output(schedd.command(QUEUE, "-better-analyze", job.job), QUEUE)
    text = re.sub(r"\A\s*-- Schedd:.*\n", "", output.decode(errors="replace")).strip()
    summary = summarise(text)
    if ad.get("JobUniverse") == _PARALLEL_UNIVERSE:
        # The analysis takes no account of that.
        summary = "It is a parallel job, which needs enough dedicated machines to be free at once."
    return Analysis(summary=summary, text=text[:_TEXT_BYTES])


def summarise(text: str) -> str:
    """Returns the main obstacle in the text of an analysis, in one sentence."""

    def count(words: str) -> int | None:
        match = re.search(rf"^\s*(\d+) (?:slots? )?{words}", text, re.MULTILINE)
        return int(match[1]) if match else None

    unmet = re.findall(r"^\[\d+\]\s+0\s+(\S.*)$", text, re.MULTILINE)
    # A step that joins others, such as `[0] && [1]`, says less than they do.
    if plain := [each.strip() for each in unmet if not each.startswith("[")]:
        return f"No slot meets {'; nor '.join(plain)}."
    if willing := count("(?:are able to run|match and are willing to run) your job"):
        return f"{willing:,} of the pool's slots can run it, so it is waiting for its turn."
    if count("match and are already running") or count("match but are serving") or count("would match if drained"):
        return "Every slot that could run it is busy."
    if count("reject your job because of their own"):
        return "The slots that meet its requirements refuse it by their own policy."
    if unmet or count("are rejected by your job's requirements"):
        return "No slot meets all of its requirements at once."
    return "HTCondor's analysis names no obstacle."
