"""Raises the request of the idle jobs of some clusters, and of the jobs that their factories have yet to make."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from shlex import quote

from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job, Request
from monitor.schedulers.htcondor import constraints, job_ads
from monitor.schedulers.htcondor.ads import FLAVOUR_MINUTES
from monitor.schedulers.htcondor.control import submit_lines
from monitor.schedulers.htcondor.control.item_data import NO_TEXT_YET
from monitor.schedulers.htcondor.control.requests import attribute_values
from monitor.schedulers.htcondor.control.submit_file import SITE_TIME_LIMITS
from monitor.schedulers.htcondor.control.submit_result import SUBMIT_FILE
from monitor.schedulers.htcondor.job_ads import JobAd
from monitor.schedulers.htcondor.schedd import QUEUE, Schedd
from monitor.schedulers.tools import error_text

_IDLE = 1
_TIMEOUT = 600
# Linux takes 128 KiB in one argument.
_CLUSTERS_AT_ONCE, _IDS_AT_ONCE = 2000, 5000
_FACTORY_ATTRIBUTES = f"{job_ads.IDENTITY},EditedClusterAttrs,JobSubmitFile,{constraints.KEY_ATTRIBUTE}"


async def raise_pending(schedd: Schedd, jobs: Sequence[Job], request: Request) -> list[str]:
    """Returns the id of each job, and the cluster of each factory, that it changed."""
    by_cluster = {split_id(job.job)[0]: job for job in jobs}
    clusters, changed = list(by_cluster), list[str]()
    for start in range(0, len(clusters), _CLUSTERS_AT_ONCE):
        some = {cluster: by_cluster[cluster] for cluster in clusters[start : start + _CLUSTERS_AT_ONCE]}
        changed += await _raise_clusters(schedd, some, request)
    return list(dict.fromkeys(changed))


async def _raise_clusters(schedd: Schedd, jobs: Mapping[int | str, Job], request: Request) -> list[str]:
    async def listed(constraint: str, attributes: str, *options: str) -> list[JobAd]:
        constraint = f"{constraints.covering_clusters(jobs)} && {constraint}"
        found = await job_ads.read(schedd, QUEUE, constraint, *options, attributes=attributes)
        return [ad for ad in found if (job := jobs.get(_cluster(ad))) and ad.is_submitted_with(job)]

    changed = []
    # A limit that a job does not have compares as undefined, so it is given none.
    for name, value in attribute_values(request, SITE_TIME_LIMITS, schedd.tools.options.get("time_attribute")).items():
        is_less, is_more = f"{_current(name)} < {value}", f"{_current(name)} > {value}"
        if idle := await listed(f"JobStatus == {_IDLE} && {is_less}", job_ads.IDENTITY):
            chosen = f"{constraints.in_clusters(set(map(_cluster, idle)))} && JobStatus == {_IDLE} && {is_less}"
            result = await schedd.run("condor_qedit", f"{name}={value}", constraint=chosen, timeout=_TIMEOUT)
            left = {ad.id for ad in await listed(is_less, job_ads.IDENTITY)}
            # It also fails when nothing matches, as when all of them have started since.
            if result.code and await listed(f"JobStatus == {_IDLE} && {is_less}", job_ads.IDENTITY):
                raise SourceError(f"condor_qedit failed: {error_text(result)}")
            changed += [ad.id for ad in idle if ad.id not in left]
        if factories := await listed(is_less, _FACTORY_ATTRIBUTES, "-factory"):
            # Only a whole cluster can be edited for the jobs that are yet to be made.
            clusters = await _with_one_value(schedd, factories, name)
            clusters -= set(map(_cluster, await listed(is_more, job_ads.IDENTITY)))
            others = await listed(f"JobStatus != {_IDLE} && {is_less}", f"{job_ads.IDENTITY},{name}")
            await _edit_clusters(schedd, clusters, f"{name}={value}", _old_values(others, clusters, name))
            changed += map(str, sorted(clusters))
    return changed


def _cluster(ad: JobAd) -> int:
    return ad.number("ClusterId") or 0


def _current(name: str) -> str:
    """Returns the expression for the figure that an attribute would replace."""
    if name != "MaxRuntime":
        return name
    flavours = "; ".join(f"{flavour} = {minutes * 60}" for flavour, minutes in FLAVOUR_MINUTES.items())
    return f'(MaxRuntime ?: [{flavours}][JobFlavour ?: ""])'


async def _with_one_value(schedd: Schedd, factories: Sequence[JobAd], name: str) -> set[int]:
    """Returns the clusters of the factories that surely give all their jobs one value for an attribute.

    Where each row has its own, one value for all could be less than a row's.
    """
    paths = [quote(ad.text("JobMaterializeDigestFile")) for ad in factories]
    # A digest is the submit file as the factory keeps it. That of a schedd on another host is out of reach.
    script = f"for digest in {' '.join(paths)}; do cat \"$digest\"; printf '\\0'; done 2>/dev/null"
    digests = os.fsdecode(await schedd.tools.check_output(script, "the look at the job factories")).split("\0")
    clusters = set()
    for ad, digest in zip(factories, digests, strict=False):
        is_edited = name.lower() in ad.text("EditedClusterAttrs").lower().split(",")
        is_our_command = ad.text("JobSubmitFile").endswith(f"/{ad.text(constraints.KEY_ATTRIBUTE)}/{SUBMIT_FILE}")
        varies = "$" in submit_lines.settings(digest).get(name.lower().replace("_", ""), "").removesuffix(NO_TEXT_YET)
        if is_edited or (not varies if digest else is_our_command):
            clusters.add(_cluster(ad))
    return clusters


def _old_values(ads: Sequence[JobAd], clusters: Collection[int], name: str) -> dict[str, list[str]]:
    """Returns the edits that give the jobs of these clusters their own values back, each with its jobs' ids."""
    edits = defaultdict(list)
    for ad in ads:
        if _cluster(ad) in clusters:
            edits[f"{name}={ad.expression(name)}"].append(ad.id)
    return edits


async def _edit_clusters(schedd: Schedd, clusters: Collection[int], edit: str, undo: Mapping[str, list[str]]) -> None:
    """Edits whole clusters, and at once undoes that for the jobs that have had a slot of the old size."""
    if clusters:
        lines = [f"{schedd.command('condor_qedit', *map(str, clusters), edit)} || exit"]
        for old, ids in undo.items():
            # By a constraint, as the ids alone would fail together if one job had left the queue.
            for start in range(0, len(ids), _IDS_AT_ONCE):
                chosen = constraints.with_ids(ids[start : start + _IDS_AT_ONCE])
                lines.append(f"{schedd.command('condor_qedit', old, constraint=chosen)} || true")
        await schedd.tools.check_output("\n".join(lines), "condor_qedit", _TIMEOUT)
