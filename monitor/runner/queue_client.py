"""The commands by which the daemon uses the local queue. Each reads JSON from stdin, and prints JSON."""

import json
import os
import shutil
import sys
import time
from typing import Any, Callable, Dict, List, Optional

from .detach import CannotDetach, way_out
from .queue_cluster_files import MAX_UNENDED, RECORDS, ROWS, SPEC, ClusterFiles
from .queue_folder import FIRST_FORMAT, FORMAT, QueueFolder, Refusal, numbers_in, replace_file, write_json
from .queue_listing import describe_cluster, list_for_poll
from .queue_records import RECORD_BYTES
from .queue_requests import ask, turn_to_ask

# Variables that are about one login, one systemd unit or one job, and would mislead a job that outlives it.
_PASSING_PREFIXES = ("SSH_", "LISTEN_", "WATCHDOG_", "JOBTRAIL_", "XDG_SESSION_", "SYSTEMD_", "MEMORY_PRESSURE_")
_PASSING = {"NOTIFY_SOCKET", "INVOCATION_ID", "JOURNAL_STREAM", "CREDENTIALS_DIRECTORY", "OLDPWD", "SHLVL", "_"}


def submit(folder: QueueFolder, given: Dict[str, Any]) -> Any:
    """Queues the jobs of `spec`. For a table, `rows` is the file with a line for each. Returns their cluster."""
    spec = given["spec"]
    source_cpus = given["cpus"] or len(os.sched_getaffinity(0))
    if spec["request"]["cpus"] > source_cpus:
        raise Refusal("A job asks for {} CPUs, but this source has {}.".format(spec["request"]["cpus"], source_cpus))
    umask = os.umask(0o077)
    spec.update(source_cpus=source_cpus, umask=umask, host=os.uname().nodename, token=os.urandom(8).hex())
    spec["env"] = {**_inherited_variables(given["withheld"]), **spec["env"]}
    if spec.get("rerun_of"):
        # A rerun has the variables that its job had, as long as the queue still knows them.
        old = ClusterFiles.load(folder, spec["rerun_of"]["cluster"])
        if old and old.spec["folder"] == spec["rerun_of"]["folder"]:
            spec.update(env=old.spec["env"], umask=old.spec["umask"])
    folder.create()
    with turn_to_ask(folder):
        warning = None if folder.has_runner() else way_out()[1]
        # A runner that is alive has all of its modules loaded, and goes on as it was.
        with open(sys.argv[0], "rb") as file:
            replace_file(folder.runner_file, file.read())
        _write_incoming(folder, spec, given["rows"])
        number = ask(folder, "submit", FORMAT if spec.get("rerun_of") else FIRST_FORMAT)["cluster"]
    if warning:
        print(warning, file=sys.stderr)
    return _submitted(folder, ClusterFiles(folder, number, spec))


def find(folder: QueueFolder, given: Dict[str, Any]) -> Any:
    """Returns the cluster of the submit whose files are in the given `folder`, or None if it can't have made one."""
    with turn_to_ask(folder):
        for number in reversed(numbers_in(folder.clusters)):
            files = ClusterFiles.load(folder, number)
            if files and files.spec["folder"] == given["folder"] and files.spec["time"] >= given["since"]:
                if folder.lost_runner():
                    ask(folder, "ping")
                return _submitted(folder, files)
    return None


def act(folder: QueueFolder, given: Dict[str, Any]) -> Any:
    """Has the runner carry out an action, and returns the result for each target."""
    with turn_to_ask(folder):
        return ask(folder, "act", **given)["results"]


def raise_waiting(folder: QueueFolder, given: Dict[str, Any]) -> Any:
    """Has the runner raise the jobs that wait to start, and returns their ids. An older runner raises none."""
    with turn_to_ask(folder):
        return ask(folder, "raise", **given).get("raised", [])


def poll(folder: QueueFolder, given: Dict[str, Any]) -> Any:
    """Lists the queue. With `may_restart` it first replaces a runner that was lost, so that queued jobs go on."""
    problem = "The runner was killed, or the machine has restarted. Queued jobs wait until another is started."
    if given["may_restart"] and folder.lost_runner() and folder.active_numbers():
        try:
            with turn_to_ask(folder):
                ask(folder, "ping")
        except (CannotDetach, OSError) as error:
            problem += f" {error}"
    lost = folder.lost_runner()
    listing = list_for_poll(folder, given["known"], given["after"], given["since"], is_runner_lost=bool(lost))
    if lost and folder.lost_runner() != lost:
        # Another has just been started, and its jobs are not lost.
        return poll(folder, given)
    return dict(listing, problem=problem if lost and folder.active_numbers() else None)


def _write_incoming(folder: QueueFolder, spec: Dict[str, Any], rows_path: Optional[str]) -> None:
    """Puts on disk the files that the runner is to make a cluster of."""
    shutil.rmtree(folder.incoming, ignore_errors=True)
    os.mkdir(folder.incoming)
    if rows_path:
        with open(rows_path.encode(), "rb") as sent, open(os.path.join(folder.incoming, ROWS), "wb") as rows:
            shutil.copyfileobj(sent, rows)
            rows.flush()
            os.fsync(rows.fileno())
    # A disk that has no room for the first jobs refuses the submit.
    with open(os.path.join(folder.incoming, RECORDS), "wb") as records:
        records.write(bytes(min(spec["count"], MAX_UNENDED) * RECORD_BYTES))
    write_json(os.path.join(folder.incoming, SPEC), dict(spec, time=int(time.time())))


def _submitted(folder: QueueFolder, files: ClusterFiles) -> Dict[str, Any]:
    return describe_cluster(files, files.records(0, MAX_UNENDED), folder.active_numbers())


def _inherited_variables(withheld: List[str]) -> Dict[str, str]:
    """Returns those of our own variables that the jobs get."""
    # These are as we got them. Python adds to `os.environ`.
    with open("/proc/self/environ", "rb") as file:
        pairs = [each.partition("=") for each in file.read().decode(errors="surrogateescape").split("\0")]
    unwanted = {"", *_PASSING, *withheld}
    return {name: value for name, _, value in pairs if not (name in unwanted or name.startswith(_PASSING_PREFIXES))}


_COMMANDS: Dict[str, Callable[[QueueFolder, Dict[str, Any]], Any]] = {
    command.__name__: command for command in (submit, find, act, raise_waiting, poll)
}


def main(arguments: List[str]) -> int:
    """Runs the command that the first argument names, on the queue in the folder that the second does."""
    try:
        answer = _COMMANDS[arguments[0]](QueueFolder(arguments[1]), json.load(sys.stdin.buffer))
    except (Refusal, CannotDetach, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    sys.stdout.write(json.dumps(answer, separators=(",", ":")))
    return 0
