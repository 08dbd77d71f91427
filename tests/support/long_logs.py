"""Writes large user logs, made from the events of real HTCondor 23.9.6 jobs. The same arguments give the same bytes.

python -m tests.support.long_logs uniform|mixed|queued OUT [JOBS]
"""

import heapq
import math
import random
import sys
import time
from collections import Counter
from typing import NamedTuple

START = 1_767_225_600
_ADDRESS = "<127.0.0.1:19702?addrs=127.0.0.1-19702&alias=vm&noUDP&sock={}>"
_SUBMIT = "Job submitted from host: " + _ADDRESS.format("schedd_8_6140")
_NORMAL = "(1) Normal termination (return value {})"
_KILLED = "(0) Abnormal termination (signal 9)\n\t(0) No core file"
_SLOTS = 2000


class LongLog(NamedTuple):
    """What a written log holds."""

    events: int
    # How many jobs end in each status.
    counts: dict[str, int]


class Run(NamedTuple):
    """The figures of one stay on a slot."""

    slot: str = "slot1_1@vm"
    starter: str = "slot1_1_14_9d3a_1"
    folder: int = 72
    cpu: int = 0
    seconds: int = 3
    load: float = 0.02
    disk: int = 14
    resident: int = 4680
    sent: int = 3
    received: int = 39

    @property
    def megabytes(self):
        return math.ceil(self.resident / 1024)

    def start(self):
        """Returns the codes and texts of the events that begin a run."""
        return [
            (40, f"Started transferring input files\n\tTransferring to host: {_ADDRESS.format(self.starter)}"),
            (40, "Finished transferring input files"),
            (
                1,
                f"Job executing on host: {_ADDRESS.format('startd_8_6140')}\n\tSlotName: {self.slot}\n"
                f'\tCondorScratchDir = "/var/lib/condor/execute/dir_{self.folder}"\n'
                "\tCpus = 1\n\tDisk = 2048\n\tGPUs = 0\n\tMemory = 128",
            ),
            (
                6,
                f"Image size of job updated: 1\n\t{self.megabytes}  -  MemoryUsage of job (MB)\n"
                f"\t{self.resident}  -  ResidentSetSize of job (KB)",
            ),
        ]

    def end(self, at, code=0):
        """Returns the codes and texts of the events that end a run. With the exit code None the job is killed."""
        how, why = (_KILLED, "signal 9") if code is None else (_NORMAL.format(code), f"exit-code {code}")
        utc = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
        own_accord = f"\n\n\tJob terminated of its own accord at {utc} with {why}."
        return [
            (40, "Started transferring output files"),
            (40, "Finished transferring output files"),
            (5, f"Job terminated.\n\t{how}\n{self._usage('Run', 'Total')}{own_accord}"),
        ]

    def eviction(self):
        return 4, f"Job was evicted.\n\t(0) CPU times\n{self._usage('Run')}"

    def _usage(self, *spans):
        remote = time.strftime("%H:%M:%S", time.gmtime(self.cpu))
        lines = [
            f"\t\tUsr 0 {used}, Sys 0 00:00:00  -  {span} {where} Usage"
            for span in spans
            for where, used in (("Remote", remote), ("Local", "00:00:00"))
        ]
        for span in spans:
            lines += [
                f"\t{self.sent}  -  {span} Bytes Sent By Job",
                f"\t{self.received}  -  {span} Bytes Received By Job",
            ]
        return "\n".join(
            [
                *lines,
                "\tPartitionable Resources :    Usage  Request Allocated ",
                f"\t   Cpus                 : {self.load:8.2f}        1         1 ",
                f"\t   Disk (KB)            : {self.disk:5}           2      2048 ",
                "\t   GPUs                 :                           0 ",
                f"\t   Memory (MB)          : {self.megabytes:5}          32       128 ",
                f"\t   TimeExecute (s)      : {self.seconds:5}                       ",
                f"\t   TimeSlotBusy (s)     : {self.seconds + 1:5}                       ",
            ]
        )


def uniform(path, jobs, per_cluster=1000):
    """Writes one successful job's eight events over and over. Each cluster is submitted, and runs 50 jobs at a time."""
    life = [*Run().start(), *Run().end(1_798_195_662)]

    def events():
        for cluster, first in enumerate(range(0, jobs, per_cluster), 1):
            procs = range(min(per_cluster, jobs - first))
            yield from ((cluster, proc, 0, _SUBMIT) for proc in procs)
            for start in procs[::50]:
                yield from ((cluster, proc, *event) for event in life for proc in procs[start : start + 50])

    timed = ((START + count // 10, *event) for count, event in enumerate(events()))
    return LongLog(_write(path, timed), {"completed": jobs})


def queued(path, jobs):
    """Writes what `uniform` does, but every job is submitted before any starts."""
    return uniform(path, jobs, per_cluster=jobs)


def mixed(path, jobs, per_cluster=1000, first_cluster=1):
    """Writes failures, kills, evictions, holds and removals on 2,000 slots. Every run has figures of its own."""
    chance, counts = random.Random(1), Counter()

    def events():
        due, slots = [], [START] * _SLOTS
        for number in range(jobs):
            cluster, proc = number // per_cluster + first_cluster, number % per_cluster
            if proc == 0:
                submitted = slots[0]
                while due and due[0][0] <= submitted:
                    at, _, *event = heapq.heappop(due)
                    yield at, *event
            yield submitted, cluster, proc, 0, _SUBMIT
            life, status = _mixed_life(chance, heapq.heappop(slots) + 1)
            counts[status] += 1
            for order, (at, event) in enumerate(life):
                heapq.heappush(due, (at, order, cluster, proc, *event))
            heapq.heappush(slots, life[-1][0])
        yield from ((at, *event) for at, _, *event in sorted(due))

    return LongLog(_write(path, events()), dict(counts))


def _mixed_life(chance, at):
    """Returns the timed events of one job from its first start on, and its final status."""
    life = []
    while True:
        seconds, slot = chance.randrange(30, 3000), chance.randrange(1, 64)
        run = Run(
            slot=f"slot1_{slot}@node{chance.randrange(200)}",
            starter=f"slot1_{slot}_14_9d3a_{chance.randrange(9999)}",
            folder=chance.randrange(4_000_000),
            cpu=chance.randrange(seconds),
            seconds=seconds,
            load=chance.random(),
            disk=chance.randrange(99_999),
            resident=chance.randrange(4000, 2_000_000),
            sent=chance.randrange(10**8),
            received=chance.randrange(10**8),
        )
        life += [(at + step, event) for step, event in enumerate(run.start())]
        at += seconds
        [fate] = chance.choices(["success", "failure", "kill", "eviction", "hold", "removal"], [70, 8, 2, 10, 7, 3])
        if fate in ("success", "failure", "kill"):
            code = {"success": 0, "failure": chance.randrange(1, 4), "kill": None}[fate]
            return life + [(at, event) for event in run.end(at, code)], "completed" if code == 0 else "failed"
        life.append((at, run.eviction()))
        if fate == "removal":
            return [*life, (at, (9, "Job was aborted.\n\tvia condor_rm (by user alice)"))], "removed"
        if fate == "hold":
            reason = f"Error from {run.slot}: Job has gone over its memory limit: it used {run.megabytes} megabytes."
            life.append((at, (12, f"Job was held.\n\t{reason}\n\tCode 34 Subcode 0")))
            life.append((at + 30, (13, "Job was released.\n\tvia condor_release (by user alice)")))
        at += 60


def _write(path, events):
    count, second = 0, None
    with open(path, "w") as log:
        for at, cluster, proc, code, text in events:
            if at != second:
                second, stamp = at, time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(at))
            log.write(f"{code:03} ({cluster:03}.{proc:03}.000) {stamp} {text}\n...\n")
            count += 1
    return count


if __name__ == "__main__":
    kind, out, *size = sys.argv[1:]
    print({"uniform": uniform, "mixed": mixed, "queued": queued}[kind](out, int(size[0]) if size else 100_000))
