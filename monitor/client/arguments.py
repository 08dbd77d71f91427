"""Reads the keywords of a submission or an action, whether written as fields or as the command line's flags."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from numbers import Number
from typing import Any, get_args, get_type_hints

from monitor.client.query import id_values
from monitor.model.control import SubmitOption, flag_name
from monitor.model.control_messages import FACTOR_FIELDS, SubmitRequest
from monitor.model.errors import UsageError
from monitor.model.records import Request
from monitor.model.sizes import parse_factor, parse_size
from monitor.model.times import Duration, parse_duration

# Each field by its flag's name as a keyword, such as `memory_bytes` by `memory`.
_FIELDS = {flag_name(name)[2:].replace("-", "_"): name for name in SubmitRequest.__struct_fields__}
_FIELDS["batch_name"] = "batch"
# The type of each field, or the first of those that it can have.
_TYPES = {name: (*get_args(kind), kind)[0] for name, kind in get_type_hints(SubmitRequest).items()}


class _NoUnit(UsageError, TypeError):
    """A size is a plain number, which means MiB on the command line but would be read as bytes by many."""


def read_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keywords under their fields' names, with values of the fields' types. None is left out."""
    fields = {}
    for keyword, value in keywords.items():
        name = _FIELDS.get(keyword, keyword)
        if value is None:
            continue
        if name in fields:
            raise TypeError(f"{flag_name(name)} is given twice, the second time as `{keyword}`.")
        fields[name] = _field_value(name, value, is_flag=keyword != name)
    return fields


def read_request(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Divides keywords into the fields of a request, in which "2x" is a factor, and the rest, which are filters."""
    figures, factors, filters = {}, {}, {}
    for keyword, value in keywords.items():
        name = _FIELDS.get(keyword, keyword)
        if name in FACTOR_FIELDS.values():
            factors[name] = value and float(value)
        elif name in FACTOR_FIELDS and (factor := parse_factor(str(value))) is not None:
            factors[FACTOR_FIELDS[name]] = factor
        elif name in Request.__struct_fields__:
            figures[keyword] = value
        else:
            filters[keyword] = value
    return read_keywords(figures) | factors, filters


def _field_value(name: str, value: Any, is_flag: bool) -> Any:
    if name.endswith("_bytes"):
        if isinstance(value, str):
            return parse_size(value)
        if is_flag:
            raise _NoUnit(f'{flag_name(name)} needs a unit, as in "4G". For a number of bytes, use `{name}`.')
        return int(value)
    if name == "sample_seconds":
        return _sample_seconds(value)
    if name.endswith("_seconds"):
        return round(parse_duration(value))
    if name == "estimate":
        return str(value.total_seconds() if isinstance(value, timedelta) else value)
    if name == "env":
        return _variables(value)
    if name == "after_ok":
        return id_values(value)
    if name == "extra":
        return [value] if isinstance(value, str) else list(value)
    if name == "nodes":
        return _nodes(str(value))
    if _TYPES.get(name) is int:
        # By way of text, as the socket's JSON takes none of NumPy's numbers.
        return SubmitOption(name, int, "").typed(str(value))
    if _TYPES.get(name) is str and isinstance(value, str | Number):
        return str(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _nodes(text: str) -> int | str:
    try:
        return text if text in ("idle", "all") else int(text)
    except ValueError:
        raise UsageError(f'--nodes takes a number, idle or all, and not "{text:.40}".') from None


def _sample_seconds(value: Duration) -> int:
    if value in ("off", 0, timedelta(0)):
        return 0
    if (seconds := parse_duration(value)) < 1:
        raise UsageError(f'--sample takes 1s or more, or off, and not "{value!s:.40}".')
    return round(seconds)


def _variables(given: Mapping[str, object] | Iterable[str]) -> dict[str, str]:
    """Reads a mapping, or what --env takes. A name alone has its value from our own environment."""
    if isinstance(given, Mapping):
        return {name: str(value) for name, value in given.items()}
    variables = {}
    for text in [given] if isinstance(given, str) else given:
        name, has_value, value = text.partition("=")
        if not has_value and name not in os.environ:
            raise UsageError(f'There is no variable "{name[:80]}" here to pass on. Write --env NAME=VALUE.')
        variables[name] = value if has_value else os.environ[name]
    return variables
