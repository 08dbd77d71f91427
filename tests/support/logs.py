"""User log events as HTCondor writes them. `at` is seconds after START, in UTC."""

import time
from pathlib import Path

CORPUS = Path(__file__).parent.parent / "corpus"
CASES = CORPUS.with_name("cases")
SCHEDD = "<127.0.0.1:19701?addrs=127.0.0.1-19701&alias=vm&noUDP&sock=schedd_8_6140>"
# 2026-01-10 12:00:00 UTC
START = 1_768_046_400


def now():
    """The `at` of this second."""
    return int(time.time()) - START


def event(code, text, job="1.0", at=0):
    cluster, proc = map(int, job.split("."))
    stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(START + at))
    return f"{code:03} ({cluster:03}.{proc:03}.000) {stamp} {text}\n...\n".encode()


def submit(job="1.0", at=0, schedd=SCHEDD, notes=None):
    return event(0, f"Job submitted from host: {schedd}" + (f"\n    {notes}" if notes else ""), job, at)


def execute(job="1.0", at=1, host="node7"):
    return event(1, f"Job executing on host: <10.0.0.7:9618>\n\tSlotName: slot1@{host}", job, at)


def evicted(job="1.0", at=5):
    return event(4, "Job was evicted.\n\t(0) CPU times", job, at)


def terminated(job="1.0", at=10, code=0, signal=None):
    how = f"(0) Abnormal termination (signal {signal})" if signal else f"(1) Normal termination (return value {code})"
    return event(5, f"Job terminated.\n\t{how}", job, at)


def sample(job="1.0", at=2, megabytes=5):
    return event(6, f"Image size of job updated: 1\n\t{megabytes}  -  MemoryUsage of job (MB)", job, at)


def aborted(job="1.0", at=5, reason="via condor_rm (by user alice)"):
    return event(9, f"Job was aborted.\n\t{reason}", job, at)


def suspended(job="1.0", at=3):
    return event(10, "Job was suspended.\n\tNumber of processes actually suspended: 1", job, at)


def resumed(job="1.0", at=4):
    return event(11, "Job was unsuspended.", job, at)


def held(job="1.0", at=5, reason="via condor_hold (by user alice)", code=1):
    return event(12, f"Job was held.\n\t{reason}\n\tCode {code} Subcode 0", job, at)


def released(job="1.0", at=8):
    return event(13, "Job was released.\n\tvia condor_release (by user alice)", job, at)


def post_script(job="1.0", at=11, code=0):
    return event(16, f"POST Script terminated.\n\t(1) Normal termination (return value {code})", job, at)


def transfer(job="1.0", at=1, what="Started transferring input files"):
    return event(40, what, job, at)


def whole_life(job="1.0", at=0, code=0):
    return submit(job, at) + execute(job, at + 1) + terminated(job, at + 2, code)


def append(path, *events):
    with open(path, "ab") as file:
        file.write(b"".join(events))
