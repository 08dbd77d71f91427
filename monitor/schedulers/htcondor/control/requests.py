"""Says which attributes of a job hold each figure of its request."""

from collections.abc import Container

from monitor.model.records import Request
from monitor.schedulers.htcondor.classads import KIB, MIB
from monitor.schedulers.htcondor.control.submit_file import SITE_TIME_LIMITS
from monitor.schedulers.scripts import in_units

# Each field of a request, with its attributes and their unit.
REQUEST_ATTRIBUTES = {
    "memory_bytes": (["RequestMemory"], MIB),
    "disk_bytes": (["RequestDisk"], KIB),
    "cpus": (["RequestCpus"], 1),
    "gpus": (["RequestGPUs"], 1),
    # Either could be what held it.
    "wall_seconds": (["AllowedJobDuration", "AllowedExecuteDuration"], 1),
}


def attribute_values(request: Request, in_use: Container[str], time_attribute: str | None) -> dict[str, int]:
    """Returns the values that give a request's figures to jobs that have the attributes `in_use`."""
    values = {
        attribute: in_units(value, unit)
        for field, (attributes, unit) in REQUEST_ATTRIBUTES.items()
        if (value := getattr(request, field)) is not None
        for attribute in attributes
    }
    if request.wall_seconds:
        # A site's own limit would hold the job again.
        limits = {setter for name, setter in SITE_TIME_LIMITS.items() if name in in_use} | {time_attribute}
        values |= dict.fromkeys(sorted(filter(None, limits)), request.wall_seconds)
    return values
