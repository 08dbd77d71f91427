"""Jobs with use and requests, as HTCondor logs them."""

from tests.support.logs import event, execute, held, submit

OVER_MEMORY = (
    "Error from slot1@{}: Job has gone over cgroup memory limit of 1024 megabytes. Last measured usage: {} megabytes."
)


def ended(job, at, code=0, cpu=0, memory=100, request=1024, cpus=1, gpus=None):
    """Returns a job's terminate event, with its table of use against the request."""
    clock = f"0 {cpu // 3600:02}:{cpu // 60 % 60:02}:{cpu % 60:02}"
    rows = [("Cpus", 0, cpus), ("Disk (KB)", 2048, 1048576), ("Memory (MB)", memory, request)]
    if gpus is not None:
        rows.append(("GPUs", gpus, 2))
    lines = [
        "Job terminated.",
        f"\t(1) Normal termination (return value {code})",
        f"\t\tUsr {clock}, Sys 0 00:00:00  -  Run Remote Usage",
        f"\t\tUsr {clock}, Sys 0 00:00:00  -  Total Remote Usage",
        "\tPartitionable Resources :    Usage  Request Allocated ",
        *(f"\t   {name:<20} : {used:>8} {asked:>8} {asked:>9} " for name, used, asked in rows),
    ]
    return event(5, "\n".join(lines), job, at)


def ran(job, queued=1, seconds=10, host="node7", **ending):
    """Returns the events of a job that is submitted, runs once and ends."""
    return submit(job) + execute(job, queued, host) + ended(job, queued + seconds, **ending)


def over_memory(job, at=5, host="node7"):
    return held(job, at, OVER_MEMORY.format(host, 1024 + at), code=34)
