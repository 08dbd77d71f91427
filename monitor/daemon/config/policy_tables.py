"""Turns the `[policies.NAME]` tables of the config file into policies."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from monitor.daemon.config.sink_tables import check_sources, table_selector
from monitor.daemon.config.toml_tables import check_keys, convert, named_tables
from monitor.model.control import MOST_RETRIES
from monitor.model.errors import UsageError
from monitor.model.problems import ProblemKind
from monitor.model.selector import KEYS, Selector
from monitor.model.sizes import parse_size
from monitor.model.times import parse_duration
from monitor.rules.advice.limits import RESOURCES, TIME, Resource
from monitor.rules.policies import policy as defaults
from monitor.rules.policies.decision import SETBACKS
from monitor.rules.policies.policy import Increase, Policy

_FACTOR = re.compile(r"(\d{1,3}(?:\.\d{1,6})?) ?x", re.ASCII | re.IGNORECASE)
_LARGEST = 2**60


class _Keys(Struct):
    """The keys of a policy, beside the selector's."""

    exit_code: list[int] = field(default_factory=list)
    memory: int | str | None = None
    max_memory: int | str | None = None
    disk: int | str | None = None
    max_disk: int | str | None = None
    time: int | str | None = None
    max_time: int | str | None = None
    max_retries: int = defaults.MAX_RETRIES
    max_per_hour: int = defaults.MAX_PER_HOUR
    pause_after: int = defaults.PAUSE_AFTER
    raise_pending: bool = False


def read_policies(document: dict[str, Any], folder: Path) -> dict[str, Policy]:
    """Returns the file's policies by name, in its order. Relative paths start at `folder`."""
    found = {name: _policy(name, table, folder) for name, table in named_tables(document, "policies")}
    for name, policy in found.items():
        check_sources(f"[policies.{name}]", policy.selector, document.get("sources", {}))
    return found


def _policy(name: str, table: dict[str, Any], folder: Path) -> Policy:
    where = f"[policies.{name}]"
    check_keys(where, table, [*_Keys.__struct_fields__, *KEYS])
    picks = {key: table[key] for key in KEYS if key in table}
    others = {key: value for key, value in table.items() if key not in picks}
    if type(others.get("exit_code")) is int:
        others["exit_code"] = [others["exit_code"]]
    keys, selector = convert(where, others, _Keys, folder), table_selector(where, picks, folder)
    try:
        _check_bounds(keys)
        selector = replace(selector, problems=_problems(selector, keys))
        _check_selector(selector)
        increases = {
            resource: increase
            for kind, resource in RESOURCES.items()
            if (increase := _increase(resource, keys, is_needed=kind in selector.problems))
        }
        if keys.raise_pending and not increases:
            raise UsageError("raise_pending: This policy raises nothing. Give it `memory`, `disk` or `time`.")
    except UsageError as error:
        raise UsageError(f"{where} {error}") from None
    return Policy(
        name=name,
        selector=selector,
        exit_codes=tuple(keys.exit_code),
        increases=increases,
        max_retries=keys.max_retries,
        max_per_hour=keys.max_per_hour,
        pause_after=keys.pause_after,
        raise_pending=keys.raise_pending,
        picks=ascii((sorted(picks.items()), sorted(map(str, selector.problems)), sorted(keys.exit_code))),
    )


def _check_bounds(keys: _Keys) -> None:
    for key, most in [("max_retries", MOST_RETRIES), ("max_per_hour", 10**9), ("pause_after", 10**9)]:
        if not 1 <= getattr(keys, key) <= most:
            raise UsageError(f"{key}: Expected a whole number from 1 to {most:,}.")
    if not all(0 < code < 256 for code in keys.exit_code):
        raise UsageError("exit_code: Expected a whole number from 1 to 255, or a list of them.")


def _problems(selector: Selector, keys: _Keys) -> tuple[ProblemKind, ...]:
    """Returns the problems that a table names. With none, they are those of the resources that it has keys for."""
    named = selector.problems + (ProblemKind.EXIT_CODE,) * bool(keys.exit_code)
    implied = tuple(
        kind for kind, each in RESOURCES.items() if getattr(keys, each.name) or getattr(keys, f"max_{each.name}")
    )
    return tuple(dict.fromkeys(named or implied or defaults.USUAL_PROBLEMS))


def _check_selector(selector: Selector) -> None:
    if never := [kind for kind in selector.problems if kind in defaults.NEVER_RETRIED]:
        raise UsageError(f"problem: No policy retries {never[0]}. Use `jobtrail release` or `jobtrail rerun`.")
    if other := [status for status in selector.statuses if status not in SETBACKS]:
        raise UsageError(
            f"status: A policy retries jobs that are held, failed or removed, and none that is {other[0]}."
        )
    if selector.dags:
        raise UsageError("dag: No policy touches a DAG's nodes. Give them RETRY in the DAG's file.")


def _increase(resource: Resource, keys: _Keys, is_needed: bool) -> Increase | None:
    """Reads a resource's key and its ceiling. `is_needed` says whether the policy retries jobs that ran out of it."""
    key, ceiling_key = resource.name, f"max_{resource.name}"
    given, most = getattr(keys, key), getattr(keys, ceiling_key)
    if given is None and not is_needed:
        if most is not None:
            raise UsageError(f'{ceiling_key}: This policy does not raise {key}. Add {key} = "2x", or leave it out.')
        return None
    ceiling = defaults.CEILINGS[resource] if most is None else _amount(ceiling_key, resource, most)
    if factor := _FACTOR.fullmatch("2x" if given is None else str(given).strip()):
        if float(factor[1]) <= 1:
            raise UsageError(f'{key}: A factor must be above 1, such as "2x" or "1.5x".')
        return Increase(ceiling, float(factor[1]))
    amount = _amount(key, resource, given, ' It can also be a factor, such as "2x".')
    if most is not None and amount > ceiling:
        raise UsageError(f"{key}: It is above {ceiling_key}.")
    return Increase(amount, amount=amount)


def _amount(key: str, resource: Resource, value: int | str, advice: str = "") -> int:
    try:
        amount = round(parse_duration(value)) if resource is TIME else parse_size(str(value))
    except UsageError as error:
        raise UsageError(f"{key}: {error}{advice}") from None
    if not 0 < amount < _LARGEST:
        raise UsageError(f"{key}: It must be above zero, and within reason.")
    return amount
