"""Set up a daemon's sources, and wait for their health."""

import json

from tests.support.daemon import eventually

TRANSPORTS = ("asyncssh", "openssh")


def source(name="ap", poll_interval=1, **keys):
    """A table of the config file."""
    lines = [f"{key} = {json.dumps(value, default=str)}" for key, value in keys.items()]
    return "\n".join([f"[sources.{name}]", f"poll_interval = {json.dumps(poll_interval)}", *lines, ""])


def pool_login(pool, folder, user, *options, port=None):
    """The `ssh` and `ssh_config` keys for a login to the pool. `options` are lines of ssh_config."""
    known_hosts, config = folder / "pool_known_hosts", folder / f"ssh_config_{user}_{port}"
    known_hosts.write_text("* " + (pool.folder / "known_hosts").read_text().partition(" ")[2])
    lines = [*options, "Host *", "HostName 127.0.0.1", f"User {user}", f"Port {port or pool.ssh_port}"]
    config.write_text("\n".join([*lines, f"IdentityFile {pool.folder}/key", f"UserKnownHostsFile {known_hosts}", ""]))
    return {"ssh": "ap", "ssh_config": config}


async def is_up(daemon, *names):
    """Waits for these sources, or all."""
    return await _health(daemon, names, lambda health: health.status == "up")


async def is_down(daemon, *names, saying=""):
    return await _health(daemon, names, lambda health: health.status == "down" and saying in health.reason)


async def outages(daemon, name):
    """The types of a source's events that are not about jobs. Health changes first, so it waits for them to agree."""
    types = []

    async def agree():
        is_down_now = any(
            each.name == name and each.status == "down" for each in (await daemon.client.health()).sources
        )
        types[:] = [each.type for each in await daemon.events() if each.source == name and "source." in each.type]
        return is_down_now == (types[-1:] == ["source.down"])

    await eventually(agree, 120)
    return types


async def _health(daemon, names, fits):
    last = []

    async def check():
        last[:] = [health for health in (await daemon.client.health()).sources if not names or health.name in names]
        return all(map(fits, last))

    try:
        await eventually(check, 120)
    except AssertionError as error:
        raise AssertionError(f"{error}: {last}") from None
    return last[0]
