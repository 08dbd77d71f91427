"""Builds the ClassAd expressions that select jobs for HTCondor's tools."""

import re
from collections.abc import Collection, Iterable

from monitor.model.ids import ClusterId
from monitor.model.observations import Factory

ALL_JOBS = "true"
# The attribute that holds the key of the request that submitted a job.
KEY_ATTRIBUTE = "JobtrailKey"
# A log's time and an ad's time for one moment differ by up to this much.
CLOCK_SLACK_SECONDS = 2
# Linux takes 128 KiB in one argument.
_MAX_CLUSTERS_LISTED = 2000


def owned_by(owners: Iterable[str] | None) -> str:
    """Selects the jobs of these owners, or with None of everyone."""
    return " || ".join(f"Owner =?= {_string(owner)}" for owner in sorted(owners or ())) or ALL_JOBS


def in_clusters(clusters: Iterable[ClusterId]) -> str:
    """Selects exactly the jobs of these clusters."""
    return f"member(ClusterId, {{{','.join(map(str, sorted(clusters)))}}})"


def covering_clusters(clusters: Collection[ClusterId]) -> str:
    """Selects at least the jobs of these clusters, with an expression that is short however many they are."""
    span = f"ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)}"
    return f"{span} && {in_clusters(clusters)}" if len(clusters) <= _MAX_CLUSTERS_LISTED else span


def covering_jobs(jobs: Collection[tuple[ClusterId, int]]) -> str:
    """Selects at least the jobs with these clusters and procs, as briefly as `covering_clusters`."""
    procs = sorted({proc for _, proc in jobs})
    listed = f"member(ProcId, {{{','.join(map(str, procs))}}})" if len(procs) <= _MAX_CLUSTERS_LISTED else ALL_JOBS
    clusters = covering_clusters({cluster for cluster, _ in jobs})
    return f"ProcId >= {procs[0]} && ProcId <= {procs[-1]} && {clusters} && {listed}"


def with_ids(jobs: Iterable[str]) -> str:
    """Selects exactly the jobs with these ids, of which there may be some thousands."""
    return f'''stringListMember(strcat(ClusterId, ".", ProcId), "{",".join(jobs)}")'''


def with_id(job: str) -> str:
    """Selects the job with an id such as 12.3."""
    cluster, _, proc = job.partition(".")
    return f"ClusterId == {cluster} && ProcId == {proc}"


def with_global_id(global_id: str) -> str:
    """Selects the job with this GlobalJobId."""
    return f"GlobalJobId =?= {_string(global_id)}"


def submitted_to(schedd: str) -> str:
    """Selects the jobs that were submitted while their schedd had this name."""
    return f"substr(GlobalJobId, 0, {len(schedd) + 1}) =?= {_string(f'{schedd}#')}"


def submitters(owners: Iterable[str] | None) -> str:
    """Selects the collector's records of these owners, named as in `alice@site` or `group.alice@site`."""
    if owners is None:
        return ALL_JOBS
    names = "|".join(re.sub(r"\W", ".", owner) for owner in sorted(owners))
    return f'regexp("(^|[.])({names})@", Name)'


def submitted_with_key(key: str, owner: str) -> str:
    """Selects the jobs that one request of this owner submitted."""
    return f"{KEY_ATTRIBUTE} =?= {_string(key)} && {owned_by([owner])}"


def not_yet_made(factories: Iterable[Factory]) -> str:
    """Selects the factories themselves, and any jobs that they have made since they were last seen."""
    return " || ".join(
        f"(ClusterId == {factory.cluster} && QDate <= {int(factory.time) + CLOCK_SLACK_SECONDS} "
        f"&& (ProcId is undefined || ProcId >= {factory.made}))"
        for factory in factories
    )


def _string(value: str) -> str:
    """Quotes text in the old ClassAd syntax that the tools read, where a backslash escapes nothing but a quote."""
    return '"' + value.replace('"', '\\"') + '"'
