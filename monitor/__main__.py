"""Runs the `jobtrail` command for `python -m monitor`."""

from monitor.cli import main

main(prog_name="jobtrail")
