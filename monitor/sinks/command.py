"""Runs a program for each event. No shell is involved, and an event's text is never an argument."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from msgspec import json, structs

from monitor.model.errors import UsageError
from monitor.model.records import Event
from monitor.model.sink import Rejected
from monitor.model.text import printable_json
from monitor.sinks.delivery import digest_text
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.secrets import url_secrets

# Linux refuses to start a program with a variable of over 128 KiB.
_MAX_VARIABLE = 8000
_OUTPUT_BYTES = 400
# With these, the program could speak to systemd for the daemon.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")


class CommandSink:
    default_keys: ClassVar[dict[str, object]] = {"workdir": "."}
    max_events = 1

    def __init__(self, command: list[str], workdir: Path) -> None:
        if not command or not command[0] or any("\0" in word for word in command):
            raise UsageError('command must list a program and its arguments, such as ["./on-event", "--quiet"]')
        self._command, self._workdir = [os.path.expanduser(command[0]), *command[1:]], workdir
        self.secrets = [secret for word in command if "://" in word for secret in url_secrets(word)]

    async def send(self, events: Sequence[Event]) -> str:
        answers = [await self._run([event], _variables(event)) for event in events]
        return answers[-1]

    async def send_batch(self, events: Sequence[Event]) -> str:
        return await self._run(events, {})

    async def _run(self, events: Sequence[Event], variables: dict[str, str]) -> str:
        variables |= {"count": str(len(events)), "summary": digest_text.body(Digest.of(events), _MAX_VARIABLE)}
        env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        env |= {f"JOBTRAIL_{name.upper()}": text.replace("\0", "")[:_MAX_VARIABLE] for name, text in variables.items()}
        transport, run = await asyncio.get_running_loop().subprocess_exec(
            _Run, *self._command, stderr=asyncio.subprocess.STDOUT, env=env, cwd=self._workdir, start_new_session=True
        )
        try:
            stdin = transport.get_pipe_transport(0)
            assert isinstance(stdin, asyncio.WriteTransport)
            stdin.write(b"".join(printable_json(json.encode(event)) + b"\n" for event in events))
            stdin.close()
            await run.exited.wait()
            # A child that it left running on purpose may keep the pipe open.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(run.silent.wait(), 0.2)
        finally:
            if not run.exited.is_set():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(transport.get_pid(), signal.SIGKILL)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(run.exited.wait(), 1)
            transport.close()
        code = transport.get_returncode() or 0
        answer = f"{f'exit {code}' if code >= 0 else f'signal {-code}'}: {run.last_words()}".rstrip(": ")
        if code:
            raise Rejected(answer) if code == os.EX_DATAERR else ChildProcessError(answer)
        return answer


class _Run(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, this tells a program's exit from the end of its output."""

    def __init__(self) -> None:
        self.exited, self.silent, self._output = asyncio.Event(), asyncio.Event(), b""

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self._output = (self._output + os.fsencode(data))[-_OUTPUT_BYTES:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.silent.set()

    def process_exited(self) -> None:
        self.exited.set()

    def last_words(self) -> str:
        # Half of a secret would not be recognised as one.
        words = self._output.decode(errors="replace").split()
        return " ".join(words[1:] if len(self._output) == _OUTPUT_BYTES else words)


def _variables(event: Event) -> dict[str, str]:
    """Every field, so that a script can rely on each. What is null is empty."""
    values = {field.encode_name: getattr(event, field.name) for field in structs.fields(Event)}
    return {
        name: "" if value is None else value if isinstance(value, str) else json.encode(value).decode().strip('"')
        for name, value in values.items()
    }
