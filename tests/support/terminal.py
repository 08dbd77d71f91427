"""A real terminal, of 80 columns and 24 lines until it is resized."""

import os
import re
import shlex

import pytest

from tests.support.daemon import JOBTRAIL, eventually, run_command
from tests.support.programs import need


class Terminal:
    """Runs `jobtrail` in a tmux server of its own, and reads the screen."""

    def __init__(self, folder):
        self._tmux = "tmux", "-u", "-f", "/dev/null", "-S", folder / "tmux.sock"
        self._windows = 0

    async def tmux(self, *arguments):
        """Runs a command of tmux, and returns its stdout."""
        return (await run_command(*self._tmux, *arguments, env=os.environ | {"LC_ALL": "C.UTF-8"})).stdout

    async def start(self, *arguments):
        """Starts `jobtrail` in a new window, which says "ended with" and the exit code when it ends."""
        self._windows += 1
        script = f'trap : INT; {shlex.join(map(str, [JOBTRAIL, *arguments]))}; echo "ended with $?"; read x'
        await self.tmux("new-session", "-d", "-s", f"s{self._windows}", "-x", 80, "-y", 24, "sh", "-c", script)

    async def shows(self, words, *options):
        """Waits until the newest window has printed these words, and returns all of its lines.

        Lines that the terminal had to wrap are joined again, so they show as too long.
        """

        async def screen():
            text = await self.tmux("capture-pane", "-t", f"s{self._windows}:", "-p", "-J", "-S", "-", *options)
            return words in text and [line.rstrip() for line in text.rstrip().splitlines()]

        return await eventually(screen, 90)

    async def screen(self):
        """Returns the lines that are on the screen now, with one space between words."""
        return [" ".join(line.split()) for line in (await self.tmux("capture-pane", "-p")).splitlines()]

    async def has(self, *patterns):
        """Waits until each pattern matches a line on the screen, and returns the screen's lines."""
        lines = []

        async def is_there():
            lines[:] = await self.screen()
            return all(any(re.search(pattern, line) for line in lines) for pattern in patterns)

        try:
            await eventually(is_there, 60)
        except AssertionError:
            pytest.fail("\n".join([f"{patterns} is not on this screen:", *lines]))
        return lines

    async def run(self, *arguments):
        """Runs `jobtrail`, which must succeed, and returns the lines that it printed."""
        await self.start(*arguments)
        *lines, last = await self.shows("ended with")
        assert last == "ended with 0"
        return lines


@pytest.fixture
async def terminal(folder):
    need("tmux")
    terminal = Terminal(folder)
    yield terminal
    await terminal.tmux("kill-server")
