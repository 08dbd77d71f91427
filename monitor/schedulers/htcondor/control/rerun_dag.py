"""Has the next try of a DAGMan job go on from the DAG's rescue file, with the options that it had."""

import re
from collections.abc import Sequence

from monitor.hosts.files import ShellFiles
from monitor.model.records import Job
from monitor.rules.jobs.dags import DAG_JOB_LOG
from monitor.schedulers.htcondor import constraints, job_ads
from monitor.schedulers.htcondor.control.rerun_ads import NEW_CLUSTER, NeededFile, NotReproducible, as_string
from monitor.schedulers.htcondor.dag_files import find_rescue_file
from monitor.schedulers.htcondor.job_ads import JobAd
from monitor.schedulers.htcondor.schedd import HISTORY, HISTORY_SCAN, QUEUE, Schedd

_SCHEDULER_UNIVERSE = 7
_REMOVED = 3
_WORD = r"(?:[^ ']|'[^']*')+"
# With it, each sub-DAG would set its own rescue file aside.
_FORCE = re.compile(r" -force(?= |$)", re.IGNORECASE)
# The options that say where to begin.
_STARTS = re.compile(
    rf" -(?:(?:AutoRescue|DoRescueFrom|RescueFile|load_save) {_WORD}|DoRecov(?:ery)?)(?= |$)", re.IGNORECASE
)


def is_dagman(ad: JobAd) -> bool:
    """Returns whether the job is the DAGMan of a DAG."""
    return ad.number("JobUniverse") == _SCHEDULER_UNIVERSE and ad.text("Cmd").endswith("condor_dagman")


def dag_files(ad: JobAd) -> list[NeededFile]:
    """Returns the files that describe a DAGMan job's DAG."""
    words = re.findall(rf" -Dag ({_WORD})", ad.text("Arguments"), re.IGNORECASE)
    names = [re.sub(r"'((?:[^']|'')*)'", lambda part: part[1].replace("''", "'"), word) for word in words]
    return [NeededFile("DAG file", name if name.startswith("/") else f"{ad.text('Iwd')}/{name}") for name in names]


async def list_runs(schedd: Schedd, dagmen: Sequence[JobAd]) -> list[JobAd]:
    """Returns the DAGMan jobs that these jobs' owners have submitted since the first of them.

    Only those that are in the queue have a JobStatus.
    """
    since = min(ad.number("QDate") or 0 for ad in dagmen)
    owned = constraints.owned_by({ad.text("Owner") for ad in dagmen})
    constraint, attributes = (
        f"JobUniverse == {_SCHEDULER_UNIVERSE} && QDate >= {since} && ({owned})",
        "ClusterId,QDate,UserLog",
    )
    queued = await job_ads.read(schedd, QUEUE, constraint, attributes=f"{attributes},JobStatus")
    return queued + await job_ads.read(
        schedd, HISTORY, constraint, "-scanlimit", str(HISTORY_SCAN), attributes=attributes
    )


async def resume_from_rescue(schedd: Schedd, job: Job, ad: JobAd, runs: Sequence[JobAd]) -> str | None:
    """Changes a DAGMan job's ad to that effect, and returns a warning if there is one. Raises NotReproducible."""
    log, cluster = ad.text("UserLog"), ad.number("ClusterId")
    if later := [run for run in runs if run.text("UserLog") == log and _order(run) > _order(ad)]:
        raise NotReproducible(
            f"its DAG has been submitted again since, as {max(later, key=_order).number('ClusterId')}"
        )
    if any(_order(run) == _order(ad) and "JobStatus" in run for run in runs) and ad.number("JobStatus") == _REMOVED:
        raise NotReproducible("its DAGMan is still stopping, and has yet to write the rescue file")
    rescue = await find_rescue_file(ShellFiles(schedd.tools.shell), log.removesuffix(DAG_JOB_LOG), job)
    if not rescue and (done := ad.number("DAG_NodesDone")):
        raise NotReproducible(
            f"it has no rescue file beside {log}, so the nodes that succeeded ({done}) would run again"
        )
    arguments = _FORCE.sub("", ad.text("Arguments"))
    if rescue:
        # DAGMan then takes the newest, which is still right if the schedd has to start it a second time.
        arguments = f"{_STARTS.sub('', arguments)} -AutoRescue 1 -DoRescueFrom 0"
    ad.set("Arguments", as_string(arguments))
    # condor_submit_dag has put the cluster in these.
    for name, end in ("OtherJobRemoveRequirements", rf"(?<== ){cluster}$"), ("JobBatchName", rf"(?<=\+){cluster}$"):
        if text := ad.text(name):
            ad.set(name, as_string(re.sub(end, NEW_CLUSTER, text)))
    return None if rescue else f"DAG {cluster} left no rescue file, so it starts where it started before."


def _order(ad: JobAd) -> tuple[int, int]:
    return ad.number("QDate") or 0, ad.number("ClusterId") or 0
