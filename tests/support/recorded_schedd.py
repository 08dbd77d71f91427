"""`condor_q` and `condor_history` that print given ads: recordings, or what a real schedd won't do on demand."""

import getpass
import json
import os
import time

from tests.support.logs import SCHEDD

_TOOLS = {
    "condor_q": 'case "$*" in *-factory*) ads=factories ;; *) ads=queue ;; esac',
    "condor_history": "ads=history",
}


def ad(job="1.0", status=1, submitted=None, entered=None, **more):
    """Returns a job ad of the user who runs the tests."""
    cluster, proc = map(int, job.split("."))
    submitted = submitted or int(time.time())
    return {
        "ClusterId": cluster,
        "ProcId": proc,
        "GlobalJobId": f"vm#{job}#{submitted}",
        "Owner": getpass.getuser(),
        "JobStatus": status,
        "QDate": submitted,
        "EnteredCurrentStatus": entered or submitted,
        **more,
    }


class RecordedSchedd:
    """Scripts in place of HTCondor's programs, which ignore constraints. `env` puts them on the PATH."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}"}
        (folder / "address").write_text(f"{SCHEDD}\n")
        self.script("condor_config_val", f"echo {folder}/address")
        self.answer(queue=[], history=[], factories=[])
        self.mend()

    def answer(self, **lists):
        """Sets what `queue`, `history` and `factories` list, each as ads or as raw bytes."""
        for name, ads in lists.items():
            self._replace(f"{name}.json", ads if isinstance(ads, bytes) else json.dumps(ads).encode() if ads else b"")

    def script(self, tool, body):
        """Replaces a program with this shell script."""
        self._replace(tool, f'#!/bin/sh\necho "{tool} $*" >>{self.folder}/calls\n{body}\n'.encode())

    def mend(self):
        """Puts back the condor_q and condor_history that print the lists."""
        for tool, choice in _TOOLS.items():
            self.script(tool, f"{choice}\ncat {self.folder}/$ads.json")

    @property
    def calls(self):
        """Every command line that has been run."""
        calls = self.folder / "calls"
        return calls.read_text().splitlines() if calls.exists() else []

    def _replace(self, name, content):
        draft = self.folder / f"{name}.new"
        draft.write_bytes(content)
        draft.chmod(0o755)
        draft.replace(self.folder / name)
