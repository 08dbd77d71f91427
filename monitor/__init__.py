"""jobtrail's Python interface. These names are public; nothing else in the package is."""

import importlib
from typing import TYPE_CHECKING

from monitor.client import Client
from monitor.client.blocking import BlockingClient
from monitor.model.control import Action, SubmitOption, SubmitPlan, SubmitResult
from monitor.model.errors import SourceError, UsageError
from monitor.model.ids import JobID
from monitor.model.nodes import Node
from monitor.model.records import Event, Job, Request
from monitor.model.reruns import RerunGroup, RerunGroups, RerunPlan
from monitor.model.sink import Rejected, Sink
from monitor.model.status import JobStatus

__all__ = ["BlockingClient", "Client", "Event", "Job", "JobID", "JobStatus", "Node", "Rejected", "Sink"]
# For writing a back end.
__all__ += ["Action", "Backend", "Controller", "JobRecord", "QueuePoller", "Request", "SourceError", "SubmitOption"]
__all__ += ["RerunGroup", "RerunGroups", "RerunPlan", "SubmitPlan", "SubmitResult", "UsageError", "act_and_verify"]

# The modules of `monitor.schedulers` are slow to import, and a client needs none of them.
_LAZY_MODULES = {
    "Backend": "backend",
    "Controller": "controller",
    "JobRecord": "job_records",
    "QueuePoller": "queue_poller",
    "act_and_verify": "actions",
}

if TYPE_CHECKING:
    from monitor.schedulers.actions import act_and_verify
    from monitor.schedulers.backend import Backend
    from monitor.schedulers.controller import Controller
    from monitor.schedulers.job_records import JobRecord
    from monitor.schedulers.queue_poller import QueuePoller
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"monitor.schedulers.{_LAZY_MODULES[name]}"), name)
