"""Ask one schedd about its jobs, in a fixed number of commands."""

import asyncio
import io
import struct
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from shlex import join
from zoneinfo import ZoneInfo

import structlog

from monitor.hosts.host import Host, ask_login
from monitor.hosts.programs import Programs, first_line
from monitor.hosts.shell import MAX_OUTPUT_BYTES, TooMuchOutput
from monitor.htcondor import ads, parser
from monitor.htcondor.classads import schedd_identity, text
from monitor.model.errors import SourceError
from monitor.model.polls import Question, Snapshot

# How many of the newest history records, of all owners, the first poll looks through.
FIRST_HISTORY_SCAN = 10_000
# How many a later poll takes. After a long absence, all of them could be over the limit on output at every try.
MAX_HISTORY_ADS = 100_000
_QUEUE_SECONDS, _HISTORY_SECONDS = 120, 600
_NOT_FOUND = (
    "Give the access point with --ssh, load HTCondor with `setup` in the config, "
    "or follow logs alone with --poll-interval off."
)
# A system's HTCondor is started by init, and so ignores a login's TZ. A personal one inherits it.
_ZONE = """[ -d /etc/condor ] && unset TZ
date +%z; name=${TZ#:}; cd /usr/share/zoneinfo; cat -- "${name:-/etc/localtime}"
"""


class Schedd:
    parse = staticmethod(parser.parse)

    def __init__(self, host: Host, owners: Sequence[str] = (), setup: str | None = None) -> None:
        self._host, self._shell, self._owners = host, host.for_scheduler, owners
        self.programs = Programs("condor_q", setup, _NOT_FOUND)

    async def zone(self) -> tzinfo:
        answer = await self._host.for_files.run(_ZONE, doing="date")
        try:
            return _zone(answer.output)
        except (ValueError, struct.error):
            raise SourceError("Can't tell the host's time zone. Set `timezone` in the config.") from None

    async def poll(self, question: Question) -> Snapshot:
        try:
            return await self._poll(question)
        except SourceError:
            self.programs.forget()
            raise

    async def _poll(self, question: Question) -> Snapshot:
        login = await ask_login(self._shell)
        owners = None if "*" in self._owners else frozenset(self._owners or [login.user])
        theirs = " || ".join(f"Owner =?= {_string(owner)}" for owner in sorted(owners or ()))
        wanted = ["-constraint", theirs + (f" || {_among(question.also)}" if question.also else "")] if owners else []

        commands = [
            # In the order that jobs move: out of a factory, into the queue, into the history. So none slips between.
            ["condor_q", "-allusers", "-factory", *wanted],
            ["condor_q", "-allusers", *wanted],
            # History is not in time order, so the only safe place to stop a scan is a record that was seen before.
            # The newest is asked for first: the scans then overlap, and leave no gap.
            ["condor_history", "-limit", "1"],
            ["condor_history", *wanted, *_unseen(question.history_cursor), "-limit", str(MAX_HISTORY_ADS)],
        ]
        if question.search:
            commands.append(["condor_history", "-constraint", _among(question.search)])
        answers: list[tuple[str, bytes]] = []
        for command in commands:
            room = MAX_OUTPUT_BYTES - sum(len(output) for _, output in answers)
            answers.append((command[0], await self._ask(command, room)))
        # A large queue takes seconds to read, and the logs and the socket must not wait for that.
        return await asyncio.to_thread(_snapshot, answers, login.now, owners, await self._address())

    async def _ask(self, command: list[str], room: int) -> bytes:
        program, script = command[0], join([*command, "-json", "-attributes", ads.ATTRIBUTES])
        timeout = _QUEUE_SECONDS if program == "condor_q" else _HISTORY_SECONDS
        try:
            result = await self.programs.run(self._shell, script, doing=program, timeout=timeout, limit=room)
        except TooMuchOutput:
            raise SourceError(
                f"A poll's answer is over {MAX_OUTPUT_BYTES >> 20} MiB. "
                "Name fewer `owners`, or follow logs alone with --poll-interval off."
            ) from None
        # condor_q prints nothing both for an empty queue and when the schedd is down.
        if result.code:
            raise SourceError(f"{program} failed: {first_line(result.errors) or f'exit {result.code}'}")
        return result.output

    async def _address(self) -> str | None:
        script = 'head -n 1 "$(condor_config_val SCHEDD_ADDRESS_FILE)"'
        result = await self.programs.run(self._shell, script, doing="condor_config_val")
        return schedd_identity(result.output.decode(errors="replace"))


def _snapshot(
    answers: list[tuple[str, bytes]], now: float, owners: frozenset[str] | None, address: str | None
) -> Snapshot:
    factories, queue, newest, history, *searched = (_read(*answer) for answer in answers)
    if len(history) >= MAX_HISTORY_ADS:
        structlog.get_logger().warning("older history is passed over", read=MAX_HISTORY_ADS)
    history += searched[0] if searched else []
    logs = defaultdict(set)
    for ad in factories + queue + history:
        if (owner := text(ad, "Owner")) and (owners is None or owner in owners):
            for path in ads.logs(ad):
                logs[path].add(owner)
    observed = [ads.observe(ad, "queue", now) for ad in queue] + [ads.observe(ad, "history", now) for ad in history]
    return Snapshot(
        time=int(now),
        ads=[seen for seen in observed if seen],
        factories=[factory for ad in factories if (factory := ads.factory(ad, int(now)))],
        logs=logs,
        owners=owners,
        scheduler_address=address,
        history_cursor=(text(newest[0], "GlobalJobId") if newest else None) or "",
    )


def _read(program: str, output: bytes) -> list[ads.Ad]:
    try:
        return ads.read_ads(output)
    except ValueError as error:
        raise SourceError(f"The answer of {program} is cut short or unreadable: {error}.") from None


def _string(value: str) -> str:
    """The tools read constraints in the old ClassAd syntax, where a backslash escapes nothing but a quote."""
    return '"' + value.replace('"', '\\"') + '"'


def _among(clusters: frozenset[int]) -> str:
    return f"member(ClusterId, {{{','.join(map(str, sorted(clusters)))}}})"


def _unseen(cursor: str | None) -> list[str]:
    if cursor is None:
        return ["-scanlimit", str(FIRST_HISTORY_SCAN)]
    return ["-since", f"GlobalJobId =?= {_string(cursor)}"] if cursor else []


@lru_cache(maxsize=16)
def _zone(answer: bytes) -> tzinfo:
    offset, _, rules = answer.partition(b"\n")
    # ZoneInfo reads for ever if the last line of the rules has no end.
    if rules.endswith(b"\n"):
        return ZoneInfo.from_file(io.BytesIO(rules + b"\n"))
    return datetime.strptime(offset.decode(), "%z").tzinfo or UTC
