import pytest

from tests.daemon.conftest import embedded, log  # noqa: F401
from tests.sinks.receivers import Broker, HttpReceiver, Mailbox
from tests.support.programs import need


@pytest.fixture
async def receiver():
    receiver = await HttpReceiver().start()
    yield receiver
    await receiver.stop()


@pytest.fixture
async def mailbox():
    mailbox = await Mailbox().start()
    yield mailbox
    await mailbox.stop()


@pytest.fixture
async def broker(folder):
    """Not yet started."""
    need("nats-server")
    broker = Broker(folder / "nats")
    yield broker
    await broker.stop()
