"""Runs commands side by side, each in a slot: a process that runs one command at a time and sees its whole tree.

A slot that loses its runner kills its command, and a runner that loses a slot kills what was in it.
"""

import contextlib
import json
import os
import select
import traceback
from typing import Any, Callable, Dict, Generic, List, Optional, Tuple, TypeVar

from .command import STOPPED, Command, CommandSpec, start_command, unstarted_result
from .orphans import adopt_orphans, kill_all, own_descendants
from .processes import ProcessTree, read_processes
from .signals import Signals

# The orders that a slot takes while it runs a command.
STOP, SUSPEND, RESUME = "stop", "suspend", "resume"

Key = TypeVar("Key")
Message = Dict[str, Any]


class Pipes:
    """Both directions between a runner and a slot. A message is a line of JSON."""

    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        self._unfinished = b""

    def send(self, message: object) -> None:
        data = json.dumps(message).encode() + b"\n"
        # The other side's end shows when we next read.
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self.writing, data) :]

    def receive(self) -> List[Any]:
        """Returns the messages that one read completes. Raises EOFError if the other side has gone."""
        data = os.read(self.reading, 65536)
        if not data:
            raise EOFError
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return [json.loads(line.decode()) for line in lines]

    def close(self) -> None:
        os.close(self.reading)
        os.close(self.writing)


class Slots(Generic[Key]):
    """The runner's slots. There are as many as have been needed at once. The caller names each command by a key."""

    def __init__(self, serve: Optional[Callable[[Pipes], None]] = None) -> None:
        """`serve` is what each slot runs until its pipes close. By default it takes commands as `CommandSpec`s."""
        adopt_orphans()
        self._serve = serve or _serve
        # What was started before this is no command's.
        self._others = [each.pid for each in own_descendants()]
        self._pids: Dict[Pipes, int] = {}
        self._busy: Dict[Key, Pipes] = {}
        self._free: List[Pipes] = []
        self._news: List[Tuple[Key, Optional[Message]]] = []

    def start(self, key: Key, spec: Message) -> None:
        """Starts a command, which is given as its slot takes it."""
        try:
            self._busy[key] = self._free.pop() if self._free else self._new_slot()
        except OSError as error:
            self._news.append((key, unstarted_result(error)))
        else:
            self._busy[key].send(spec)

    def tell(self, key: Key, order: str) -> None:
        """Passes on an order, such as STOP."""
        if key in self._busy:
            self._busy[key].send(order)

    def busy_pids(self) -> Dict[int, Key]:
        """Returns the key of each command, by the pid of its slot."""
        return {self._pids[slot]: key for key, slot in self._busy.items()}

    def wait(self, seconds: float, other: int) -> Tuple[List[Tuple[Key, Optional[Message]]], bool]:
        """Waits for news of the commands, or for the other descriptor. Returns the news, and whether that is readable.

        A command gives its `pid` and `pid_started`, and then its `Command.result`, or None if its slot was killed.
        """
        ready = readable([other, *(slot.reading for slot in self._pids)], 0 if self._news else seconds)
        news, self._news = self._news, []
        for slot in [slot for slot in self._free if slot.reading in ready]:
            self._free.remove(slot)
            self._clear_away(slot)
        for key, slot in [(key, slot) for key, slot in self._busy.items() if slot.reading in ready]:
            try:
                messages = slot.receive()
            except EOFError:
                self._clear_away(self._busy.pop(key))
                news.append((key, None))
                continue
            news += [(key, message) for message in messages]
            if messages and "cause" in messages[-1]:
                self._free.append(self._busy.pop(key))
        return news, other in ready

    def close(self) -> None:
        """Ends the slots, with any commands that they still have."""
        for slot in self._pids:
            slot.close()
        for pid in self._pids.values():
            os.waitpid(pid, 0)

    def _new_slot(self) -> Pipes:
        (orders_in, orders_out), (news_in, news_out) = os.pipe(), os.pipe()
        ours, theirs = Pipes(news_in, orders_out), Pipes(orders_in, news_out)
        try:
            pid = os.fork()
            if not pid:
                _become_slot(theirs, self._serve)
        except OSError:
            ours.close()
            raise
        finally:
            theirs.close()
        self._pids[ours] = pid
        return ours

    def _clear_away(self, slot: Pipes) -> None:
        """Reaps a slot that has died, and ends its command's processes, which are now our own children."""
        slot.close()
        os.waitpid(self._pids.pop(slot), 0)
        spared = [*self._pids.values(), *self._others]
        kill_all(lambda: own_descendants(but_under=spared))
        for orphan in own_descendants(but_under=spared):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(orphan.pid, os.WNOHANG)


def _become_slot(pipes: Pipes, serve: Callable[[Pipes], None]) -> None:
    """Turns a child that has just been forked into a slot. It never returns."""
    try:
        # The runner's lock and pipes must close when the runner dies.
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, pipes.reading, pipes.writing}:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        # So that it is still there to end its command if the runner's process group is killed.
        os.setsid()
        adopt_orphans()
        with contextlib.suppress(EOFError):
            serve(pipes)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            kill_all(own_descendants)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        finally:
            os._exit(0)


def _serve(pipes: Pipes) -> None:
    signals, own_tree, command = Signals(), ProcessTree(os.getpid()), None
    while True:
        ready = readable([pipes.reading, signals.descriptor], command.pause() if command else None)
        if signals.descriptor in ready:
            signals.clear()
        for message in pipes.receive() if pipes.reading in ready else ():
            if isinstance(message, dict):
                command = _start(CommandSpec(**message), own_tree, pipes)
            elif command and message == STOP:
                command.stop(STOPPED)
            elif command and message == SUSPEND:
                command.suspend()
            elif command and message == RESUME:
                command.resume()
        if command and command.advance():
            pipes.send(command.result())
            command = None


def _start(spec: CommandSpec, own_tree: ProcessTree, pipes: Pipes) -> Optional[Command]:
    try:
        command = start_command(spec, own_tree)
    except OSError as error:
        pipes.send(unstarted_result(error))
        return None
    for process in read_processes([command.pid]):
        pipes.send({"pid": process.pid, "pid_started": process.start})
    return command


def readable(descriptors: List[int], seconds: Optional[float]) -> List[int]:
    """Returns those that can be read, after waiting at most this long for one."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(None if seconds is None else seconds * 1000)]
