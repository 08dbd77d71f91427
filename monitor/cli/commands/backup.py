"""`jobtrail backup` copies the store to one file."""

from pathlib import Path

import click

from monitor.cli import render
from monitor.cli.options import PATH
from monitor.cli.store_options import with_state_dir


@click.command(epilog="Example: jobtrail backup ~/jobtrail-backup.db")
@click.argument("file", type=PATH)
@click.option("--force", is_flag=True, help="Replace FILE, once the new copy is whole.")
@with_state_dir
def backup(file: Path, force: bool, state_dir: Path) -> None:
    """Copy the store to one file. The daemon can go on running, if that is on this host."""
    from monitor.daemon.owner_file import OwnerFile
    from monitor.store.backup import save

    # SQLite's readers and its writer agree through shared memory, so a reader on another host can spoil the store.
    OwnerFile.of_store(state_dir).refuse_if_elsewhere()
    save(state_dir, file, replace=force)
    render.write(f"Saved the store in {state_dir} to {file}.")
