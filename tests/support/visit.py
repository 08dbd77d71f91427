"""This Python, and so jobtrail, inside the testbed, for what users run on the access point itself."""

import contextlib
import subprocess
import sys
from pathlib import Path

import monitor

BIN = Path(sys.executable).parent


@contextlib.contextmanager
def python_in(pool):
    """Read-only, under the same names, and in the testbed's own mount namespace."""
    first = subprocess.check_output(["pgrep", "-P", (pool.folder / "pid").read_text().strip()], text=True).strip()
    inside = ["nsenter", "--target", first, "--mount"]
    folders = {Path(sys.prefix), Path(sys.base_prefix), Path(monitor.__file__).parent}
    if Path("/usr") in folders:
        # The system's Python, which must not hide the rest of the testbed's /usr.
        version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        folders = folders - {Path("/usr")} | {Path("/usr/lib", version), Path("/usr/bin", version)}
        for link in Path("/usr/bin").glob("python3"):
            (pool.root / "usr/bin/python3").unlink(missing_ok=True)
            (pool.root / "usr/bin/python3").symlink_to(link.resolve())
    with contextlib.ExitStack() as mounts:
        for folder in sorted(folders):
            place = pool.root / folder.relative_to("/")
            place.parent.mkdir(parents=True, exist_ok=True)
            place.mkdir(exist_ok=True) if folder.is_dir() else place.touch()
            for parent in folder.relative_to("/").parents:
                (pool.root / parent).chmod((pool.root / parent).stat().st_mode | 0o555)
            subprocess.run([*inside, "mount", "--bind", "-o", "ro", folder, place], check=True)
            mounts.callback(subprocess.run, [*inside, "umount", "--lazy", place], check=True)
        yield
