"""Runs a submit script at most once, whatever becomes of the connection or the daemon.

Making a link is atomic on every file system. Whoever makes a key's link first has the key: the script, which writes
its host and process there, or the search after a lost reply, which so keeps a script still on its way from running.
"""

import os
from shlex import quote

from monitor.engine.control import submit_files
from monitor.model.control import SubmitContext, SubmitPlan

SUBMIT_SECONDS = 600
# Exit codes of our own: the files can't be unpacked, another try holds the key, and the request's folder can't be made.
NOT_UNPACKED = 96
KEY_TAKEN = 97
NO_FOLDER = 98


def claim_path(folder: str) -> str:
    """Returns the path of the link that claims a request's key."""
    return f"{folder}/.claim"


def claim_and_run(context: SubmitContext, plan: SubmitPlan) -> str:
    """Returns a script that claims the key and, only if it got it, unpacks the plan's files and runs its script.

    If another try has the key, it prints when that one took it.
    """
    claim = quote(claim_path(context.folder))
    unpack = f"{submit_files.unpack_command(context)} || exit {NOT_UNPACKED}\n" if plan.files else ""
    return (
        f"cd {quote(context.workdir)} && mkdir -p {quote(context.folder)} || exit {NO_FOLDER}\n"
        f'ln -sT "$(uname -n) $$" {claim} ||\n'
        f"{{ rm -f {quote(submit_files.archive_path(context))}\n"
        f"[ -h {claim} ] && stat -c %Y {claim} && exit {KEY_TAKEN}; exit {NO_FOLDER}; }}\n"
        f"{unpack}{plan.script}"
    )


def close(context: SubmitContext) -> str:
    """Returns a script that keeps the submit script from starting, and exits 0 only if it is not under way."""
    claim = quote(claim_path(context.folder))
    return f"""mkdir -p {quote(context.folder)} || exit
        ln -sT closed {claim} 2>/dev/null
        holder=$(readlink {claim}) || exit
        case $holder in
            closed) exit 0 ;;
            "$(uname -n) "*) grep -qs '^State:.[^Z]' "/proc/${{holder#* }}/status" || exit 0 ;;
        esac
        # It may be on another login node. The host ends it at its deadline.
        [ $(($(date +%s) - $(stat -c %Y {claim}))) -gt {SUBMIT_SECONDS} ]"""


def was_never_started(context: SubmitContext, witness: str) -> str:
    """Returns a script that keeps the submit script from starting, and exits 0 only if that never did start.

    `witness` is the path of an earlier link that would have been deleted with the claim, which shows that it was not.
    """
    claim = quote(claim_path(context.folder))
    return f"""[ -h {quote(witness)} ] && mkdir -p {quote(context.folder)} || exit
        ln -sT closed {claim} 2>/dev/null
        [ "$(readlink {claim})" = closed ]"""


def discard(context: SubmitContext) -> str:
    """Returns a script that deletes the folder of a request that made no job."""
    return f"rm -rf -- {quote(context.folder)}; rmdir -- {quote(os.path.dirname(context.folder))}"
