"""Fixtures for the servers that sinks send to."""

import pytest

from tests.support.programs import need
from tests.support.receivers import Broker, HttpReceiver, Mailbox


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
    """A NATS server that is not yet started."""
    need("nats-server")
    broker = Broker(folder / "nats")
    yield broker
    await broker.stop()
