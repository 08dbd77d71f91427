"""Gives the shell lines that sample a job on its node, and says where its samples go."""

from collections.abc import Sequence

from monitor.model.control import SubmitContext

# A job's PATH may have no Python, and RHEL 8 may have only the last of the two that are named in full.
PYTHONS = ("python3", "/usr/bin/python3", "/usr/libexec/platform-python", "python")
# How long a job waits for a Python that hangs, as one on a lost file server does.
_START_SECONDS = 30


def journal_path(context: SubmitContext, job: str) -> str:
    """Returns the path on the access point of the journal that has the samples of the job with this id."""
    return f"{context.folder}/{job}.journal"


def sampling_lines(runner: str, journal: str, every: float, *, partial: bool = False, copy: Sequence[str] = ()) -> str:
    """Returns POSIX sh lines that start sampling the shell that runs them, which should then `exec` the job.

    `runner` and `journal` are paths and `copy` is a command, all as words that are already quoted for the shell. The
    command gets each addition to the journal on its stdin. The lines print nothing, never fail, and change nothing in
    the shell. After them the journal has a header, if it can be written.
    """
    arguments = " ".join(["$$", journal, str(every), "partial" if partial else "whole", *copy])
    to_copy = f"unsampled | $limit {' '.join(copy)}\n  " if copy else ""
    # -I keeps out the job's PYTHONPATH and PYTHONHOME, and Python 2 refuses it.
    return f"""\
(
  set +eu
  trap '' XFSZ
  limit=
  timeout -s KILL 60 true && limit='timeout -s KILL {_START_SECONDS}'
  reason='the node has no working Python 3.6 or later'
  [ -r {runner} ] || reason='the node cannot read the runner that was sent with the job'
  for python in {" ".join(PYTHONS)}; do
    $limit $python -I -S {runner} sample {arguments} && exit
    [ $? = 137 ] && reason='Python did not start on the node within {_START_SECONDS} seconds' && break
  done
  unsampled() {{
    now=$(date +%s)
    printf '\\n{{"journal":1,"time":%s,"host":"%s","every":{every}}}\\n' "${{now:-0}}" "$(uname -n)"
    printf '{{"event":"unsampled","time":%s,"reason":"%s"}}\\n' "${{now:-0}}" "$reason"
  }}
  {to_copy}unsampled >>{journal}
) </dev/null >/dev/null 2>&1 || :
"""
