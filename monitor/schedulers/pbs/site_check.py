"""Checks a source's settings against its PBS site, for `config check --connect`. It submits nothing."""

from collections.abc import AsyncIterator, Mapping

from monitor.model.checks import CheckResult, SiteUse, first_few
from monitor.model.control import JobDescription, with_defaults
from monitor.model.errors import UsageError
from monitor.schedulers.pbs import values
from monitor.schedulers.pbs.poller import NO_HISTORY
from monitor.schedulers.pbs.qsub_options import RequestSettings
from monitor.schedulers.pbs.records import Attributes
from monitor.schedulers.pbs.tools import PbsTools, Server
from monitor.schedulers.tools import SchedulerTools

_QUEUES_NAMED = 10
_IN_DEFAULTS = "in the source's `submit` table"


async def check_site(tools: SchedulerTools, use: SiteUse) -> AsyncIterator[CheckResult]:
    """Checks the server, its job history, whose jobs it shows, and the submit defaults."""
    pbs = PbsTools(tools)
    server = await pbs.server()
    yield CheckResult(
        "server", "ok", f"{server.name}, PBS {server.attributes.get('pbs_version', 'of unknown version')}"
    )
    yield _history(server, use.poll_seconds)
    if server.attributes.get("query_other_jobs") != "True" and use.owners != frozenset([use.user]):
        text = (
            f"The site hides other users' jobs (query_other_jobs). Unless {use.user} is an operator, take `owners` out."
        )
        yield CheckResult("owners", "warning", text)
    if use.submit_defaults is not None:
        yield _defaults(use.submit_defaults, server, await pbs.queues())


def _history(server: Server, poll_seconds: float) -> CheckResult:
    kept = server.history_seconds
    if not kept:
        return CheckResult("history", "warning", f"{NO_HISTORY} Ask an administrator to turn it on.")
    if kept <= poll_seconds:
        advice = f'Set poll_interval to "{max(1, kept // 3)}s" or less.'
        return CheckResult("history", "failed", f"PBS forgets a job {kept} s after its end. {advice}")
    return CheckResult("history", "ok", f"PBS keeps an ended job for {kept / 3600:g} h")


def _defaults(defaults: JobDescription, server: Server, queues: Mapping[str, Attributes]) -> CheckResult:
    """Checks what can be checked of the defaults, as qsub has no way to try a job without making it."""
    try:
        settings = RequestSettings(with_defaults(JobDescription(), defaults), None).all
    except UsageError as error:
        return CheckResult("submit", "failed", f"{error} Change that {_IN_DEFAULTS}.")
    name = settings.get("-q", "").partition("@")[0] or server.attributes.get("default_queue")
    choices = f"Set `partition` {_IN_DEFAULTS} to one of: {first_few(sorted(queues), _QUEUES_NAMED)}."
    if not name:
        return CheckResult("submit", "warning", f"The server has no default queue. {choices}")
    if queues.get(name, {}).get("enabled") != "True":
        return CheckResult("submit", "failed", f"The queue {name} does not exist, or takes no jobs. {choices}")
    most = (server.attributes | queues[name]).get("resources_max.walltime")
    if most and (values.seconds(settings.get("-l walltime")) or 0) > (values.seconds(most) or 0):
        return CheckResult("submit", "failed", f"The queue {name} allows a job {most}. Lower `time` {_IN_DEFAULTS}.")
    return CheckResult("submit", "ok", f"the queue {name} takes jobs")
