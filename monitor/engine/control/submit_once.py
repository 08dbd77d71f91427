"""Run a submission's script at most once, whatever becomes of the connection or the daemon.

Making a link is atomic on every file system. Whoever makes a key's link first has the key: the script, which writes
its host and process there, or the search after a lost reply, which so keeps a script still on its way from running.
"""

import os
from shlex import quote

from monitor.model.control import SubmitContext

SUBMIT_SECONDS = 600
# Exit codes of our own.
TAKEN, NO_FOLDER = 97, 98


def path(folder: str) -> str:
    return f"{folder}/.claim"


def once(ticket: SubmitContext, script: str) -> str:
    claim = quote(path(ticket.folder))
    return (
        f"cd {quote(ticket.workdir)} && mkdir -p {quote(ticket.folder)} || exit {NO_FOLDER}\n"
        f'ln -sT "$(uname -n) $$" {claim} || {{ [ -h {claim} ] && exit {TAKEN}; exit {NO_FOLDER}; }}\n'
        f"{script}"
    )


def close(ticket: SubmitContext) -> str:
    """Exits 0 only if the script is over, or will never start."""
    claim = quote(path(ticket.folder))
    return f"""mkdir -p {quote(ticket.folder)} || exit
        ln -sT closed {claim} 2>/dev/null
        holder=$(readlink {claim}) || exit
        case $holder in
            closed) exit 0 ;;
            "$(uname -n) "*) grep -qs '^State:.[^Z]' "/proc/${{holder#* }}/status" || exit 0 ;;
        esac
        # It may be on another login node. The host ends it at its deadline.
        [ $(($(date +%s) - $(stat -c %Y {claim}))) -gt {SUBMIT_SECONDS} ]"""


def discard(ticket: SubmitContext) -> str:
    """For when the scheduler has refused it. The folder is this one try's, and no job has written there."""
    return f"rm -rf -- {quote(ticket.folder)}; rmdir -- {quote(os.path.dirname(ticket.folder))}"
