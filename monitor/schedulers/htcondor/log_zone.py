"""Asks an access point which time zone HTCondor writes its logs in."""

import io
import struct
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from monitor.hosts.host import Host
from monitor.model.errors import SourceError

# A system's HTCondor is started by init, and so ignores a login's TZ. A personal one inherits it.
_ZONE = """[ -d /etc/condor ] && unset TZ
date +%z; name=${TZ#:}; cd /usr/share/zoneinfo; cat -- "${name:-/etc/localtime}"
"""


async def fetch_log_zone(host: Host) -> tzinfo:
    """Returns the zone with its rules where the host has them, and otherwise its present offset."""
    answer = await host.for_files.run(_ZONE, doing="date")
    try:
        return _zone(answer.output)
    except (ValueError, struct.error):
        raise SourceError("Can't tell the host's time zone. Set `timezone` in the config.") from None


@lru_cache(maxsize=16)
def _zone(answer: bytes) -> tzinfo:
    offset, _, rules = answer.partition(b"\n")
    # ZoneInfo reads for ever if the last line of the rules has no end.
    if rules.endswith(b"\n"):
        return ZoneInfo.from_file(io.BytesIO(rules + b"\n"))
    return datetime.strptime(offset.decode(), "%z").tzinfo or UTC
