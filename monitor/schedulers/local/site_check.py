"""Checks for `config check --connect` that a machine can run the local queue. It changes nothing there."""

from collections.abc import AsyncIterator
from importlib.resources import files
from shlex import quote

from monitor.model.checks import CheckResult, SiteUse
from monitor.model.errors import SourceError
from monitor.schedulers.local.queue_commands import SET_FOLDER, run_checked, set_python, source_cpus
from monitor.schedulers.tools import SchedulerTools

_PYTHON_AND_CPUS = """import ctypes, os, sys
if sys.version_info < (3, 6, 1):
    sys.exit("The runner needs Python 3.6 or later, and python3 is " + sys.version.split()[0] + ".")
print(sys.version.split()[0], len(os.sched_getaffinity(0)))"""
_WRITABLE = """above=$queue; until [ -e "$above" ]; do above=$(dirname "$above"); done
[ -d "$above" -a -w "$above" ] && printf %s "$queue" || { echo "$above is no writable folder." >&2; exit 1; }"""
_TRY_WAY_OUT = """
try:
    print(way_out()[1] or "")
except CannotDetach as error:
    raise SystemExit(str(error))"""


async def check_site(tools: SchedulerTools, use: SiteUse) -> AsyncIterator[CheckResult]:
    """Yields whether the machine has Python and the source's CPUs, and whether jobs can be kept and left there."""
    if use.owners != frozenset([use.user]):
        yield CheckResult("owners", "warning", f"This queue has only the jobs of {use.user}. Leave `owners` out.")
    if use.submit_defaults is None:
        return
    try:
        version, present = (await _run_python(tools, _PYTHON_AND_CPUS)).split()
    except SourceError as error:
        yield CheckResult("python", "failed", str(error))
        return
    yield CheckResult("python", "ok", version)
    yield _cpus(source_cpus(tools) or int(present), int(present), use.submit_defaults.cpus or 1)
    try:
        folder = await run_checked(tools, SET_FOLDER + _WRITABLE)
        yield CheckResult("queue", "ok", f"kept in {folder.decode(errors='replace')}")
    except SourceError as error:
        yield CheckResult("queue", "failed", f"{error} Set XDG_STATE_HOME to one that can.")
    try:
        # The module is sent as text, since a runner file would have to be written there.
        warning = await _run_python(tools, files("monitor.runner").joinpath("detach.py").read_text() + _TRY_WAY_OUT)
        yield CheckResult("runner", "warning" if warning else "ok", warning or "jobs can outlive the daemon")
    except SourceError as error:
        yield CheckResult("runner", "failed", str(error))


def _cpus(cpus: int, present: int, default_request: int) -> CheckResult:
    if default_request > cpus:
        text = f"Each job asks for {default_request} CPUs by default, but the source has {cpus}. Lower that default."
        return CheckResult("cpus", "failed", text)
    if cpus > present:
        text = f"`cpus` is {cpus}, but the machine has {present}, so busy jobs will slow each other down."
        return CheckResult("cpus", "warning", text)
    return CheckResult("cpus", "ok", f"jobs share {cpus} of the machine's {present}")


async def _run_python(tools: SchedulerTools, code: str) -> str:
    output = await run_checked(tools, f'{set_python(tools)}"$python" -ISc {quote(code)}')
    return output.decode(errors="replace").strip()
