"""Reads a source's `[sources.NAME.submit]` table, whose keys are the flags of `jobtrail submit`."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, ValidationError, convert, field

from monitor.model.control import JobDescription, check_values, flag_name
from monitor.model.errors import UsageError
from monitor.model.sizes import parse_size
from monitor.model.text import suggest
from monitor.model.times import parse_duration
from monitor.schedulers.backend import Backend

_NODES = int | Literal["idle", "all"]
# For each field of `JobDescription` that can have a default, what the table may give for it.
_FIELD_TYPES: dict[str, Any] = {
    "workdir": str,
    "memory_bytes": int | str,
    "disk_bytes": int | str,
    "cpus": int,
    "gpus": int,
    "wall_seconds": int | str,
    "nodes": _NODES,
    "min_nodes": int,
    "tasks": int,
    "tasks_per_core": int,
    "tasks_per_socket": int,
    "smt": bool,
    "launcher": str,
    "env": dict[str, str | int] | list[str],
    "account": str,
    "image": str,
    "batch": str,
    "count": int,
    "max_running": int,
    "max_retries": int,
    "stdout": str,
    "stderr": str,
    "sample_seconds": int | str,
    "extra": list[str],
    "pre_run": str,
    "post_run": str,
    "estimate": int | str,
    "concurrency": int,
    "task_cpus": int,
    "task_memory_bytes": int | str,
    "task_time_seconds": int | str,
}
_TYPE_NAMES = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    int | str: "a whole number or text in quotes",
    _NODES: 'a whole number, "idle" or "all"',
    list[str]: 'a list of lines, such as ["a", "b"]',
    _FIELD_TYPES["env"]: 'a table such as {NAME = "value"}',
}
_FOR_ONE_CALL: tuple[str, ...] = ("source", "key", "dry_run", "wait", "json", "each", "commands", "after_ok", "send")
_FOR_ONE_CALL += ("pack", "pack_time", "depends_column")
_TIME_ATTRIBUTE = "time_attribute"


class SubmitDefaults(Struct, frozen=True, kw_only=True):
    """What a source's submits get where no flag says otherwise."""

    flags: JobDescription = field(default_factory=JobDescription)
    # The site's own attribute for a job's time limit, in seconds.
    time_attribute: str | None = None


def read_submit_defaults(table: Mapping[str, Any], backend: Backend, where: str = "submit") -> SubmitDefaults:
    """Checks a table against what this back end's `submit` takes. Errors are UsageErrors that begin with `where`."""
    supported = getattr(backend.controller, "submit_fields", None) or frozenset()
    supported |= getattr(backend.controller, "pack_fields", frozenset)()
    if getattr(backend.controller, "rerun_fields", None) is not None:
        supported |= {"max_retries"}
    options = {option.name: option.type for option in backend.submit_options}
    fields = {_key(name): name for name in _FIELD_TYPES if name in supported or name == "workdir"}
    known = [*fields, *options, *supported & {_TIME_ATTRIBUTE}]
    flags, time_attribute = JobDescription(), None
    for key, value in table.items():
        if key in _FOR_ONE_CALL:
            raise UsageError(
                f'{where} can\'t have the key "{key}". Give {flag_name(key)} to each submit that needs it.'
            )
        if key not in known:
            raise UsageError(f'{where} has no key "{key[:80]}" for this scheduler. {suggest(key, known)}')
        try:
            if key in options:
                flags.options[key] = _typed(value, options[key])
            elif key in fields:
                setattr(flags, fields[key], _field_value(fields[key], value))
            else:
                time_attribute = _attribute_name(value)
            check_values(flags)
        except UsageError as error:
            raise UsageError(f"{where} {key}: {error}") from None
    return SubmitDefaults(flags=flags, time_attribute=time_attribute)


def _key(name: str) -> str:
    return flag_name(name).removeprefix("--").replace("-", "_")


def _typed(value: Any, kind: Any) -> Any:
    try:
        return convert(value, kind)
    except ValidationError:
        raise UsageError(f"Expected {_TYPE_NAMES[kind]}.") from None


def _field_value(name: str, value: Any) -> Any:
    """Returns a value of the table as the field of `JobDescription` holds it."""
    value = _typed(value, _FIELD_TYPES[name])
    if name.endswith("_bytes"):
        return parse_size(str(value))
    if name.endswith("_seconds"):
        return round(parse_duration(value))
    if name == "estimate":
        return str(value)
    if name == "env":
        pairs = value.items() if isinstance(value, dict) else map(_name_and_value, value)
        return {variable: str(text) for variable, text in pairs}
    return value


def _name_and_value(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise UsageError(f'"{text[:80]}" has no value. Write "NAME=VALUE".')
    return name, value


def _attribute_name(value: Any) -> str:
    # A submit file writes it with one of these in front.
    if not (match := re.fullmatch(r"(?:\+|(?i:my\.))?([A-Za-z_]\w*)", _typed(value, str), re.ASCII)):
        raise UsageError(f'"{value[:80]}" is not the name of an attribute, such as "MaxRuntime".')
    return match[1]
