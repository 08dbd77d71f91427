"""Writing, rotating, truncating and deleting, in any order and at any moment, against a simple model.

The model: an event is reported once, in order, unless its bytes were destroyed before we had caught up.
"""

import asyncio
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import file_faults
from tests.support.following import Following
from tests.support.logs import append, submit

ROTATIONS = {
    "old": lambda log: log.rename(f"{log}.old"),
    "numbered": file_faults.rotate,
    "copied": file_faults.copy_and_truncate,
}
CHANGES = ["write", "write", "write half", "rotate", "rotate", "truncate", "delete"]
STEPS = st.lists(st.sampled_from([*CHANGES, "read", "read", "wake", "catch up", "restart"]), min_size=8, max_size=40)
# What happens to the file after each of the follower's calls to the host.
RACES = st.lists(st.sampled_from([(), (), (), ("write",), ("rotate", "write"), ("write", "rotate")]), max_size=25)


class World:
    def __init__(self, log, rotation):
        self.log, self._rotation = log, rotation
        self.written, self.owed = 0, set()
        self._rest = b""

    def change(self, step):
        if self._rest:
            append(self.log, self._rest)
            self._rest = b""
        if step.startswith("write"):
            self.written += 1
            data = submit(f"{self.written}.0", self.written)
            append(self.log, data[:60] if step == "write half" else data)
            self._rest = data[60:] if step == "write half" else b""
        elif self.log.exists():
            {"rotate": self._rotation, "truncate": lambda log: os.truncate(log, 0), "delete": Path.unlink}[step](
                self.log
            )

    def note_what_is_there(self):
        if self.log.exists():
            there = b"".join(part.read_bytes() for part in self.log.parent.iterdir())
            self.owed |= {job for job in range(1, self.written + 1) if submit(f"{job}.0", job) in there}


class Racing:
    """The real files, with the world's next move after each call."""

    def __init__(self, files, world, races):
        self._files, self._world, self.races = files, world, races

    async def stat(self, paths):
        return self._race(await self._files.stat(paths))

    async def read(self, spans):
        return self._race(await self._files.read(spans))

    def _race(self, answer):
        for step in self.races.pop() if self.races else ():
            self._world.change(step)
        return answer


async def play(folder, rotation, pattern, steps, races):
    world = World(folder / "job.log", ROTATIONS[rotation])
    async with Following(folder / pattern) as following:
        await following.catch_up()
        racing = following.host.files = Racing(following.host.files, world, races)
        for step in [*steps, "write", "catch up"]:
            if step in CHANGES:
                world.change(step)
            elif step == "restart":
                following.restart()
            elif step == "catch up":
                races, racing.races = racing.races, []
                await following.catch_up()
                world.note_what_is_there()
                racing.races = races
            else:
                await following.read_batch([str(world.log)] if step == "wake" else None)
    reported = [int(job.partition(".")[0]) for job, _ in following.transitions]
    assert reported == sorted(set(reported))
    assert world.owed <= set(reported)


@pytest.mark.parametrize("pattern", ["job.log", "*.log", "job.log*"])
@pytest.mark.parametrize("rotation", ROTATIONS)
@example(steps=["write", "rotate", "write", "read", "restart", "wake"], races=[])
@example(steps=["restart", "read"], races=[("write", "rotate")] * 2)
# The profile's examples are shared out among the patterns.
@settings(max_examples=settings().max_examples // 3)
@given(steps=STEPS, races=RACES)
def test_no_event_that_is_still_on_disk_is_lost_repeated_or_out_of_order(rotation, pattern, steps, races):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(play(Path(folder), rotation, pattern, steps, list(races)))
