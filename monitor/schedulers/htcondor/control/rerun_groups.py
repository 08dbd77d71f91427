"""Finds the ads of ended jobs, checks that each can run again, and groups those that one submit can make."""

import asyncio
import os
import posixpath
from collections.abc import Collection, Hashable, Sequence
from shlex import join

from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.records import Request
from monitor.model.reruns import OldJob, RerunGroup, RerunGroups
from monitor.schedulers.htcondor import job_ads
from monitor.schedulers.htcondor.control import rerun_ads, rerun_dag, rerun_own_files
from monitor.schedulers.htcondor.control.rerun_ads import NeededFile, NotReproducible
from monitor.schedulers.htcondor.job_ads import JobAd
from monitor.schedulers.htcondor.schedd import Schedd

UNIVERSES = {5: "vanilla", 7: "scheduler", 10: "java", 12: "local"}
_OTHER_UNIVERSES = {9: "grid", 11: "parallel", 13: "vm"}
# The schedd takes these from the cluster as a whole.
_OF_A_CLUSTER = ("JobUniverse", "JobSetName", "ProjectName", "JobMaterializeLimit", "JobMaterializeMaxIdle")
# A job gets as undefined what only others of its cluster have. Of these, HTCondor may ask only whether they exist.
_BY_PRESENCE = (
    *("ContainerImage", "DockerImage", "x509userproxy", "OutputDestination", "SuccessCheckpointExitCode"),
    *("DeferralTime", "CronMinute", "CronHour", "CronDayOfMonth", "CronMonth", "CronDayOfWeek"),
    *("ToolDaemonCmd", "PreCmd", "PostCmd"),
)
_NO_AD = "the schedd's history no longer has its record"


class AdGroup(RerunGroup, kw_only=True):
    """Jobs that can be one cluster, each with its ad as it was submitted and with its new request."""

    ads: list[JobAd]
    is_spooled: bool


async def group(schedd: Schedd, jobs: Sequence[OldJob]) -> RerunGroups:
    """Groups the jobs, with a number of commands that grows only with the DAGs among them."""
    answer = RerunGroups(skipped={old.job.job: _of_node(old.job.dag) for old in jobs if old.job.dag})
    jobs = [old for old in jobs if not old.job.dag]
    ads = await _find_ads(schedd, jobs)
    time_attribute = schedd.tools.options.get("time_attribute")
    spooled, needs = await asyncio.to_thread(_restore_all, jobs, ads, time_attribute, answer)
    gone = await _find_gone(schedd, {each.path for files in needs.values() for each in files})
    for job, files in needs.items() if gone else ():
        if lost := next((each for each in files if each.path in gone), None):
            answer.missing[job] = f"its {lost.what} {_shown(lost.path)} is gone"
    ready = [old for old in jobs if old.job.job in needs and old.job.job not in answer.missing]
    await _resume_dags(schedd, [old for old in ready if rerun_dag.is_dagman(ads[old.job.job])], ads, answer)
    ready = [old for old in ready if old.job.job not in answer.missing]
    answer.groups += await asyncio.to_thread(_grouped, ready, ads, spooled)
    answer.warnings = list(dict.fromkeys(answer.warnings))
    return answer


async def _find_ads(schedd: Schedd, jobs: Sequence[OldJob]) -> dict[str, JobAd]:
    try:
        ads = await job_ads.find(schedd, [old.job for old in jobs], unwanted=rerun_ads.RUN_STATE)
    except HostLost:
        raise
    except SourceError:
        # Some pools keep no history.
        ads = await rerun_own_files.work_out(schedd, jobs)
        if len(ads) < len(jobs):
            raise
        return ads
    return ads | await rerun_own_files.work_out(schedd, [old for old in jobs if old.job.job not in ads])


def _of_node(dag: str) -> str:
    return f"it is a node of DAG {dag}, and a rerun of {dag} runs the DAG's failed nodes again"


def _shown(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _restore_all(
    jobs: Sequence[OldJob], ads: dict[str, JobAd], time_attribute: str | None, answer: RerunGroups
) -> tuple[set[str], dict[str, list[NeededFile]]]:
    """Makes each ad what is to be submitted. Returns the jobs that were spooled, and the files that each job needs."""
    spooled, needs = set(), {}
    for old in jobs:
        job, ad = old.job.job, ads.get(old.job.job)
        try:
            if ad is None:
                raise NotReproducible(_NO_AD)
            if dag := ad.number("DAGManJobId"):
                answer.skipped[job] = _of_node(f"{dag}.0")
                continue
            _check_kind(old, ad)
            if rerun_ads.is_spooled(ad):
                spooled.add(job)
                rerun_ads.undo_spooling(ad)
            answer.other_outputs[job] = rerun_ads.output_paths(ad)
            rerun_ads.drop_matches(ad)
            if ad.number("DeferralTime") is not None and old.job.starts:
                # It has passed, and HTCondor holds a job that misses it. A cron job's is worked out anew.
                ad.drop("DeferralTime")
            rerun_ads.change_request(ad, old.request, time_attribute)
            answer.warnings += rerun_ads.warn_of_fixed_limits(ad, old.request)
            rerun_ads.check_writable(ad)
            needs[job] = rerun_ads.needed_files(ad) + (rerun_dag.dag_files(ad) if rerun_dag.is_dagman(ad) else [])
            if rerun_ads.is_wrapped(ad) and not old.origin:
                needs[job].append(NeededFile("executable", ad.text("Cmd")))
        except NotReproducible as why:
            answer.missing[job] = str(why)
    return spooled, needs


def _check_kind(old: OldJob, ad: JobAd) -> None:
    """Raises NotReproducible for a kind of job that its ad does not describe whole."""
    universe = ad.number("JobUniverse") or 0
    if _OTHER_UNIVERSES.get(universe) == "parallel" or ad.expression("WantParallelScheduling") == "true":
        raise NotReproducible("it is a parallel job, of which the history keeps only the first node's record")
    if universe not in UNIVERSES:
        raise NotReproducible(f"it is of the {_OTHER_UNIVERSES.get(universe, 'standard')} universe, so submit it anew")
    if ad.expression("InteractiveJob") == "true":
        raise NotReproducible("it is an interactive job")
    if rerun_dag.is_dagman(ad) and old.request != Request():
        raise NotReproducible("it is a DAG, whose requests are in its nodes' submit files. Change them there")


async def _find_gone(schedd: Schedd, paths: Collection[str]) -> set[str]:
    """Returns those of these paths that the access point does not have, with one command."""
    if not paths:
        return set()
    script = f"""for path in {join(paths)}; do [ -e "$path" ] || printf '%s\\0' "$path"; done"""
    return set(os.fsdecode(await schedd.tools.check_output(script, "the search for the jobs' files")).split("\0")[:-1])


async def _resume_dags(schedd: Schedd, dags: Sequence[OldJob], ads: dict[str, JobAd], answer: RerunGroups) -> None:
    runs = await rerun_dag.list_runs(schedd, [ads[old.job.job] for old in dags]) if dags else []
    for old in dags:
        try:
            if warning := await rerun_dag.resume_from_rescue(schedd, old.job, ads[old.job.job], runs):
                answer.warnings.append(warning)
        except NotReproducible as why:
            answer.missing[old.job.job] = str(why)


def _grouped(jobs: Sequence[OldJob], ads: dict[str, JobAd], spooled: Collection[str]) -> list[AdGroup]:
    groups: dict[Hashable, AdGroup] = {}
    for old in jobs:
        ad, is_spooled = ads[old.job.job], old.job.job in spooled
        own = rerun_ads.own_folder(ad)
        workdir = posixpath.dirname(posixpath.dirname(own)) if own else ad.text("Iwd")
        if old.origin and not own:
            workdir = old.origin.context.workdir
        key = (
            *map(ad.expression, _OF_A_CLUSTER),
            *[name in ad for name in _BY_PRESENCE],
            is_spooled,
            # A DAG's nodes know their DAGMan by its cluster.
            rerun_dag.is_dagman(ad) and old.job.job,
            # A cluster has one wrapper.
            rerun_ads.is_wrapped(ad) and (old.origin.context.key if old.origin else ad.text("Cmd")),
            old.origin and "TransferOutputRemaps" in ad and workdir,
        )
        if key not in groups:
            groups[key] = AdGroup(jobs=[], ads=[], workdir=workdir, is_spooled=is_spooled)
        groups[key].jobs.append(old)
        groups[key].ads.append(ad)
    return list(groups.values())
