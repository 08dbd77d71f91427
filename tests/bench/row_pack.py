"""How fast one allocation runs the smallest of tasks, beside other tools that run a list on one machine."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial

from monitor.model.row_jobs import RowJob
from monitor.schedulers.pack_files import ListedTask
from tests.bench.rows import Figure, at_least
from tests.support.allocation import VALUE, Allocation

ROUNDS = 3
CORES = len(os.sched_getaffinity(0))
# A path, or the shell that GNU parallel starts would run its own `true` and no program.
TRUE = shutil.which("true")
# Prints the seconds from the submit to the last end. It keeps no output.
HYPERQUEUE = """
import sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
folder, cores, count, program = sys.argv[1:]
job = Job(default_workdir=folder)
for _ in range(int(count)):
    job.program([program], stdout=None, stderr=None)
with LocalCluster(folder, WorkerConfig(int(cores))) as cluster:
    client, began = cluster.client(), time.monotonic()
    assert client.wait_for_jobs([client.submit(job)])
    print(time.monotonic() - began)
"""


async def measure(bench):
    count, env = bench.size(20_000), {"PATH": os.environ["PATH"], "HOME": str(bench.folder)}
    rows = b"".join(b"%d\n" % row for row in range(count))
    rate = partial(_rate, count, input=rows, env=env, check=True)
    ours, xargs = [], []
    for number in range(ROUNDS):
        ours.append(_our_rate(Allocation(bench.folder, sys.executable, number), count))
        xargs.append(rate(["xargs", "-n1", f"-P{CORES}", TRUE]))
    figure = partial(Figure, f"{count:,} `true` tasks in one allocation", statistics.median(ours), "tasks/s")
    yield figure(at_least(0.5, of_peer=True), at_least(1, of_peer=True), statistics.median(xargs), "xargs -P")
    parallel = rate(["parallel", "--will-cite", f"-j{CORES}", "--joblog", bench.folder / "joblog", TRUE])
    yield figure(at_least(3, of_peer=True), peer=parallel, peer_name="GNU parallel --joblog")
    python = os.environ.get("HYPERQUEUE_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import hyperqueue"], capture_output=True).returncode:
        yield figure()._replace(work="The same; HyperQueue is absent (see $HYPERQUEUE_PYTHON)")
    else:
        yield figure(peer=_hyperqueue_rate(python, bench.folder, count, env), peer_name="HyperQueue")


def _our_rate(allocation, count):
    with allocation:
        job = RowJob([TRUE, VALUE], {}, None, None)
        allocation.list_tasks(job, (ListedTask(row, [str(row)]) for row in range(count)), concurrency=CORES)
        began = time.monotonic()
        assert allocation.start().wait() == 0
        seconds = time.monotonic() - began
        assert sum(end.succeeded for end in allocation.ends().values()) == count
        return count / seconds


def _rate(count, command, **options):
    began = time.monotonic()
    subprocess.run(command, **options)
    return count / (time.monotonic() - began)


def _hyperqueue_rate(python, folder, count, env):
    # Its server listens on every interface, so it gets a network of its own, with only loopback.
    apart = ["unshare", "--net", "--uts", "sh", "-ec", 'ip link set lo up; hostname localhost; exec "$@"', "sh"]
    command = [*apart, python, "-c", HYPERQUEUE, folder, str(CORES), str(count), TRUE]
    finished = subprocess.run(command, env=env, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return count / float(finished.stdout.split()[-1])
