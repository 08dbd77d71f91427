"""Decides how much to ask for next time. Every figure in advice comes from here."""

import math

from monitor.model.control import flag_name
from monitor.model.records import Request

_MB = 1024**2
_GB = 1024**3
# A job's next run may need somewhat more than it was seen to use.
_MARGIN = 1.25
# A short job can end before its use has been measured properly.
_LEAST_BYTES = 16 * _MB


def raised(field: str, had: int | None, used: int | None) -> int | None:
    """Returns the next value of a field of `Request` for a job that ran out, or None if what it had is not known.

    The value is at least twice what the job had, as a job that is stopped has not shown how much it needs. It is also
    above what the job was seen to use.
    """
    if not had:
        return None
    return round_up(field, max(2 * had, _MARGIN * (used or 0)))


def fitted(field: str, had: int | None, used: int | None, *, ran_out: bool) -> int | None:
    """Returns the next value of a field of `Request` for a group of jobs, or None if the evidence gives none.

    `had` is the largest request among them, `used` the largest use, and `ran_out` whether any ran out of it.
    """
    if ran_out:
        return raised(field, had, used)
    if not used:
        return None
    need = max(_MARGIN * used, _LEAST_BYTES if field.endswith("_bytes") else 0)
    # Rounding alone is no reason to raise a request that is enough.
    return min(round_up(field, need), had) if had and had >= need else round_up(field, need)


def per_part(total: int | None, parts: int | None) -> int | None:
    """Returns each node's or each task's share of what a whole job asked for, rounded up."""
    return total and -(-total // (parts or 1))


def round_up(field: str, amount: float) -> int:
    """Returns the least round figure for a field of `Request` that is not below this amount."""
    if field.endswith("_bytes"):
        step = _GB if amount > _GB else _MB
    elif field.endswith("_seconds"):
        step = 3600 if amount > 3 * 3600 else 60
    else:
        step = 1
    return math.ceil(amount / step) * step


def spell(field: str, amount: int) -> str:
    """Returns a value of a field of `Request` as its flag takes it, such as 4G or 90m."""
    if field.endswith("_bytes"):
        return f"{amount // _GB}G" if amount % _GB == 0 else f"{math.ceil(amount / _MB)}M"
    if field.endswith("_seconds"):
        unit, length = next(each for each in [("h", 3600), ("m", 60), ("s", 1)] if amount % each[1] == 0)
        return f"{amount // length}{unit}"
    return str(amount)


def flags(request: Request | None) -> list[str]:
    """Returns the words of a command line that ask for this, such as --memory and 4G."""
    given = [(field, getattr(request, field)) for field in Request.__struct_fields__] if request else []
    return [word for field, amount in given if amount for word in (flag_name(field), spell(field, amount))]


def in_words(field: str, amount: int) -> str:
    """Returns a size or a time for a sentence, such as 2 GB or 90 min."""
    if field.endswith("_seconds"):
        unit, length = next(each for each in [("h", 3600), ("min", 60), ("s", 1)] if amount % each[1] == 0)
        return f"{amount // length} {unit}"
    is_round = amount >= _GB and amount % (_GB // 4) == 0
    return f"{amount / _GB:.10g} GB" if is_round else f"{round(amount / _MB, 1):.10g} MB"
