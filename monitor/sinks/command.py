"""The `command` sink, which runs a program for each event. It uses no shell, and no event's text is an argument."""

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
# So much of the end of the program's output is kept, to be shown as its answer.
_OUTPUT_BYTES = 400
# With these, the program could speak to systemd for the daemon.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")


class CommandSink:
    """Runs a program with the event on its stdin and in its environment. Exit 0 takes the event, and 65 rejects it."""

    default_keys: ClassVar[dict[str, object]] = {"workdir": "."}
    max_events = 1

    def __init__(self, command: list[str], workdir: Path) -> None:
        if not command or not command[0] or any("\0" in word for word in command):
            raise UsageError('command must list a program and its arguments, such as ["./on-event", "--quiet"]')
        self._command = [os.path.expanduser(command[0]), *command[1:]]
        self._workdir = workdir
        self.secrets = [secret for word in command if "://" in word for secret in url_secrets(word)]

    def destinations(self) -> list[str]:
        """Names the program, but not its arguments, which can hold a secret."""
        return self._command[:1]

    async def send(self, events: Sequence[Event]) -> str:
        """Runs the program once for each event."""
        answers = [await self._run([event], _variables(event)) for event in events]
        return answers[-1]

    async def send_batch(self, events: Sequence[Event]) -> str:
        """Runs the program once for all the events of a digest."""
        return await self._run(events, {})

    async def _run(self, events: Sequence[Event], variables: dict[str, str]) -> str:
        """Runs the program and returns its exit code with the end of its output, or raises that if it failed."""
        # Counting thousands of events would keep the daemon's other tasks waiting.
        digest = await asyncio.to_thread(Digest.of, events)
        variables |= {"count": str(len(events)), "summary": digest_text.body(digest, _MAX_VARIABLE)}
        env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        env |= {f"JOBTRAIL_{name.upper()}": text.replace("\0", "")[:_MAX_VARIABLE] for name, text in variables.items()}
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            _ProcessWatcher,
            *self._command,
            stderr=asyncio.subprocess.STDOUT,
            env=env,
            cwd=self._workdir,
            start_new_session=True,
        )
        try:
            stdin = transport.get_pipe_transport(0)
            assert isinstance(stdin, asyncio.WriteTransport)
            stdin.write(b"".join(printable_json(json.encode(event)) + b"\n" for event in events))
            stdin.close()
            await process.exited.wait()
            # A child that it left running on purpose may keep the pipe open.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.output_ended.wait(), 0.2)
        finally:
            if not process.exited.is_set():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(transport.get_pid(), signal.SIGKILL)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.exited.wait(), 1)
            transport.close()
        code = transport.get_returncode() or 0
        ending = f"exit {code}" if code >= 0 else f"signal {-code}"
        answer = f"{ending}: {process.output_tail()}".rstrip(": ")
        if code:
            raise Rejected(answer) if code == os.EX_DATAERR else ChildProcessError(answer)
        return answer


class _ProcessWatcher(asyncio.SubprocessProtocol):
    """Keeps the end of a program's output. Unlike `Process.wait`, it sees an exit while the pipe is still open."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.output_ended = asyncio.Event()
        self._output = b""

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self._output = (self._output + os.fsencode(data))[-_OUTPUT_BYTES:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.output_ended.set()

    def process_exited(self) -> None:
        self.exited.set()

    def output_tail(self) -> str:
        """Returns the end of the output as one line."""
        # A first word that was cut is left out, as half of a secret would not be recognised and hidden.
        words = self._output.decode(errors="replace").split()
        return " ".join(words[1:] if len(self._output) == _OUTPUT_BYTES else words)


def _variables(event: Event) -> dict[str, str]:
    """Returns every field of an event as text, so that a script can rely on each being set."""
    variables = {field.encode_name: _as_text(getattr(event, field.name)) for field in structs.fields(Event)}
    # A script can compare a word, but not read JSON.
    return variables | {"problem_kind": event.problem.kind if event.problem else ""}


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.encode(value).decode().strip('"')
