"""`Client` keeps every method and named parameter of release 0.1.0."""

import inspect

from monitor import Client

RELEASED = {
    "close": "",
    "health": "",
    "refresh": "",
    "summary": "by",
    "jobs": "",
    "job": "id",
    "events": "after",
    "subscribe": "after",
    "track": "source",
    "followed": "",
    "wait": "any until timeout fail_on_hold",
    "report": "",
    "submit": "file",
    "hold": "reason dry_run as_of",
    "release": "memory_bytes disk_bytes cpus gpus wall_seconds dry_run as_of",
    "suspend": "dry_run as_of",
    "resume": "dry_run as_of",
    "remove": "reason clean dry_run as_of",
    "why": "id",
    "output": "id stream follow",
    "last_lines": "id stream lines",
}


def test_each_released_method_has_its_named_parameters_in_their_order():
    for method, names in RELEASED.items():
        present = inspect.signature(getattr(Client, method)).parameters
        assert [name for name in present if name in names.split()] == names.split(), method
