import pytest

from tests.support.workstation import Workstation


@pytest.fixture
async def workstation(ssh_server, daemon, folder):
    workstation = Workstation(daemon, ssh_server, folder)
    await workstation.start()
    return workstation
