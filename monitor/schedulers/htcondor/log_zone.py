"""Asks an access point, and a schedd that is elsewhere, which time zone HTCondor writes its logs in."""

import contextlib
import io
import struct
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from monitor.hosts.host import Host
from monitor.model.errors import SourceError
from monitor.schedulers.htcondor.schedd import Schedd

# A system's HTCondor is started by init, and so ignores a login's TZ. A personal one inherits it.
_ZONE = """[ -d /etc/condor ] && unset TZ
date +%z; name=${TZ#:}; cd /usr/share/zoneinfo; cat -- "${name:-/etc/localtime}"
"""
# Every zone in use is a whole number of quarter hours from UTC.
_OFFSETS = range(-12 * 3600, 14 * 3600 + 1, 900)


async def fetch_log_zone(host: Host) -> tzinfo:
    """Returns the zone with its rules where the host has them, and otherwise its present offset."""
    answer = await host.for_files.run(_ZONE, doing="date")
    try:
        return _zone(answer.output)
    except (ValueError, struct.error):
        raise SourceError("Can't tell the host's time zone. Set `timezone` in the config.") from None


async def note_schedd_zone(schedd: Schedd) -> None:
    """Sets `utc_offset` for a schedd that is not the host's own. If the schedd does not tell, nothing changes.

    No ad gives the zone. But a schedd evaluates a query's constraint itself, so it answers yes or no about its own.
    """

    async def holds(comparison: str) -> bool:
        constraint = f"splitTime(time()).Offset {comparison}"
        return bool(await schedd.ask_collector("-schedd", "Name", constraint, "-direct", schedd.remote_name or ""))

    if schedd.remote_name is None:
        return
    with contextlib.suppress(SourceError, ValueError, struct.error):
        zone = _zone((await schedd.tools.shell.run(_ZONE, doing="date")).output)
        hosts_offset, known = datetime.now(zone).utcoffset() or timedelta(), schedd.server.utc_offset
        if await holds(f"== {int(hosts_offset.total_seconds())}"):
            schedd.server.utc_offset = None
        elif known is None or not await holds(f"== {known}"):
            possible = _OFFSETS
            while len(possible) > 1:
                middle = len(possible) // 2
                possible = possible[middle:] if await holds(f">= {possible[middle]}") else possible[:middle]
            if await holds(f"== {possible[0]}"):
                schedd.server.utc_offset = possible[0]


@lru_cache(maxsize=16)
def _zone(answer: bytes) -> tzinfo:
    offset, _, rules = answer.partition(b"\n")
    # ZoneInfo reads for ever if the last line of the rules has no end.
    if rules.endswith(b"\n"):
        return ZoneInfo.from_file(io.BytesIO(rules + b"\n"))
    return datetime.strptime(offset.decode(), "%z").tzinfo or UTC
