"""Finds the values of a valid config that are taken literally, and so can't mean what their writer meant.

They are reported and not refused, as the rest of such a config works.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from monitor.daemon.config import Config
from monitor.model.records import GROUP_FINISHED
from monitor.model.selector import Selector

_VARIABLE = r"\$[A-Za-z_{]|`"
_NO_VARIABLES = "Variables and commands are not expanded. Write ~ for the home folder, or the path in full."
# For each, the first that is found in a value is reported.
_IN_A_PATH = {
    r"\$\((?i:cluster|proc|dag|job|item|step|node)|%[jAax]": "A job's macros are not filled in. Write * in its place.",
    rf"{_VARIABLE}|\$\(": _NO_VARIABLES,
    r"(^|/)\s|\s$": "A name in it begins or ends with a space. Take that out.",
    r"""(^|/)["']|["']$""": "The inner quotes would be part of the name. Take them out.",
    r"(^|/)~[^/]|/~(/|$)": "Only a ~/ at the start stands for a home folder. Write the path in full.",
}
_IN_A_LOG = {
    **_IN_A_PATH,
    r"\{[^/]*(,|\.\.)[^/]*\}|\{.*,.*\}": "Braces are not expanded. Give each path in quotes of its own, or use *.",
    r"[,;]\s*[/~*]|\.log[,;:\s]|\s[/~]": 'It is read as one path. Give each in quotes of its own: ["a.log", "b.log"].',
    r"(^|/)[\w.@-]+:[/~]": "A path can't name a host. Give the host with `ssh` or --ssh, and the path alone.",
    r"\\|\||\[\^|/\.[*+]\.|[@!+]\(": "It is a glob, with *, **, ? and [...], and nothing is escaped. Use only those.",
}
_IN_AN_OWNER = {
    r"^\s*$": "No user has an empty name. Take it out.",
    r"[$`]": "Variables and commands are not expanded. Write the user's name.",
    r"^\s|\s$|[\"']": "The spaces or quotes would be part of the name. Take them out.",
    r"[,;:|\s]": 'It is read as one name. Give each in quotes of its own: ["alice", "bob"].',
    r"[*?[]": "Names are not patterns. Give each name in full.",
}
_IN_A_BATCH = {_VARIABLE: "Variables and commands are not expanded. Write the name itself."}
# As in a glob, brackets around a character say that the name really has it.
_BRACKETED = re.compile(r"\[.\]")


def find_mistakes(config: Config) -> list[str]:
    """Returns a sentence for each such value, which says where it is and what to write."""
    return [
        f'{where} has "{value[:200]}". {advice}'
        for where, value, advice in _judged_values(config)
        if advice is not None
    ]


def _judged_values(config: Config) -> Iterator[tuple[str, str, str | None]]:
    for key in ("state_dir", "socket"):
        path = str(getattr(config.daemon, key))
        yield f"[daemon] {key}", path, _advice(path, {_VARIABLE: _NO_VARIABLES})
    for name, source in config.sources.items():
        for log in source.logs:
            yield f"[sources.{name}] logs", log, _advice(log, _IN_A_LOG, is_local_path=source.ssh is None)
        for owner in source.owners:
            yield f"[sources.{name}] owners", owner, None if owner == "*" else _advice(owner, _IN_AN_OWNER)
        if workdir := source.submit_defaults.flags.workdir:
            yield f"[sources.{name}.submit] workdir", workdir, _advice(workdir, _IN_A_PATH, source.ssh is None)
    for name, policy in config.policies.items():
        yield from _judged_selector(f"[policies.{name}]", policy.selector)
    for name, sink in config.sinks.items():
        yield from _judged_selector(f"[sinks.{name}]", sink.selector)
        if sink.attach_report and sink.on and GROUP_FINISHED not in sink.on:
            advice = f'A report goes with the news of a finished batch. Add "{GROUP_FINISHED}" to `on`.'
            yield f"[sinks.{name}] attach_report", "true", advice
        if sink.per_owner and config.sources and not any(each.poll_seconds for each in config.sources.values()):
            yield f"[sinks.{name}] per", "owner", "Only a poll names a job's owner. Turn `poll_interval` on."
        for key in ("path", "workdir"):
            if isinstance(value := getattr(sink.sink, key, None), Path):
                yield f"[sinks.{name}] {key}", str(value), _advice(str(value), _IN_A_PATH, is_local_path=True)


def _judged_selector(where: str, selector: Selector) -> Iterator[tuple[str, str, str | None]]:
    for owner in selector.owners:
        yield f"{where} owner", owner, _advice(owner, _IN_AN_OWNER)
    for batch in selector.batches:
        yield f"{where} batch", batch, _advice(batch, _IN_A_BATCH)
    for log in selector.logs:
        rules = _IN_A_LOG | {r"[*?]": "This key takes whole paths, and no patterns. Name each log."}
        yield f"{where} log", log, _advice(log, rules, is_local_path=True)


def _advice(value: str, rules: dict[str, str], is_local_path: bool = False) -> str | None:
    """Returns the advice of the first rule that the value breaks. A file or folder that exists breaks none."""
    if is_local_path:
        parts = value.split("/")
        existing = next((n for n in range(len(parts), 0, -1) if os.path.lexists("/".join(parts[:n]))), 0)
        value = "/".join(["", *parts[existing:]]) if existing else value
    value = _BRACKETED.sub("_", value)
    return next((advice for pattern, advice in rules.items() if re.search(pattern, value)), None)
