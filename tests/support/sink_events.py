"""What several of the sinks' tests need."""

import json

from tests.support.api import health_is
from tests.support.daemon import jobtrail
from tests.support.logs import append, held, now, submit, terminated

OVER_MEMORY = (
    "Error from slot1@node{n}.example.org: Job has gone over cgroup memory limit of 2048 megabytes. "
    "Peak usage: {n} megabytes.  Consider resubmitting with a higher request_memory."
)


def sink(kind, name="out", **keys):
    """A table for a config file."""
    return f'[sinks.{name}]\ntype = "{kind}"\n' + "".join(f"{key} = {_toml(value)}\n" for key, value in keys.items())


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, default=str)


def submitted(job, batch=None):
    return submit(job, now() + 1, notes=batch and f'[ JobBatchName = "{batch}" ]')


def holds(job, reason="via condor_hold (by user alice)", batch=None):
    return submitted(job, batch) + held(job, now() + 1, reason, 34)


def fails(job, code=1, batch=None):
    return submitted(job, batch) + terminated(job, now() + 1, code)


async def sink_is(daemon, condition):
    """Waits for this to hold of the first sink's health, and returns that."""
    return (await health_is(daemon, lambda health: condition(health.sinks[0]))).sinks[0]


async def wait_until_read(daemon):
    await daemon.client.refresh()
    return await health_is(daemon, lambda health: not any(each.lag for each in health.sinks))


async def digested(daemon, log, events, kind, **keys):
    """Sends these as one digest, however long they take to read."""
    await daemon.follow(log, more=sink(kind, digest="1h", **keys))
    append(log, *events)
    await daemon.client.refresh()
    await daemon.stop()
    await daemon.follow(log, more=sink(kind, digest=0.01, **keys))
    return await wait_until_read(daemon)


async def try_sink(folder, config, name="out", **options):
    path = folder / "try.toml"
    path.write_text(config)
    return await jobtrail("sink", "test", name, "--config", path, **options)
