"""Passes a request to the runner of the local queue through files, and starts a runner if there is none."""

import contextlib
import os
import sys
import time
from typing import Any, Dict, Iterator

from .detach import start_detached
from .queue_folder import FIRST_FORMAT, QueueFolder, Refusal, open_locked, read_json, write_json

_ANSWER_SECONDS = 100
_PAUSE_SECONDS = 0.005


@contextlib.contextmanager
def turn_to_ask(folder: QueueFolder) -> Iterator[None]:
    """Waits until no other client is asking. A request that a killed client has left is withdrawn."""
    lock = open_locked(folder.client_lock, wait=True)
    assert lock is not None
    try:
        _withdraw(folder)
        if folder.has_runner():
            # The runner may be in the middle of that request. It is not once it has answered this one.
            ask(folder, "ping")
        yield
    finally:
        os.close(lock)


def ask(folder: QueueFolder, verb: str, format: int = FIRST_FORMAT, **fields: Any) -> Dict[str, Any]:
    """Returns the runner's answer to a request. Call it within `turn_to_ask`."""
    request_id = os.urandom(8).hex()
    write_json(folder.request, dict(fields, verb=verb, id=request_id, format=format), durable=False)
    try:
        answer = _wait_for_answer(folder, request_id)
    finally:
        _withdraw(folder)
    if "error" in answer:
        raise Refusal(answer["error"])
    return answer


def _wait_for_answer(folder: QueueFolder, request_id: str) -> Dict[str, Any]:
    deadline, started = time.monotonic() + _ANSWER_SECONDS, None
    while time.monotonic() < deadline:
        # In this order, so that an answer is not missed that a runner gave just before it left.
        was_taken = not os.path.exists(folder.request)
        has_runner = _wake_runner(folder)
        answer: Dict[str, Any] = read_json(folder.answer) or {}
        if answer.get("id") == request_id:
            return answer
        if not has_runner and (was_taken or (started and started.poll())):
            break
        # A runner that was just leaving never saw the request, and may have kept the next one from starting.
        if not has_runner and (started is None or started.returncode == 0):
            words = [sys.executable, "-IS", folder.runner_file, "queue_runner", folder.path]
            started = start_detached(words, folder.runner_log)
        time.sleep(_PAUSE_SECONDS)
    raise TimeoutError(f"No answer from the runner. Its errors are in {folder.runner_log}.")


def _wake_runner(folder: QueueFolder) -> bool:
    """Tells the runner to look for a request, and returns whether there is a runner."""
    try:
        pipe = os.open(folder.wakeup, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        os.write(pipe, b".")
    os.close(pipe)
    return True


def _withdraw(folder: QueueFolder) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(folder.request)
