"""The project as it is handed to others."""

import shutil
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).parents[2]


def run(*command):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def copy_source(folder):
    """Building leaves files behind, and takes up those that an earlier build left."""
    for name in ("monitor", "systemd", "config"):
        shutil.copytree(TOP / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(TOP / name, folder)
    return folder


def build_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, copy_source(folder / "source"))
    [wheel] = folder.glob("jobtrail-*.whl")
    return wheel
