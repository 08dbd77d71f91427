"""Checks a source's settings against its Slurm site, for `config check --connect`. It submits nothing."""

import re
from collections.abc import AsyncIterator

from monitor.hosts.shell import HostLost
from monitor.model.checks import CheckResult, SiteUse, first_few
from monitor.model.control import JobDescription, with_defaults
from monitor.model.errors import SourceError, UsageError
from monitor.schedulers.queue_poller import NoHistory
from monitor.schedulers.slurm import limits, sbatch
from monitor.schedulers.slurm.tools import AccountingDown, RangeTooWide, SlurmTools, slurm_error
from monitor.schedulers.tools import SchedulerTools

_ASK_SECONDS = 20
_CLUSTERS_NAMED = 10
# Each as sacct takes it after "now-". A first poll asks about one day.
_SPANS = ("24hours", "5hours", "50minutes", "4minutes", "50seconds")
_IN_DEFAULTS = "in the source's `submit` table"


async def check_site(tools: SchedulerTools, use: SiteUse) -> AsyncIterator[CheckResult]:
    """Checks the login's variables, the choice of cluster, the accounting and the submit defaults."""
    slurm = SlurmTools(tools)
    variables = await tools.check_output('printf "%s\\n" "${SLURM_JOB_ID:-$SLURM_JOBID}" "$SLURM_CLUSTERS"', "printf")
    allocation, clusters_variable, *_ = [*variables.decode(errors="replace").split("\n"), ""]
    if allocation:
        yield CheckResult(
            "variables",
            "warning",
            f"The login has the variables of the allocation {allocation} (SLURM_JOB_ID). New jobs don't get them, but "
            "a daemon that is started in an allocation ends with it. Start it on a login node.",
        )
    settings = await limits.read_settings(slurm, _ASK_SECONDS)
    if result := await _cluster(slurm, settings.get("ClusterName"), clusters_variable):
        yield result
    yield await _accounting(slurm, settings.get("MinJobAge", ""), use.poll_seconds)
    if "jobs" in settings.get("PrivateData", "") and use.owners != frozenset([use.user]):
        text = f"The site hides other users' jobs (PrivateData). Unless {use.user} is an operator, take `owners` out."
        yield CheckResult("owners", "warning", text)
    if use.submit_defaults and use.submit_defaults.given_flags():
        yield await _try_defaults(tools, use.submit_defaults, await slurm.cluster())


async def _cluster(slurm: SlurmTools, answering: str | None, variable: str) -> CheckResult | None:
    listing = await slurm.run("sacctmgr --noheader --parsable2 list clusters format=cluster", "sacctmgr", _ASK_SECONDS)
    known = [] if listing.code else listing.output.decode(errors="replace").split()
    chosen, others = await slurm.cluster(), first_few(sorted(set(known) - {answering}), _CLUSTERS_NAMED)
    own = f"This source follows only {answering or 'the default one'}"
    advice = "Give each cluster a source of its own, with its name in `cluster`."
    if chosen and known and chosen not in known:
        names = first_few(sorted(known), _CLUSTERS_NAMED)
        return CheckResult("cluster", "failed", f"The site has no cluster {chosen}. Set `cluster` to one of: {names}.")
    if variable and not chosen:
        return CheckResult("cluster", "warning", f"SLURM_CLUSTERS is {variable}. {own}. {advice}")
    if others and not chosen:
        return CheckResult("cluster", "warning", f"{own}, and the site also has {others}. {advice}")
    name = chosen or answering
    return CheckResult("cluster", "ok", name + (f"; the site also has {others}" if others else "")) if name else None


async def _accounting(slurm: SlurmTools, min_job_age: str, poll_seconds: float) -> CheckResult:
    for span in _SPANS:
        try:
            await slurm.sacct(["JobID"], "--allocations", f"--starttime=now-{span}")
        except RangeTooWide:
            continue
        except HostLost:
            raise
        except AccountingDown as error:
            return CheckResult("history", "failed", f"{error}. Until it is back, jobs are followed by squeue alone.")
        except (NoHistory, SourceError) as error:
            return _without_accounting(str(error).rstrip("."), min_job_age, poll_seconds)
        if span == _SPANS[0]:
            return CheckResult("history", "ok", "sacct answers")
        allowed = re.sub(r"\d+", r"\g<0> ", span)
        return CheckResult(
            "history",
            "warning",
            f"sacct refuses a wide range of time (MaxQueryTimeRange), but answers about {allowed}. Nothing needs "
            "changing: the daemon asks in pieces, so jobs that ended before it started take some polls to appear.",
        )
    return _without_accounting("it refuses every range of time", min_job_age, poll_seconds)


def _without_accounting(why: str, min_job_age: str, poll_seconds: float) -> CheckResult:
    text = f"sacct can't be used ({why}), so jobs are followed by squeue alone."
    # With 0, the controller never forgets a job.
    kept = int(found[0]) if (found := re.match(r"\d+", min_job_age)) else 0
    if 0 < kept <= poll_seconds:
        advice = f'Set poll_interval to "{max(1, kept // 3)}s" or less.'
        return CheckResult("history", "failed", f"{text} That forgets a job {kept} s after its end. {advice}")
    seconds = f"{kept} s" if kept else "MinJobAge"
    advice = f"Keep the daemon running: it misses the end of a job if no poll comes within {seconds} of it."
    return CheckResult("history", "warning", f"{text} {advice}")


async def _try_defaults(tools: SchedulerTools, defaults: JobDescription, cluster: str | None) -> CheckResult:
    try:
        script = sbatch.trial_script(with_defaults(JobDescription(), defaults), cluster)
    except UsageError as error:
        return CheckResult("submit", "failed", f"{error} Change that {_IN_DEFAULTS}.")
    result = await tools.run(script, "sbatch --test-only", _ASK_SECONDS)
    if result.code:
        said = slurm_error(result).rstrip(".")
        return CheckResult("submit", "failed", f"sbatch refuses the defaults: {said}. Mend them {_IN_DEFAULTS}.")
    return CheckResult("submit", "ok", "sbatch --test-only takes the defaults")
