import contextlib

import pytest

from monitor.hosts.destination import Destination
from monitor.hosts.host import Host
from monitor.hosts.ssh_connection import SshConnection
from tests.support.programs import need
from tests.support.relay import Relay
from tests.support.sources import TRANSPORTS


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    if request.param == "openssh":
        need("ssh")
    return request.param


@pytest.fixture
async def connect():
    """Makes a Host from a source's keys, and closes it after the test."""
    async with contextlib.AsyncExitStack() as stack:

        def connect(ssh=None, ssh_config=None, transport=None):
            host = Host()
            if ssh:
                connection = SshConnection(Destination.parse(ssh), ssh_config and str(ssh_config), transport)
                stack.push_async_callback(connection.close)
                host = Host(connection)
            stack.push_async_callback(host.close)
            return host

        yield connect


@pytest.fixture
async def relay(pool):
    async with Relay(pool.ssh_port) as relay:
        yield relay
