"""Lists jobs of the local queue for the daemon, from their records. It needs no runner, and writes nothing."""

import os
import time
from typing import Any, Container, Dict, Iterable, List, Optional

from .queue_cluster_files import JOURNAL, MAX_UNENDED, ClusterFiles
from .queue_folder import QueueFolder
from .queue_records import ENDED, FAILED, NODE_FAILURE, STARTED, STATUS_NAMES, JobRecord

# The most ended jobs that one poll lists unasked. The journals tell of all.
_MAX_ENDED = 5000
# The most clusters that one poll goes back, as the first does.
_MAX_NEW_CLUSTERS = 10000
# The daemon keeps no more of a command than this.
_COMMAND_CHARACTERS = 2001


def list_for_poll(
    folder: QueueFolder, known: Dict[str, List[int]], after: Optional[int], since: float, is_runner_lost: bool
) -> Dict[str, Any]:
    """Lists the active clusters, any numbered above `after`, and the jobs that the daemon knows as unended.

    `known` has those jobs' indexes by cluster. Of the other ended jobs, it lists only some that ended after `since`.
    """
    latest = folder.latest_number()
    after = latest if after is None else after
    # Numbers go back only if the folder was deleted.
    new = range(max(after if after <= latest else 0, latest - _MAX_NEW_CLUSTERS) + 1, latest + 1)
    active, clusters, room = set(folder.active_numbers()), [], _MAX_ENDED
    for number in sorted(active.union(new, map(int, known)), reverse=True):
        files = ClusterFiles.load(folder, number)
        if not files:
            continue
        asked, start = set(known.get(str(number), ())), max(files.made() - MAX_UNENDED, 0)
        jobs = [job for index in asked if index < start for job in files.records(index, index + 1)]
        for job in files.records(start):
            if job.status not in ENDED or job.index in asked:
                jobs.append(job)
            elif job.since >= since and room:
                jobs.append(job)
                room -= 1
        clusters.append(describe_cluster(files, jobs, active))
        for job, listed in zip(jobs, clusters[-1]["jobs"]):
            # The next runner will record just this.
            if is_runner_lost and job.status in STARTED and not job.stopping_as:
                listed.update(status=STATUS_NAMES[FAILED], reason=NODE_FAILURE, time=int(time.time()))
    return {"latest": latest, "clusters": clusters}


def describe_cluster(files: ClusterFiles, jobs: Iterable[JobRecord], active: Container[int]) -> Dict[str, Any]:
    """Returns what the daemon is told of a cluster and of these jobs of it."""
    spec = files.spec
    return {
        "number": files.number,
        "token": spec["token"],
        "host": spec["host"],
        # The path is UTF-8 whatever this Python's locale is.
        "journal": os.fsencode(files.path(JOURNAL)).decode(errors="replace"),
        "factory": files.factory_fields(files.made()) if files.number in active else None,
        "jobs": [_describe_job(files, job) for job in jobs],
    }


def _describe_job(files: ClusterFiles, job: JobRecord) -> Dict[str, Any]:
    row = files.row(job)
    return dict(
        job.outcome(),
        job=files.job_id(job.index),
        time=job.since,
        status=STATUS_NAMES[job.status],
        reason=None if job.stopping_as else files.reason(job),
        labels=files.labels(row),
        request=job.request(),
        submitted=job.submitted,
        started=job.started or None,
        starts=job.starts,
        # The daemon has the commands of a table's rows.
        command=_shortened(row.command) if files.spec["row"] else None,
    )


def _shortened(words: List[str]) -> List[str]:
    kept, room = [], _COMMAND_CHARACTERS
    for word in words:
        if room < 0:
            break
        kept.append(word[:_COMMAND_CHARACTERS])
        room -= len(word) + 1
    return kept
