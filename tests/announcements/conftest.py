from tests.daemon.conftest import embedded, log

__all__ = ["embedded", "log"]
