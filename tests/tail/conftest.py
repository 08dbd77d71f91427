import pytest


@pytest.fixture(params=["local", "ssh"])
def host(request, ssh_server):
    """The arguments that make the daemon read logs on this machine, or over SSH."""
    return ssh_server.arguments if request.param == "ssh" else ()
