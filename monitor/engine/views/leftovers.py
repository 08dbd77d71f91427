"""Finds the jobs that a wait for a batch leaves out: those of an earlier batch whose log never gave their end."""

from collections import defaultdict

from monitor.engine.views.scope import Scope
from monitor.model.ids import ClusterId, split_id
from monitor.model.records import Job
from monitor.rules.verdicts.groups import batch_cutoff, is_left_behind
from monitor.rules.verdicts.outcome import OVER
from monitor.store.announcements import AnnouncementStore

# A source and a batch name.
_Batch = tuple[str, str | None]


class Leftovers:
    """Takes the jobs of one listing, and judges them as `group.finished` does."""

    def __init__(self) -> None:
        # The `submission_key` of each.
        self.keys: list[str] = []
        self._cutoffs: dict[_Batch, float] = {}
        # The clusters with unended jobs that no poll has seen, each with the last change of status among those.
        self._suspects: defaultdict[_Batch, dict[ClusterId, float]] = defaultdict(dict)

    @property
    def has_suspects(self) -> bool:
        """Whether a later job of a batch could show some of these to be left behind."""
        return bool(self._suspects)

    def add(self, job: Job) -> None:
        """Takes a selected job."""
        batch = job.source, job.batch
        if job.submitted_at:
            # A job that only its log has told of has no owner.
            cutoff = batch_cutoff(job.submitted_at.timestamp(), is_polled=bool(job.owner))
            self._cutoffs[batch] = max(cutoff, self._cutoffs.get(batch, 0))
        if not job.owner and job.status not in OVER:
            clusters, cluster = self._suspects[batch], split_id(job.job)[0]
            clusters[cluster] = max(job.since.timestamp(), clusters.get(cluster, 0))

    async def find(self, scope: Scope) -> None:
        """Sets `keys`. Call it after the last job."""
        for (source, name), clusters in self._suspects.items():
            cutoff = self._cutoffs.get((source, name), 0)
            silent = [cluster for cluster, changed_at in clusters.items() if changed_at < cutoff]
            async for job in AnnouncementStore(scope.db, source).jobs_of(silent):
                if job.batch == name and job.status not in OVER and is_left_behind(job, cutoff):
                    self.keys.append(f"{source}/{job.id}/{job.submission}")

    def warning(self) -> str | None:
        """Returns a sentence on the jobs that were left out, if there are any."""
        if not self.keys:
            return None
        named = self.keys[0].split("/")[1] + (f" and {len(self.keys) - 1:,} more" if len(self.keys) > 1 else "")
        return f"Did not wait for {named}, of an earlier batch of that name. Its log gives no end, and no poll saw it."
