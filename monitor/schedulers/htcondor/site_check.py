"""Checks what a pool needs of a source's submits, for `config check --connect`. It submits nothing."""

import contextlib
import re
from collections.abc import AsyncIterator
from shlex import join, quote

from monitor.model.checks import CheckResult, SiteUse
from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.model.errors import SourceError, UsageError
from monitor.schedulers.htcondor import constraints
from monitor.schedulers.htcondor.control import submit_lines
from monitor.schedulers.htcondor.control.submit_file import SITE_TIME_LIMITS
from monitor.schedulers.htcondor.schedd import Schedd
from monitor.schedulers.tools import SchedulerTools

# A schedd gives this attribute to each job whose files it has spooled.
_SPOOLED = "SUBMIT_Iwd"
_JOBS_SAMPLED = "50"
_ASK_SECONDS = 20
_SPOOL_RULE = re.compile(r"^SUBMIT_REQUIREMENT_\w+ = .*spool", re.IGNORECASE | re.MULTILINE)
_DOMAIN = re.compile(r"^FILESYSTEM_DOMAIN = (\S+)", re.MULTILINE)
_IN_DEFAULTS = "in the source's `submit` table"


async def check_site(tools: SchedulerTools, use: SiteUse) -> AsyncIterator[CheckResult]:
    """Tries the submit defaults, and finds out whether they should spool or set the site's own time limit."""
    if (defaults := use.submit_defaults) is None:
        return
    schedd = Schedd(tools)
    if defaults.given_flags():
        yield await _try_defaults(schedd, defaults, use.user)
    attributes = await _attributes_of_jobs(schedd, use.user)
    if (
        not defaults.options.get("spool")
        and schedd.remote_name
        and (sign := await _sign_of_spooling(schedd, attributes))
    ):
        advice = f"If it can't read your folders, give `submit --spool`, or set spool = true {_IN_DEFAULTS}."
        yield CheckResult("spool", "warning", f"The schedd {schedd.remote_name} {sign}. {advice}")
    limit = next((name for name in SITE_TIME_LIMITS if name in attributes), None)
    if limit and not tools.options.get("time_attribute"):
        advice = f'For `submit --time` to set it, add time_attribute = "{SITE_TIME_LIMITS[limit]}" {_IN_DEFAULTS}.'
        yield CheckResult("submit", "warning", f"Your jobs have the site's own time limit, {limit}. {advice}")


async def _try_defaults(schedd: Schedd, defaults: JobDescription, user: str) -> CheckResult:
    context = SubmitContext(key="check", workdir="/", folder="/", user=user, time=0)
    try:
        description = with_defaults(JobDescription(), defaults)
        lines = submit_lines.of(description, context, schedd.tools.options.get("time_attribute"))
    except UsageError as error:
        return CheckResult("submit", "failed", f"{error} Change that {_IN_DEFAULTS}.")
    text = "\n".join(["executable = /bin/true", *lines.defaults, *lines.flags, "queue"])
    script = f"printf '%s\\n' {quote(text)} | condor_submit -disable -dry-run /dev/null -"
    result = await schedd.tools.run(script, "condor_submit -dry-run", _ASK_SECONDS)
    said = " ".join(result.errors.split())[:300].rstrip(".")
    if result.code:
        return CheckResult("submit", "failed", f"condor_submit refuses the defaults: {said}. Mend them {_IN_DEFAULTS}.")
    if "was unused" in said:
        return CheckResult("submit", "warning", f"condor_submit says: {said} Check `extra` {_IN_DEFAULTS}.")
    return CheckResult("submit", "ok", "condor_submit takes the defaults in a dry run")


async def _attributes_of_jobs(schedd: Schedd, user: str) -> set[str]:
    """Returns which of the attributes that tell of a site's ways some recent jobs of the user have."""
    asked = constraints.owned_by([user]), ",".join([_SPOOLED, *SITE_TIME_LIMITS]), "-limit", _JOBS_SAMPLED
    ads = []
    # The poll has reported a queue or a history that does not answer.
    with contextlib.suppress(SourceError):
        ads += await schedd.queue(*asked)
        ads += await schedd.history(*asked)
    return {name for ad in ads for name, value in ad.items() if value is not None}


async def _sign_of_spooling(schedd: Schedd, attributes: set[str]) -> str | None:
    """Returns what suggests that a remote schedd can't use the login's files. Only a job could prove it."""
    pool = ["-pool", name] if (name := schedd.tools.options.get("pool")) else []
    ask = join(["condor_config_val", *pool, "-name", schedd.remote_name or "", "-schedd", "-dump"])
    script = f"condor_config_val FILESYSTEM_DOMAIN; {ask} SUBMIT_REQUIREMENT_ FILESYSTEM_DOMAIN"
    output = (await schedd.tools.run(script, "condor_config_val", _ASK_SECONDS)).output.decode(errors="replace")
    our_domain, _, settings = output.partition("\n")
    if _SPOOL_RULE.search(settings):
        return "has a rule for submits that speaks of spooling"
    if (domain := _DOMAIN.search(settings)) and domain[1].lower() != our_domain.lower():
        return f"has the files of {domain[1]}, and this login those of {our_domain} (FILESYSTEM_DOMAIN)"
    return "has jobs of yours that were spooled" if _SPOOLED in attributes else None
