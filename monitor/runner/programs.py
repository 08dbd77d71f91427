"""Runs the node's programs, which may be absent or hang."""

import subprocess
from typing import List, Mapping, Optional

_DEADLINE_SECONDS = 5


class Program:
    """A program that is run again and again, though never while an earlier run is stuck."""

    def __init__(self, command: List[str], environment: Optional[Mapping[str, str]] = None) -> None:
        self._command = command
        self._environment = environment
        self._killed: Optional[subprocess.Popen[bytes]] = None

    def run(self, *arguments: str, stdin: bytes = b"") -> str:
        """Returns what the program printed, whatever its exit code. That is nothing if it is absent or too slow."""
        if self._killed and self._killed.poll() is None:
            return ""
        try:
            child = subprocess.Popen(
                [*self._command, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=self._environment,
            )
        except OSError:
            return ""
        try:
            return child.communicate(stdin, _DEADLINE_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            # It is not waited for: a process that is stuck in a driver outlives even SIGKILL.
            child.kill()
            self._killed = child
            return ""
