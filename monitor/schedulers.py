"""The code behind each value of a source's `scheduler`."""

from monitor.config.sources import SourceConfig
from monitor.hosts.host import Host
from monitor.hosts.programs import Programs
from monitor.hosts.shell import Shell
from monitor.htcondor.control import CondorController
from monitor.htcondor.schedd import Schedd
from monitor.model.control import Controller
from monitor.model.polls import Scheduler
from monitor.slurm.cluster import Cluster
from monitor.slurm.control import ClusterControl


def scheduler(config: SourceConfig, host: Host) -> Scheduler:
    return (Cluster if config.scheduler == "slurm" else Schedd)(host, config.owners, config.setup)


def controller(made: Scheduler, shell: Shell) -> tuple[Controller, Programs]:
    """For what `scheduler` made. They share its search for the scheduler's programs."""
    if isinstance(made, Cluster):
        return ClusterControl(made.programs, shell), made.programs
    assert isinstance(made, Schedd)
    return CondorController(made.programs, shell), made.programs
