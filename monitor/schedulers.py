"""The code behind each value of a source's `scheduler`."""

from monitor.config.sources import SourceConfig
from monitor.hosts.host import Host
from monitor.htcondor.schedd import Schedd
from monitor.model.polls import Scheduler


def scheduler(config: SourceConfig, host: Host) -> Scheduler:
    return Schedd(host, config.owners, config.setup)
