"""`jobtrail-cancel ID...`, for a workflow engine that runs its cancel command as one program, with ids alone."""

import sys

from monitor import cli


def main() -> None:
    """Removes the jobs whose ids are the program's arguments, without asking."""
    cli.main(["remove", "--yes", *sys.argv[1:]], prog_name="jobtrail")
