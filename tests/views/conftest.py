from tests.daemon.conftest import embedded, log
from tests.support.terminal import terminal

__all__ = ["embedded", "log", "terminal"]
