"""Runs a command as the user nobody, which needs root."""

import grp
import pwd

from tests.support.daemon import JOBTRAIL, run_command

NOBODY = pwd.getpwnam("nobody")
GROUP = grp.getgrgid(NOBODY.pw_gid).gr_name


def as_nobody(gid):
    """Returns the words that run a command as nobody, in this group alone."""
    return "setpriv", f"--reuid={NOBODY.pw_uid}", f"--regid={gid}", "--clear-groups"


def jobtrail_as_nobody(gid, *arguments):
    # The test's Python may be in a folder of root's. Reading files gives no right to connect to a socket.
    reading = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    return run_command(*as_nobody(gid), *reading, JOBTRAIL, *arguments)


def curl_as_nobody(gid, daemon, path, *options):
    """Asks the daemon's socket for this route as nobody."""
    return run_command(*as_nobody(gid), "curl", "-qsS", "--unix-socket", daemon.socket, *options, f"localhost{path}")
