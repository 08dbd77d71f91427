"""Starts many short commands at little cost, through the C library's posix_spawn.

`subprocess` takes about as long to start a small program as the program takes to run, and Python 3.6 has no
`os.posix_spawn`.
"""

import ctypes
import errno
import os
import signal
from typing import Any, Dict, Optional, Sequence, Tuple

from .command import THROUGH_SHELL

_SETPGROUP, _SETSIGDEF = 0x02, 0x04
# Room for any of the library's opaque structures.
_Structure = ctypes.c_long * 128


class Spawner:
    """Starts commands with no stdin, each in a process group of its own, so that `kill 0` reaches nobody else."""

    def __init__(self, env: Dict[bytes, bytes]) -> None:
        """Every command gets these variables."""
        self._library = library = ctypes.CDLL(None)
        self._common_env = env
        self._own_names: Optional[Tuple[bytes, ...]] = None
        self._env: Any = None
        self._actions: Dict[Tuple[int, int], Any] = {}
        self._no_input = os.open(os.devnull, os.O_RDONLY)
        self._pid = ctypes.c_int()
        self._attributes, ignored_by_python = _Structure(), _Structure()
        library.posix_spawnattr_init(self._attributes)
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            library.sigaddset(ignored_by_python, int(number))
        library.posix_spawnattr_setsigdefault(self._attributes, ignored_by_python)
        library.posix_spawnattr_setflags(self._attributes, _SETPGROUP | _SETSIGDEF)

    def spawn(self, words: Sequence[bytes], own_env: Dict[bytes, bytes], stdout: int, stderr: int) -> int:
        """Starts a command with these further variables, and returns its pid. Raises OSError if it can't."""
        self._set_env(own_env)
        code = self._try(words, stdout, stderr)
        if code == errno.ENOEXEC:
            code = self._try([*THROUGH_SHELL, *words], stdout, stderr)
        if code:
            raise OSError(code, os.strerror(code), words[0])
        return self._pid.value

    def _set_env(self, own: Dict[bytes, bytes]) -> None:
        if tuple(own) != self._own_names:
            self._own_names = tuple(own)
            entries = [b"=".join(each) for each in self._common_env.items() if each[0] not in own]
            self._env = (ctypes.c_char_p * (len(own) + len(entries) + 1))(*own, *entries)
        for place, each in enumerate(own.items()):
            self._env[place] = b"=".join(each)
        # The program is looked for on the caller's PATH.
        path = own.get(b"PATH", self._common_env.get(b"PATH"))
        if path is not None and path != os.environb.get(b"PATH"):
            os.environb[b"PATH"] = path

    def _try(self, words: Sequence[bytes], stdout: int, stderr: int) -> int:
        actions = self._actions.get((stdout, stderr))
        if actions is None:
            actions = self._actions[stdout, stderr] = _Structure()
            self._library.posix_spawn_file_actions_init(actions)
            for target, descriptor in enumerate([self._no_input, stdout, stderr]):
                self._library.posix_spawn_file_actions_adddup2(actions, descriptor, target)
        arguments = (ctypes.c_char_p * (len(words) + 1))(*words)
        pid = ctypes.byref(self._pid)
        code: int = self._library.posix_spawnp(pid, words[0], actions, self._attributes, arguments, self._env)
        return code
