"""Finds a login's default schedd, the schedds of its pool, and those of them that have a user's jobs."""

import re
from collections.abc import Collection, Sequence
from shlex import join, quote

from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import TooMuchOutput
from monitor.model.errors import SourceError
from monitor.model.servers import Server
from monitor.schedulers.htcondor import constraints
from monitor.schedulers.htcondor.classads import text
from monitor.schedulers.htcondor.log_zone import note_schedd_zone
from monitor.schedulers.htcondor.schedd import HISTORY, QUEUE, Schedd
from monitor.schedulers.queue_poller import watched_owners
from monitor.schedulers.tools import SchedulerTools

_HEADING = re.compile(r"^-- Schedd: (\S+) : <", re.MULTILINE)
# Schedds that are not followed are asked this many at a time, and one that is silent for this long is passed over.
_ASKED_AT_ONCE = 8
_ANSWER_SECONDS = 5
_HISTORY_SCAN = 10_000
_TOTALS_BYTES = 1024 * 1024


class ScheddFinder:
    """Asks about the schedds of the pool that a source's `pool` key names, or else of the login's own."""

    def __init__(self, tools: SchedulerTools) -> None:
        self._tools = tools

    async def default(self) -> str | None:
        """Returns the name that heads the answer of condor_q, which so takes in whatever a site does to choose."""
        schedd = Schedd(self._tools, Server())
        if schedd.configured_name:
            await schedd.locate()
        try:
            output = await self._tools.check_output(schedd.command(QUEUE, "-totals"), QUEUE, limit=_TOTALS_BYTES)
        except TooMuchOutput:
            return None
        except SourceError as error:
            self._tools.programs.forget()
            raise schedd.with_advice(error) from None
        names = set(_HEADING.findall(output.decode(errors="replace")))
        # Some sites' condor_q asks several schedds, and then none is the default.
        return names.pop() if len(names) == 1 else None

    async def default_in_settings(self) -> str | None:
        schedd = Schedd(self._tools)
        if schedd.configured_name:
            return schedd.configured_name
        local = await schedd.read_local_schedd()
        return local.schedd_host or local.name or None

    async def locate(self, server: Server) -> None:
        schedd = Schedd(self._tools, server)
        await schedd.locate()
        await note_schedd_zone(schedd)

    async def listed(self) -> dict[str, list[str]]:
        return await Schedd(self._tools).list_schedds()

    async def in_use(self, names: Collection[str], owners: Sequence[str], in_history: Collection[str]) -> set[str]:
        """Asks the collector, which also knows of jobs that came and went, and then the schedds, which know sooner."""
        watched = watched_owners(owners, (await fetch_login_info(self._tools.shell)).user)
        found = set(names) & await self._with_submitters(watched)
        local, owned, scripts = await Schedd(self._tools).read_local_schedd(), constraints.owned_by(watched), []
        for name in sorted(set(names) - found):
            schedd = Schedd(self._tools, Server(name=name, is_local=name == local.name))
            first = "-limit", "1", "-af", "GlobalJobId"
            commands = [schedd.command(QUEUE, "-allusers", *first, constraint=owned)]
            if name in in_history:
                commands.append(schedd.command(HISTORY, "-scanlimit", str(_HISTORY_SCAN), *first, constraint=owned))
            scripts.append(f"{{ {'; '.join(commands)}; }} | grep -q '#' && echo {quote(name)}; true")
        if scripts:
            run_each = f"xargs -0 -n 1 -P {_ASKED_AT_ONCE} timeout {_ANSWER_SECONDS} sh -c"
            result = await self._tools.run(f"printf '%s\\0' {join(scripts)} | {run_each}", QUEUE)
            found.update(result.output.decode(errors="replace").split())
        return found & set(names)

    async def is_renamed(self, old: str, new: str) -> bool:
        schedd, constraint = Schedd(self._tools, Server(name=new)), constraints.submitted_to(old)
        await schedd.locate()
        found = await schedd.queue(constraint, "GlobalJobId", "-limit", "1")
        try:
            found = found or await schedd.history(constraint, "GlobalJobId", "-limit", "1")
        except SourceError:
            return False
        return any(self.name_in(text(ad, "GlobalJobId") or "") == old for ad in found)

    def name_in(self, global_id: str) -> str | None:
        name, is_global_id, _ = global_id.partition("#")
        return name if is_global_id and name else None

    async def _with_submitters(self, owners: frozenset[str] | None) -> set[str]:
        """Returns the schedds that have told the collector of these owners, alone or within an accounting group."""
        ads = await Schedd(self._tools).ask_collector("-submitters", "Name,ScheddName", constraints.submitters(owners))
        return {name for ad in ads if (name := text(ad, "ScheddName"))}
