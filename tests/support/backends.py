"""Installs back ends from outside the package, and stands in for the scheduler that toy_backend.py is for."""

import contextlib
import getpass
import os
import sys
import time
from pathlib import Path

from monitor.schedulers import registry

TOY_BACKEND = Path(__file__).with_name("toy_backend.py").read_text()
_TOY_PROGRAMS = {
    "toystat": "cat queue",
    "toyhist": "[ ! -e history-is-down ] || { echo no database >&2; exit 1; }; cat history",
    "toysub": 'echo "9.srv $(id -un) Q $1 $(date +%s) - - -" >>queue; echo 9.srv',
    "toynodes": "echo small idle 2; echo large busy 64",
    # Like many a real one, it exits 0 after a refusal.
    "toydel": """for job; do
        [ -e "locked-$job" ] && { echo "$job: it is locked" >&2; continue; }
        awk -v job="$job" -v now="$(date +%s)" '$1 == job { $3 = "DEL"; $7 = now; print }' queue >>history
        awk -v job="$job" '$1 != job' queue >queue.new; mv queue.new queue
    done""",
}


def install_backend(site, name, code):
    """Installs code that defines `BACKEND` in the folder `site`, as pip would."""
    metadata = site / f"jobtrail_{name}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: jobtrail-{name}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[jobtrail.schedulers]\n{name} = jobtrail_{name}:BACKEND\n")
    (site / f"jobtrail_{name}.py").write_text(code)


@contextlib.contextmanager
def importable(site):
    """Lets the test's own process find the back ends that are installed in `site`, and then forgets them."""
    sys.path.insert(0, str(site))
    registry.installed.cache_clear()
    try:
        yield
    finally:
        sys.path.remove(str(site))
        registry.installed.cache_clear()
        for module in site.glob("*.py"):
            sys.modules.pop(module.stem, None)


class ToyScheduler:
    """The toy scheduler's programs, in `folder`, which keep its queue and its history in files there."""

    def __init__(self, folder):
        self.folder, self._submitted = folder, int(time.time()) - 60
        folder.mkdir()
        self.path = f"{folder}:{os.environ['PATH']}"
        for program, body in _TOY_PROGRAMS.items():
            (folder / program).write_text(f"#!/bin/sh\ncd {folder}\n{body}\n")
            (folder / program).chmod(0o755)
        self.set_jobs({})

    def set_jobs(self, states):
        """Gives each of these ids its state. Ended jobs go to the history before they leave the queue."""
        queue, history = "", ""
        for job, state in states.items():
            started = "-" if state == "Q" else self._submitted + 10
            line = f"{job} {getpass.getuser()} {state} scan {self._submitted} {started}"
            if state in ("OK", "ERR"):
                history += f"{line} {self._submitted + 50} {0 if state == 'OK' else 3}\n"
            else:
                queue += f"{line} - -\n"
        for name, text in (("history", history), ("queue", queue)):
            (self.folder / "draft").write_text(text)
            (self.folder / "draft").replace(self.folder / name)
