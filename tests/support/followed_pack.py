"""A hand-written pack that the embedded daemon follows, with the files in which its tasks' output is kept."""

import pytest

from monitor.runner.journal import encode_line
from monitor.runner.pack_slot import piece_line
from monitor.schedulers.controller import Controller
from monitor.schedulers.htcondor.control.controller import CondorController
from monitor.schedulers.pack_files import allocation_files
from tests.support.daemon import eventually
from tests.support.logs import append, execute, submit
from tests.support.stored_pack import CLUSTER, StoredPack, began, ended, started


class FollowedPack(StoredPack):
    """It is p1. Its allocations are 7.0, 7.1 and so on, and none is ever replaced."""

    async def follow(self, daemon, more=""):
        """Starts the daemon with the pack stored and its allocations idle. `more` is further text for the config."""
        self.daemon = daemon
        await self.store_for(daemon)
        append(self.log, *(submit(f"{CLUSTER}.{number}", self.at) for number in range(len(self._sizes))))
        await daemon.follow(self.log, more=f"read_only = true\n{more}")
        await self.has(idle=sum(self._sizes) - len(self._blockers))
        await eventually(self._has_allocations)
        return self

    async def tell(self, *events):
        """Appends to the allocations' log, and returns when the daemon has read that."""
        append(self.log, *events)
        await self.daemon.client.refresh()

    async def start(self, number=0):
        await self.tell(execute(f"{CLUSTER}.{number}", self.at + 1))
        self.write(began(self.at + 1), number=number)

    def run(self, row, number=0, **end):
        self.write(started(row, self.at + 2), ended(row, self.at + 12, **end), number=number)

    def print(self, row, *pieces, stream="stdout", offset=0, number=0):
        """Keeps some output of a task, as the runner does."""
        files = allocation_files(number, str(self.folder))
        with open(files.output, "ab") as output, open(files.index_file, "ab") as index:
            for piece in pieces:
                index.write(encode_line(piece_line(row, stream, offset, output.tell(), len(piece))))
                offset += output.write(piece)

    async def has(self, **counts):
        """Waits until so many tasks have each of these statuses."""

        async def is_so():
            return counts.items() <= (await self.daemon.client.summary("p1")).counts.items()

        await eventually(is_so, 90)

    async def _has_allocations(self):
        return sum(((await self.daemon.client.summary("p1")).allocations or {}).values()) == len(self._sizes)


@pytest.fixture
def follow_pack(embedded, folder, monkeypatch):
    """Gives a function that takes the arguments of `StoredPack`, and returns the `FollowedPack`."""
    # There is no schedd to ask, and the journals are written in place.
    monkeypatch.setattr(CondorController, "collect_results", Controller.collect_results)
    return lambda *sizes, more="", **options: FollowedPack(folder, *sizes, **options).follow(embedded, more)
