"""jobtrail's Python interface. These names are public; nothing else in the package is."""

from monitor.client import Client
from monitor.model.ids import JobID
from monitor.model.records import Event, Job
from monitor.model.sink import Rejected, Sink
from monitor.model.status import JobStatus

__all__ = ["Client", "Event", "Job", "JobID", "JobStatus", "Rejected", "Sink"]
