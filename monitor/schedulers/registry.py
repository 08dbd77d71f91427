"""The code behind each value of a source's `scheduler`."""

from monitor.engine.ingest.source_config import SourceConfig
from monitor.hosts.host import Host
from monitor.hosts.programs import SchedulerPrograms
from monitor.hosts.shell import Shell
from monitor.model.control import Controller
from monitor.model.polls import Scheduler
from monitor.schedulers.htcondor.control.controller import CondorController
from monitor.schedulers.htcondor.poll.poller import CondorPoller
from monitor.schedulers.slurm.controller import SlurmController
from monitor.schedulers.slurm.poller import SlurmPoller


def scheduler(config: SourceConfig, host: Host) -> Scheduler:
    return (SlurmPoller if config.scheduler == "slurm" else CondorPoller)(host, config.owners, config.setup)


def controller(made: Scheduler, shell: Shell) -> tuple[Controller, SchedulerPrograms]:
    """For what `scheduler` made. They share its search for the scheduler's programs."""
    if isinstance(made, SlurmPoller):
        return SlurmController(made.programs, shell), made.programs
    assert isinstance(made, CondorPoller)
    return CondorController(made.programs, shell), made.programs
