"""Builds config tables and log events for the tests of sinks, and waits for the sinks to have had them."""

import json
from datetime import UTC, datetime

from monitor import Event, JobStatus
from tests.support.api import health_is
from tests.support.daemon import jobtrail
from tests.support.logs import append, held, now, submit, terminated

# A real hold reason, in which `n` varies the host and the peak.
OVER_MEMORY = (
    "Error from slot1@node{n}.example.org: Job has gone over cgroup memory limit of 2048 megabytes. "
    "Peak usage: {n} megabytes.  Consider resubmitting with a higher request_memory."
)

# An event to give straight to a sink.
SAMPLE = Event(seq=1, id="test:1", time=datetime(2026, 1, 1, tzinfo=UTC), source="ap", job="1.0", to=JobStatus.FAILED)


def sink(kind, name="out", **keys):
    """Returns a sink's table for a config file."""
    return f'[sinks.{name}]\ntype = "{kind}"\n' + "".join(f"{key} = {_toml(value)}\n" for key, value in keys.items())


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, default=str)


def submitted(job, batch=None):
    """Returns the log text of a job that is submitted now, so that it is not backfill."""
    return submit(job, now() + 1, notes=batch and f'[ JobBatchName = "{batch}" ]')


def holds(job, reason="via condor_hold (by user alice)", batch=None, code=None):
    """Returns the log text of a job that is submitted and held now. By default, the code is the reason's usual one."""
    return submitted(job, batch) + held(job, now() + 1, reason, code or (34 if "memory" in reason else 1))


def fails(job, code=1, batch=None):
    """Returns the log text of a job that is submitted now, and exits with this code."""
    return submitted(job, batch) + terminated(job, now() + 1, code)


async def sink_is(daemon, condition):
    """Waits for this to hold of the first sink's health, and returns that."""
    return (await health_is(daemon, lambda health: condition(health.sinks[0]))).sinks[0]


async def wait_until_delivered(daemon):
    """Waits until the logs are read and every sink has had every event, and returns the daemon's health."""
    await daemon.client.refresh()
    return await health_is(daemon, lambda health: not any(each.lag for each in health.sinks))


async def send_as_digest(daemon, log, events, kind, **keys):
    """Has a sink of this kind get these log events as one digest, however long they take to read."""
    # The events were dated before the daemon starts, which may be in a later second.
    keys = {"backfill": True} | keys
    await daemon.follow(log, more=sink(kind, digest="1h", **keys))
    append(log, *events)
    await daemon.client.refresh()
    await daemon.stop()
    await daemon.follow(log, more=sink(kind, digest=0.01, **keys))
    return await wait_until_delivered(daemon)


async def try_sink(folder, config, name="out", **options):
    """Runs `jobtrail sink test` on a config file with this text."""
    path = folder / "try.toml"
    path.write_text(config)
    return await jobtrail("sink", "test", name, "--config", path, **options)
