"""Builds the project's wheel from a clean copy of its source."""

import shutil
import subprocess
import sys
from pathlib import Path

# The top folder of the repository.
TOP = Path(__file__).parents[2]


def run(*command):
    """Runs a command that must succeed."""
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def copy_source(folder):
    """Copies what a build needs into `folder`, as a build leaves files behind and takes up those of an earlier one."""
    for name in ("monitor", "systemd", "config"):
        shutil.copytree(TOP / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(TOP / name, folder)
    return folder


def build_wheel(folder):
    """Builds the wheel in `folder`, and returns its path. pip downloads setuptools for that."""
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, copy_source(folder / "source"))
    [wheel] = folder.glob("jobtrail-*.whl")
    return wheel
