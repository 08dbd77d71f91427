import pytest

from monitor.model.pacing import Pace


@pytest.fixture(autouse=True)
def _shortest_pauses(monkeypatch):
    """An embedded daemon would otherwise follow a pass that a busy machine slowed with a pause of up to 30 s."""
    pause_after = Pace.pause_after
    monkeypatch.setattr(Pace, "pause_after", lambda pace, work_seconds: pause_after(pace, 0))
