"""`jobtrail config check` says what a config file and the flags of `run` set up, and can try it."""

import asyncio
import contextlib
import logging
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from monitor.cli import render
from monitor.cli.long_running import set_up_logging
from monitor.cli.run_flags import RunFlags, with_run_flags
from monitor.model import locations
from monitor.model.checks import CheckResult

if TYPE_CHECKING:
    from rich.text import Text

    from monitor.daemon.config import Config

# Sites ask that their scheduler is not polled more often than this.
_SHORTEST_POLITE_SECONDS = 10
_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@click.group(epilog="Example: jobtrail config check --connect")
def config() -> None:
    """Work with the config file."""


@config.command(epilog="Example: jobtrail config check --connect --ssh me@ap.example.org")
@click.argument("logs", nargs=-1, metavar="[FILE] [LOG|DIR|GLOB]...")
@click.option("--connect", is_flag=True, help="Also try each source's login, scheduler and logs, and the store.")
@with_run_flags
def check(flags: RunFlags, connect: bool) -> None:
    """Check a config file, and say what it sets up: FILE, else yours, else the system's.

    It takes the flags and logs of `run` too, and then needs no file. Only --connect contacts a host.
    It exits 1 if a step fails.
    """
    file, flags = _choose_file(flags, connect)
    checked = flags.read_config(file)
    locations.check_socket_path(checked.daemon.socket)
    render.write(f"{file} is valid." if file else "There is no config file, so this is what `run` would set up.")
    _write_summary(checked)
    results = _check_settings(checked)
    if results:
        render.write("")
    for result in results:
        render.write(_verdict(result) + render.safe_text(result.text))
    if connect:
        set_up_logging(logging.ERROR)
        results += asyncio.run(_try_all(checked))
    sys.exit(1 if any(result.verdict == "failed" for result in results) else 0)


def _choose_file(flags: RunFlags, connect: bool) -> tuple[Path | None, RunFlags]:
    """Returns the config file to read, and the flags without it if it was given in front of the logs."""
    rest = flags._replace(logs=flags.logs[1:])
    if flags.logs:
        first = flags.logs[0]
        is_like_a_log = re.search(r"\.log\b|[*?]", os.path.basename(first)) or (connect and os.path.isdir(first))
        if first.endswith(".toml") or not (is_like_a_log or rest.describe_a_source):
            return Path(first), rest
    file = flags.config_file or locations.existing_config()
    if file or flags.describe_a_source:
        return file, flags
    if os.path.exists(locations.SYSTEM_CONFIG):
        return locations.SYSTEM_CONFIG, flags
    # With nothing at all to check, the file's absence is the answer.
    has_settings = flags.poll_interval or flags.state_dir or flags.ssh_config
    return None if connect or has_settings else locations.config_file(), flags


def _write_summary(checked: "Config") -> None:
    rows = [["store", str(checked.daemon.state_dir)], ["socket", str(checked.daemon.socket)]]
    if address := checked.daemon.metrics_address:
        rows.append(["metrics", "{}, port {}".format(*address)])
    for name, source in checked.sources.items():
        polled = f"polled every {source.poll_seconds:g} s" if source.poll_seconds else "not polled"
        rows.append([f"source {name}", f"{source.scheduler} on {source.ssh or 'this machine'}, {polled}"])
        rows += [[f"  {key}", value] for key, value in source.options.items()]
        rows += [["  log", pattern] for pattern in source.logs]
    for name, sink in checked.sinks.items():
        on = ", ".join(sorted(sink.on)) or ("any event that matches" if sink.filters else "all")
        rows.append([f"sink {name}", f"{sink.type}, on {on}"])
        rows += [[f"  {key}", value] for key, value in sink.settings_in_words()]
    rows += [[f"policy {name}", policy.describe()] for name, policy in checked.policies.items()]
    render.write_table(["", ""], rows)


def _check_settings(checked: "Config") -> list[CheckResult]:
    """Returns what can be said against a valid config without trying it."""
    from monitor.daemon.config.mistakes import find_mistakes

    results = [CheckResult("config", "failed", mistake) for mistake in find_mistakes(checked)]
    for name, source in checked.sources.items():
        if source.poll_seconds and source.poll_seconds < _SHORTEST_POLITE_SECONDS:
            text = (
                f"[sources.{name}] poll_interval is {source.poll_seconds:g} s, which is too short for a scheduler "
                'that others share. Set it to "30s" or more.'
            )
            results.append(CheckResult("config", "warning", text))
    has_notify_sink = any(sink.type == "notify" for sink in checked.sinks.values())
    if has_notify_sink and "REQUESTS_CA_BUNDLE" in os.environ and "SSL_CERT_FILE" not in os.environ:
        text = "Sinks don't read REQUESTS_CA_BUNDLE. To have them trust that file, name it in SSL_CERT_FILE."
        results.append(CheckResult("config", "warning", text))
    return results


async def _try_all(checked: "Config") -> list[CheckResult]:
    """Tries each source and then the store. Prints each result as it comes, and returns them all."""
    from monitor.cli.checks.source import SourceCheck
    from monitor.cli.checks.store import check_store
    from monitor.daemon.ssh_connections import SshConnections

    results = []

    def write_heading(text: str) -> None:
        render.write("")
        render.write(text)
        sys.stdout.flush()

    def write_result(result: CheckResult) -> None:
        results.append(result)
        render.write(render.safe_text("  ") + _verdict(result) + render.safe_text(f"{result.step:11}{result.text}"))
        sys.stdout.flush()

    async with contextlib.aclosing(SshConnections()) as connections:
        for name, source in checked.sources.items():
            write_heading(f"Trying source {name}:")
            async for result in SourceCheck(source, connections.host(source)).results():
                write_result(result)
    write_heading("Trying the store:")
    for result in check_store(checked.daemon):
        write_result(result)
    return results


def _verdict(result: CheckResult) -> "Text":
    return render.safe_text(f"{result.verdict:9}", _STYLES[result.verdict])
