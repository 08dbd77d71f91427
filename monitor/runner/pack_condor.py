"""Runs one allocation of a pack on HTCondor: `pack_condor SETTINGS NUMBER IS_SHARED`. The settings are JSON."""

import contextlib
import json
import os
import re
import sys
import time
from typing import Any, Dict, List

from . import pack
from .command import error_text
from .pack_folder import CHECKPOINT_EXIT_CODE
from .pack_sandbox import Sandbox, first_part

# A checkpoint is due after a quarter of the time so far, so that a short allocation is seen promptly.
_SHORTEST_CHECKPOINT_SECONDS, _LONGEST_CHECKPOINT_SECONDS = 10, 600
_LONGEST_TRANSFER_SECONDS = 300


def main(arguments: List[str]) -> int:
    """Runs the allocation in the pack's folder if that is shared, and else in the job's sandbox."""
    settings, number = json.loads(arguments[0]), arguments[1]
    if arguments[2] == "true":
        left = _seconds_left(settings, time.time()) if settings["has_post_run"] else 0
        return pack.main([settings["folder"], number, "0", str(left)], settings["programs"])
    try:
        return _run_in_sandbox(settings, number)
    except OSError as error:
        print(f"jobtrail: the allocation's results can't be packed or unpacked: {error_text(error)}.", file=sys.stderr)
        return 1


def _run_in_sandbox(settings: Dict[str, Any], number: str) -> int:
    programs = dict(settings["programs"])
    for name in settings["sent_programs"]:
        programs[name] = os.path.abspath(os.path.basename(name))
        with contextlib.suppress(OSError):
            os.chmod(programs[name], os.stat(programs[name]).st_mode | 0o100)
    sandbox = Sandbox(int(number), first_part(settings["folder"], number), settings["outputs"])
    # HTCondor starts us anew after each checkpoint, but its limit is on the whole time in this sandbox.
    with contextlib.suppress(FileExistsError), open(f"{sandbox.folder}/began", "x"):
        pass
    began = os.stat(f"{sandbox.folder}/began").st_mtime
    every = min(max((time.time() - began) / 4, _SHORTEST_CHECKPOINT_SECONDS), _LONGEST_CHECKPOINT_SECONDS)
    code = pack.main([sandbox.folder, number, str(every), str(_seconds_left(settings, began))], programs)
    if code == CHECKPOINT_EXIT_CODE:
        sandbox.write_checkpoint()
    else:
        sandbox.write_results()
    return code


def _seconds_left(settings: Dict[str, Any], began: float) -> float:
    """Returns how long the runner has if the results are to be sent within the job's limit, or 0 with no limit."""
    ad: Dict[str, int] = {}
    with contextlib.suppress(KeyError, OSError), open(os.environ["_CONDOR_JOB_AD"], errors="replace") as file:
        ad = {name.lower(): int(value) for name, value in re.findall(r"^(\w+) = (\d+)$", file.read(), re.MULTILINE)}
    limit = min(filter(None, (ad.get(name.lower()) for name in settings["time_limits"])), default=0)
    if not limit:
        return 0
    # The input's transfer counts too. Its start is by the access point's clock, so it is believed only so far.
    before = min(max(began - ad.get("jobcurrentstartdate", began), 0), limit / 2)
    return max(limit - before - (time.time() - began) - min(limit / 20, _LONGEST_TRANSFER_SECONDS), 1)
