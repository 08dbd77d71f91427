"""Stands in for the policies of an embedded daemon, so that a test can stop between any two of their steps."""

import time


class SteppedPolicy:
    """From `begin` on, each end and hold on the source `local` is undecided until the test says otherwise."""

    def __init__(self, daemon):
        self._daemon = daemon

    @property
    def db(self):
        return self._daemon.supervisor.db

    async def begin(self):
        self.db.policy_news.sources.add("local")
        await self.decide()
        return self

    async def decide(self, *still_pending):
        """Passes over all that has happened so far, but for the jobs with these ids."""
        pending = "INSERT INTO pending_retries (job, source, seq) SELECT id, source, 0 FROM jobs WHERE name = ?"
        await self.db.commit(
            [
                ("INSERT OR REPLACE INTO policy_cursors (source, seq) VALUES ('local', ?)", [(self.db.last_seq,)]),
                ("DELETE FROM pending_retries", [()]),
                (pending, [(id,) for id in still_pending]),
            ]
        )
        self.db.policy_news.announce()

    async def link(self, old, new, policy="more"):
        """Records a submit of a rerun, which with no policy is one by hand."""
        job, source = await self._daemon.client.job(old), self._daemon.supervisor.sources["local"]
        await source.link_tries([(old, job.submission, new)], policy, time.time() - 60)
