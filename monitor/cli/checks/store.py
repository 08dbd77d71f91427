"""Checks that the folders of the store and of the socket can hold them."""

import os
import re
import secrets
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from monitor.daemon.config import DaemonConfig
from monitor.daemon.owner_file import OwnerFile
from monitor.model.checks import CheckResult
from monitor.model.errors import UsageError
from monitor.store.file_system import why_unfit_for_store

# Linux prints "DEVICE on FOLDER type KIND (OPTIONS)", and macOS "DEVICE on FOLDER (KIND, OPTIONS)".
_MOUNT = re.compile(r"^.+? on (/.*?) (?:type (\S+) \(|\(([^,)]+)[,)])", re.MULTILINE)
_NEEDS_A_TOKEN = re.compile(r"afs|auristorfs")
_NETWORK = re.compile(
    r"nfs\d?|lustre|gpfs|cifs|smb\w*|ceph|beegfs|panfs|wekafs|pvfs2|dvs|gfs2|ocfs2|9p|afpfs|webdav"
    r"|fuse|fuse\.(sshfs|glusterfs|ceph\S*|eos\S*|s3fs|rclone|juicefs|daos|quobyte)"
)
_IN_MEMORY = ("tmpfs", "ramfs")
_MOVE = "Set `state_dir` or --state-dir to a folder of your own on a local disk, such as one in /var/tmp."


def check_store(settings: DaemonConfig) -> Iterator[CheckResult]:
    """Tries the two folders. For one that does not exist yet, it tries the folder that it would be made in."""
    yield _try_state_folder(settings.state_dir)
    try:
        OwnerFile.of_store(settings.state_dir).refuse_if_elsewhere()
    except UsageError as error:
        yield CheckResult("store", "warning", str(error))
    yield _try_socket_folder(settings.socket)


def _try_state_folder(state_dir: Path) -> CheckResult:
    folder = _nearest_existing(state_dir)
    kind = _file_system(folder)
    if problem := why_unfit_for_store(folder):
        return CheckResult("store", "failed", f"{folder}, on {kind}, can't hold the store: {problem}. {_MOVE}")
    if _NEEDS_A_TOKEN.fullmatch(kind):
        risk = "a network file system where the store can't be written once your token has expired"
    elif _NETWORK.fullmatch(kind):
        risk = (
            "a network file system. Locks and SQLite's write-ahead log work from this host, but may not reach others, "
            "and the daemon stalls whenever the file server does"
        )
    elif kind in _IN_MEMORY:
        risk = "which is kept in memory, so a reboot would lose the store"
    else:
        return CheckResult("store", "ok", f"on {kind}, where locks and SQLite's write-ahead log work")
    return CheckResult("store", "warning", f"{state_dir} is on {kind}, {risk}. {_MOVE}")


def _try_socket_folder(path: Path) -> CheckResult:
    folder = _nearest_existing(path.parent)
    # No longer than the real one, whose length has been checked.
    trial = (folder if folder != path.parent.absolute() else path.parent) / secrets.token_hex(8)[: len(path.name)]
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(trial))
        trial.unlink()
    except OSError as error:
        return CheckResult(
            "socket",
            "failed",
            f"{folder}, on {_file_system(folder)}, can't hold a socket ({error.strerror or error}). "
            "Set JOBTRAIL_SOCKET to a path in a folder of your own on a local disk.",
        )
    return CheckResult("socket", "ok", "its folder can hold one")


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path.absolute(), *path.absolute().parents) if os.path.lexists(each))


def _file_system(folder: Path) -> str:
    """Returns the type of the file system that a folder is on."""
    listing = subprocess.run('PATH="$PATH:/bin:/sbin" mount', shell=True, capture_output=True).stdout
    # Of two mounts on one folder, the later hides the earlier.
    kinds = {Path(point): linux or macos for point, linux, macos in _MOUNT.findall(os.fsdecode(listing))}
    real = Path(os.path.realpath(folder))
    return next((kinds[each] for each in (real, *real.parents) if each in kinds), "an unknown file system")
