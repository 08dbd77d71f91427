"""Turns a request that is given as factors, such as twice the memory, into each job's own figures."""

import math
from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import asdict, replace

from monitor.model.control import flag_name
from monitor.model.errors import UsageError
from monitor.model.records import Job, Request
from monitor.rules.advice import sizing

# By the field of `Request` that each multiplies.
Factors = Mapping[str, float]
MAX_FACTOR = 1000
# Each different request takes commands of its own. Beyond this many, figures are rounded up until some agree.
MAX_DIFFERENT_REQUESTS = 16
_STEPS_PER_DOUBLING = 4
_MB = 1024**2
_Key = TypeVar("_Key")


def check_factors(request: Request, factors: Factors) -> None:
    """Raises UsageError for a factor that is out of range, or whose figure the request gives as well."""
    for name, factor in factors.items():
        if not 1 / MAX_FACTOR <= factor <= MAX_FACTOR:
            raise UsageError(f"{flag_name(name)} takes a factor above 0 and up to {MAX_FACTOR}x, not {factor:g}x.")
        if getattr(request, name) is not None:
            raise UsageError(f"{flag_name(name)} takes either a figure or a factor, and has been given both.")


def current_request(job: Job) -> Request:
    """Returns the memory, disk and time that a job asks for as the flags take them, so its memory is for each node."""
    memory = job.layout.memory_per_node_bytes or sizing.per_part(job.request.memory_bytes, job.layout.nodes)
    return Request(memory_bytes=memory, disk_bytes=job.request.disk_bytes, wall_seconds=job.request.wall_seconds)


def scaled(had: Request, request: Request, factors: Factors) -> Request:
    """Returns the request with a figure for each factor of what a job had. Raises UsageError if that is not known."""
    figures = {}
    for name, factor in factors.items():
        if not (figure := getattr(had, name)):
            flag = flag_name(name)
            raise UsageError(f"it has no known {flag[2:]} request to multiply, so give {flag} as a figure")
        figures[name] = _whole(name, figure * factor)
    return replace(request, **figures)


def with_few_different(requests: Mapping[_Key, Request], factors: Factors) -> Mapping[_Key, Request]:
    """Returns the requests as they are if few differ, and else with the multiplied figures raised by up to a fifth."""
    if len(set(requests.values())) <= MAX_DIFFERENT_REQUESTS:
        return requests
    return {
        key: replace(request, **{name: _next_step(name, getattr(request, name)) for name in factors})
        for key, request in requests.items()
    }


def changed_figures(request: Request) -> dict[str, int]:
    """Returns the figures that a request gives, by their fields."""
    return {name: figure for name, figure in asdict(request).items() if figure is not None}


def _next_step(name: str, figure: int) -> int:
    return _whole(name, 2 ** (math.ceil(math.log2(figure) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING))


def _whole(name: str, amount: float) -> int:
    """Rounds up to megabytes or seconds. The inner rounding keeps 100 * 1.1 from becoming 111."""
    unit = _MB if name.endswith("_bytes") else 1
    return max(math.ceil(round(amount / unit, 6)), 1) * unit
