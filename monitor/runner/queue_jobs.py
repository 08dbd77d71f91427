"""The local queue's clusters while the runner has them: which job starts next, and what becomes of each."""

import contextlib
import os
import shutil
import time
from typing import Any, Dict, Iterator, List, Optional, Tuple

from .command import GRACE_SECONDS, OUT_OF_MEMORY, OUT_OF_TIME, STOPPED, UNSTARTED
from .queue_cluster import Cluster
from .queue_cluster_files import RECORDS, SPEC, ClusterFiles
from .queue_folder import QueueFolder, Refusal, numbers_in, read_json, sync_folder, write_json
from .queue_records import CANNOT_START, COMPLETED, ENDED, FAILED, NODE_FAILURE, RUNNING, STARTED, JobRecord

# The files of a cluster that has ended are deleted after this long.
KEEP_SECONDS = 30 * 86400
# Every process of a job inherits this variable, by which those that have lost their runner are found.
JOB_VARIABLE = "JOBTRAIL_LOCAL_JOB"

QueuedJob = Tuple[Cluster, JobRecord]


class QueueJobs:
    """The clusters that have not ended, oldest first. It starts no process itself."""

    def __init__(self, folder: QueueFolder) -> None:
        self._folder = folder
        self.clusters: Dict[int, Cluster] = {}
        self._cpus_in_use = 0
        # Whether each job or cluster that others wait for has succeeded, once that is settled.
        self._settled: Dict[str, bool] = {}
        for number in folder.active_numbers():
            files = ClusterFiles.load(folder, number)
            if files:
                self.clusters[number] = Cluster(files)
            else:
                os.unlink(os.path.join(folder.active, str(number)))
        for cluster, job in self.started():
            self._count(cluster, job, 1)

    @property
    def owes_jobs(self) -> bool:
        """Whether some jobs are due to be made, as they still are after `advance` if the disk is full."""
        return any(cluster.jobs_due() for cluster in self.clusters.values())

    def started(self) -> List[QueuedJob]:
        """Returns the jobs that are running or suspended."""
        return [
            (each, job) for each in self.clusters.values() for job in each.unended.values() if job.status in STARTED
        ]

    def add_incoming(self) -> int:
        """Makes a cluster of the files that a client has put in the folder `incoming`, and returns its number."""
        folder = self._folder
        spec = read_json(os.path.join(folder.incoming, SPEC))
        for name in spec["after_ok"]:
            number, _, index = name.partition(".")
            files = ClusterFiles.load(folder, int(number))
            if not files or int(index or 0) >= files.spec["count"]:
                raise Refusal(f"--after-ok names {name}, which is not a job of this queue.")
        number = folder.latest_number() + 1
        write_json(folder.last_number, number)
        os.close(os.open(os.path.join(folder.active, str(number)), os.O_CREAT, 0o600))
        sync_folder(folder.active)
        # This is the moment at which the jobs are submitted.
        os.rename(folder.incoming, folder.cluster_path(number))
        self.clusters[number] = Cluster(ClusterFiles(folder, number, spec))
        with contextlib.suppress(OSError):
            sync_folder(folder.clusters)
        return number

    def advance(self) -> List[QueuedJob]:
        """Marks as running the jobs whose turn has come, commits all changes, and returns those jobs to be started."""
        for cluster in self.clusters.values():
            if cluster.is_satisfied is None:
                self._check_dependency(cluster)
            # On a full disk, the jobs are made in a later round.
            with contextlib.suppress(OSError):
                cluster.make_jobs()
        starting = list(self._take_turns())
        self.commit()
        return starting

    def commit(self) -> None:
        """Puts all changes on disk, and lets go of the clusters that have ended."""
        for cluster in list(self.clusters.values()):
            if cluster.has_ended:
                cluster.tell_of_factory(is_open=False)
            cluster.commit()
            if cluster.has_ended:
                del self.clusters[cluster.number]
                os.unlink(os.path.join(self._folder.active, str(cluster.number)))

    def end_attempt(self, cluster: Cluster, job: JobRecord, result: Dict[str, Any]) -> None:
        """Takes how a job's command ended, as `command.Command.result` gives it."""
        self._count(cluster, job, -1)
        job.used_wall_ms += max(round(result["wall_seconds"] * 1000), 1)
        job.used_cpu_ms += round(result["cpu_seconds"] * 1000)
        job.used_memory_bytes = max(job.used_memory_bytes, result["memory_bytes"])
        attempt = {"attempt_cpu_seconds": round(result["cpu_seconds"])}
        cause = result["cause"]
        if cause == STOPPED:
            self._finish_stopping(cluster, job, **attempt)
        elif cause == UNSTARTED:
            cluster.change(job, "ended", FAILED, "{}: {}".format(CANNOT_START, result["error"]))
        elif cause in (OUT_OF_MEMORY, OUT_OF_TIME):
            cluster.change(job, "ended", FAILED, cause, **attempt)
        else:
            job.exit_code, job.signal = result["exit_code"], result["signal"]
            cluster.change(job, "ended", FAILED if job.exit_code or job.signal else COMPLETED, None, **attempt)

    def lose_attempt(self, cluster: Cluster, job: JobRecord) -> None:
        """Fails a job whose end nobody saw. It may have done any part of its work, so it is not run again."""
        self._count(cluster, job, -1)
        if job.stopping_as:
            self._finish_stopping(cluster, job)
        else:
            cluster.change(job, "ended", FAILED, NODE_FAILURE)

    def delete_old_clusters(self) -> None:
        """Deletes the files of the clusters that ended long ago, unless a job still waits for one."""
        awaited = {int(name.partition(".")[0]) for each in self.clusters.values() for name in each.spec["after_ok"]}
        for number in numbers_in(self._folder.clusters):
            if number in self.clusters or number in awaited:
                continue
            path = self._folder.cluster_path(number)
            with contextlib.suppress(OSError):
                if os.path.getmtime(os.path.join(path, RECORDS)) > time.time() - KEEP_SECONDS:
                    return
                # Without this file the rest is no cluster, so nobody reads a part of one.
                os.unlink(os.path.join(path, SPEC))
            shutil.rmtree(path, ignore_errors=True)

    def _take_turns(self) -> Iterator[QueuedJob]:
        for cluster in self.clusters.values():
            for job in iter(cluster.next_idle, None):
                # No later job goes ahead of one that waits for CPUs, or a large job might wait for ever.
                if self._cpus_in_use + job.cpus > cluster.spec["source_cpus"]:
                    return
                self._count(cluster, job, 1)
                job.starts, job.started, job.pid = job.starts + 1, job.started or int(time.time()), 0
                cluster.change(job, "started", RUNNING, host=cluster.spec["host"])
                yield cluster, job

    def _count(self, cluster: Cluster, job: JobRecord, change: int) -> None:
        cluster.running += change
        self._cpus_in_use += change * job.cpus

    def _finish_stopping(self, cluster: Cluster, job: JobRecord, **fields: Any) -> None:
        event = "removed" if job.stopping_as in ENDED else "held"
        cluster.change(job, event, job.stopping_as, cluster.files.reason(job), **fields)

    def _check_dependency(self, cluster: Cluster) -> None:
        verdicts = [self._has_succeeded(name) for name in cluster.spec["after_ok"]]
        if False in verdicts or all(verdicts):
            cluster.settle_dependency(all(verdicts))

    def _has_succeeded(self, name: str) -> Optional[bool]:
        """Returns whether the job or the whole cluster with this id has succeeded, or None while it still can."""
        if name in self._settled:
            return self._settled[name]
        number, _, index = name.partition(".")
        cluster = self.clusters.get(int(number))
        if cluster and not index:
            return not cluster.has_failure if cluster.has_failure or cluster.has_ended else None
        if cluster:
            if int(index) in cluster.unended or (int(index) >= cluster.made and cluster.has_more_to_make):
                return None
            cluster.commit()
        files = ClusterFiles.load(self._folder, int(number))
        start, stop = (int(index), int(index) + 1) if index else (0, files.spec["count"] if files else 1)
        successes = sum(job.status == COMPLETED for job in files.records(start, stop)) if files else 0
        return self._settled.setdefault(name, successes == stop - start)


def command_of(cluster: Cluster, job: JobRecord) -> Dict[str, Any]:
    """Returns what a slot needs to run the job, as the fields of `command.CommandSpec`."""
    spec, row = cluster.spec, cluster.files.row(job)
    index = row.env["JOBTRAIL_INDEX"] if spec.get("rerun_of") else str(job.index)
    ours = {"JOBTRAIL_INDEX": index, JOB_VARIABLE: job_mark(cluster, job), "PWD": spec["workdir"]}
    return {
        "words": row.command,
        "env": {**spec["env"], **row.env, **ours},
        "workdir": spec["workdir"],
        "umask": spec["umask"],
        "stdout": row.stdout,
        "stderr": row.stderr,
        "memory_bytes": job.memory_bytes,
        "wall_seconds": job.wall_seconds,
        "grace_seconds": spec.get("grace_seconds", GRACE_SECONDS),
        "sample_seconds": spec["sample_seconds"],
        "sample_journal": os.path.join(spec["folder"], cluster.files.job_id(job.index) + ".journal"),
    }


def job_mark(cluster: Cluster, job: JobRecord) -> str:
    """Returns the job's value of JOB_VARIABLE, which no other job has had."""
    return "{}#{}".format(cluster.files.job_id(job.index), cluster.spec["token"])
