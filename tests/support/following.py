"""The follower, the parser and the rules in this process, on real files, one step at a time."""

import time
from datetime import UTC

from msgspec import json

from monitor.hosts.host import Host
from monitor.model.positions import LogPattern, LogPosition
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers.htcondor.log.parser import parse
from monitor.tail.follower import LogFollower
from monitor.tail.patterns import expand


class Following:
    def __init__(self, *patterns):
        self.patterns = [LogPattern(str(text), time.time() - 1) for text in patterns]
        self.host, self.source_jobs = Host(), SourceJobs("local")
        self.transitions = []
        self.bytes_parsed = 0
        self._stored = {}
        self.restart()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.host.close()

    def restart(self):
        positions = {path: json.decode(record, type=LogPosition) for path, record in self._stored.items()}
        self.follower, self._searched = LogFollower("local", self.host, positions), False

    async def search(self):
        self.follower.follow_matches(await expand(self.patterns, self.host, "/"), 0)
        self._searched = True

    async def read_batch(self, only=None):
        if not self._searched:
            await self.search()
        await self.follower.check(only)
        batch = await self.follower.read(self._parse)
        self._stored |= {path: json.encode(position) for path, position in batch.positions.items()}
        for origin, evidence in batch.evidence:
            self.source_jobs.apply_log_events(evidence, origin)
        self.transitions += [(each.job.id, each.to) for each in self.source_jobs.take_changes().transitions]

    async def catch_up(self):
        await self.search()
        await self.read_batch()
        for _ in range(1000):
            if not self.follower.is_behind:
                return
            await self.read_batch(())
        raise AssertionError("it never catches up")

    def _parse(self, data, state, modified):
        self.bytes_parsed += len(data)
        return parse(data, state, UTC, modified)
