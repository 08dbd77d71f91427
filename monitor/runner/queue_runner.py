"""The runner of the local queue: the one process that changes its jobs. It leaves when no job can run."""

import contextlib
import os
import signal
import time
from typing import Any, Dict, List, Optional

from .orphans import kill_orphans
from .processes import read_text
from .queue_actions import QueueAction
from .queue_cluster import Cluster
from .queue_folder import FORMAT, QueueFolder, Refusal, open_locked, read_json, write_json
from .queue_jobs import JOB_VARIABLE, QueueJobs, command_of, job_mark
from .queue_raises import raise_waiting
from .queue_records import JobRecord
from .slots import Slots

# A further request within this time finds the runner still there.
_LINGER_SECONDS = 1
# An action is answered after this long even if a job's processes, which may be stuck in the kernel, are not gone.
_STOP_SECONDS = 30
_CLEANING_SECONDS = 86400


class QueueRunner:
    """Takes requests, starts jobs in slots, and records how they end."""

    def __init__(self, folder: QueueFolder, lock: int) -> None:
        self._folder, self._lock = folder, lock
        self._boot = read_text("/proc/sys/kernel/random/boot_id").strip()
        self._is_same_boot = read_text(folder.runner_lock).split()[1:] == [self._boot]
        self._jobs = QueueJobs(folder)
        self._slots: Slots[JobRecord] = Slots()
        self._cluster_of: Dict[JobRecord, Cluster] = {}
        # The request that is being served, and what is to be said to it: an answer, or an action's results.
        self._request_id: Optional[str] = None
        self._answer: Dict[str, Any] = {}
        self._action: Optional[QueueAction] = None
        self._answer_by = 0.0

    def run(self) -> None:
        """Serves until it has been idle for a moment."""
        # Open for writing too, so that it does not read as ended whenever no client has it open.
        wakeup = os.open(self._folder.wakeup, os.O_RDWR | os.O_NONBLOCK)
        self._end_lost_jobs()
        os.pwrite(self._lock, f"{os.getpid():<10} {self._boot}\n".encode(), 0)
        os.fsync(self._lock)
        busy_at, clean_at = time.monotonic(), 0.0
        # If the folder is deleted, nobody can see or stop the jobs any more, and so they end with the runner.
        while os.fstat(self._lock).st_nlink:
            self._start_jobs()
            if self._cluster_of or self._request_id or self._jobs.owes_jobs:
                busy_at = time.monotonic()
            elif time.monotonic() > busy_at + _LINGER_SECONDS:
                break
            self._answer_when_ready()
            if time.monotonic() > clean_at:
                self._jobs.delete_old_clusters()
                clean_at = time.monotonic() + _CLEANING_SECONDS
            if self._wait_for_news(wakeup):
                os.read(wakeup, 4096)
                self._take_request()
        self._slots.close()
        os.ftruncate(self._lock, 0)

    def _end_lost_jobs(self) -> None:
        """Ends the jobs that an earlier runner had started, and whatever is left of their processes."""
        lost = self._jobs.started()
        if lost:
            marks = {f"{JOB_VARIABLE}={job_mark(cluster, job)}" for cluster, job in lost}
            kill_orphans(marks, {(job.pid, job.pid_started) for _, job in lost if self._is_same_boot})
        for cluster, job in lost:
            self._jobs.lose_attempt(cluster, job)
        self._jobs.commit()

    def _start_jobs(self) -> None:
        for cluster, job in self._jobs.advance():
            self._cluster_of[job] = cluster
            self._slots.start(job, command_of(cluster, job))

    def _wait_for_news(self, wakeup: int) -> bool:
        """Takes what the slots have to tell, and returns whether a client has called."""
        news, has_caller = self._slots.wait(_LINGER_SECONDS, wakeup)
        for job, message in news:
            if message is None:
                self._jobs.lose_attempt(self._cluster_of.pop(job), job)
            elif "pid" in message:
                job.pid, job.pid_started = message["pid"], message["pid_started"]
                self._cluster_of[job].write_record(job)
            else:
                self._jobs.end_attempt(self._cluster_of.pop(job), job, message)
        return has_caller

    def _take_request(self) -> None:
        # The rename decides whether the request is carried out, or is withdrawn by a client that has given up.
        taken = self._folder.request + ".taken"
        try:
            os.rename(self._folder.request, taken)
        except FileNotFoundError:
            return
        request = read_json(taken)
        self._request_id, self._answer, self._action = request["id"], {}, None
        try:
            if request["format"] > FORMAT:
                raise Refusal("An older jobtrail's runner still has jobs on this machine. Wait until they have ended.")
            if request["verb"] == "submit":
                self._answer = {"cluster": self._jobs.add_incoming()}
            elif request["verb"] == "raise":
                self._answer = {"raised": raise_waiting(self._jobs, request)}
            elif request["verb"] == "act":
                self._action = QueueAction(self._jobs, request, self._slots.tell)
                self._answer_by = time.monotonic() + _STOP_SECONDS
        except (Refusal, OSError) as error:
            self._answer = {"error": str(error)}

    def _answer_when_ready(self) -> None:
        """Answers the request if it is done. Call it only after a commit, so that an answer is never taken back."""
        action = self._action
        if not self._request_id or (action and not action.is_over and time.monotonic() < self._answer_by):
            return
        answer = dict(self._answer, id=self._request_id, results=action.results() if action else {})
        self._request_id = self._action = None
        with contextlib.suppress(OSError):
            write_json(self._folder.answer, answer, durable=False)


def main(arguments: List[str]) -> int:
    """Runs the queue in the folder that is the one argument, unless another runner has it."""
    folder = QueueFolder(arguments[0])
    lock = open_locked(folder.runner_lock, wait=False)
    if lock is None:
        return 0
    # What the process that started us ignored or blocked would be handed on to every job.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in set(range(1, signal.NSIG)) - {signal.SIGPIPE, signal.SIGXFSZ}:
        with contextlib.suppress(OSError, ValueError):
            signal.signal(number, signal.SIG_DFL)
    QueueRunner(folder, lock).run()
    return 0
