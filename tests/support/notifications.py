import socket

import pytest

from tests.support.daemon import eventually
from tests.support.embedded import embedded, log
from tests.support.packages import build_wheel

__all__ = ["embedded", "log"]


class Notifications:
    """The socket that systemd would listen on."""

    def __init__(self, listener):
        self._listener, self._lines = listener, []

    @property
    def lines(self):
        try:
            while True:
                self._lines += self._listener.recv(65536).decode().splitlines()
        except BlockingIOError:
            return self._lines

    @property
    def feeds(self):
        return self.lines.count("WATCHDOG=1")

    async def fed_again(self, times=3):
        before = self.feeds
        await eventually(lambda: self.feeds >= before + times)

    async def status_is(self, text):
        await eventually(lambda: [line for line in self.lines if line.startswith("STATUS=")][-1:] == [f"STATUS={text}"])


@pytest.fixture
def notifications(daemon, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(folder / "notify"))
        listener.setblocking(False)
        daemon.env |= {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "800000"}
        yield Notifications(listener)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))
