"""`jobtrail restore` puts a backup in the store's place."""

from pathlib import Path

import click

from monitor.cli import render
from monitor.cli.options import PATH
from monitor.cli.store_options import with_state_dir


@click.command(epilog="Example: jobtrail restore ~/jobtrail-backup.db")
@click.argument("file", type=PATH)
@with_state_dir
def restore(file: Path, state_dir: Path) -> None:
    """Put a backup in the store's place, and keep the store that was there. Stop the daemon first."""
    from monitor.daemon.instance_lock import lock_instance
    from monitor.daemon.owner_file import OwnerFile
    from monitor.store.backup import restore

    owner = OwnerFile.of_store(state_dir)
    owner.refuse_if_elsewhere()
    with lock_instance(state_dir):
        owner.acquire()
        try:
            kept = restore(file, state_dir)
        finally:
            owner.release()
    render.write(f"Restored {file} to {state_dir}. Start the daemon, and it catches up from the logs.")
    if kept:
        render.write(f"The store that was there is now in {kept}. Delete that when you no longer need it.")
