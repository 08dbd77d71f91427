"""Settings for the tests of sinks."""

import pytest

from monitor.sinks.delivery import loop


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    """An embedded daemon tries a failed sink again at once."""
    monkeypatch.setattr(loop, "_FIRST_RETRY_SECONDS", 0.05)
