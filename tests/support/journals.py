"""Writes the journals of sampled jobs, as a node would."""

import json

from monitor.model.control import JobDescription, SubmitContext
from monitor.model.locations import STORE_NAME
from monitor.store import submit_records
from monitor.store.database import Database

MB = 1024**2


def line(**fields):
    return json.dumps(fields).encode() + b"\n"


def header(time, every=10, journal=1):
    return line(journal=journal, time=time, host="node7", every=every)


def sample_line(time, megabytes=100, cpu_cores=1.0, **more):
    return line(event="sample", time=time, memory_bytes=megabytes * MB, cpu_cores=cpu_cores, **more)


def gpus(*shares):
    return [{"index": index, "name": "A100", "busy": busy} for index, busy in enumerate(shares)]


async def record_sampled_submit(daemon, folder, clusters, at, source="local", every=1):
    """Stores, before the daemon starts, that these clusters were submitted to be sampled into this folder."""
    daemon.state_dir.mkdir(mode=0o700, exist_ok=True)
    context = SubmitContext(key=f"key-{at}", workdir=str(folder), folder=str(folder), user="alice", time=at)
    request = JobDescription(command=["fit"], sample_seconds=every)
    record = submit_records.SubmitRecord(
        source=source, context=context, clusters=clusters, files=[], done_by=at + 1, request=request
    )
    async with Database.open(daemon.state_dir / STORE_NAME) as db:
        await submit_records.save(db, record)
