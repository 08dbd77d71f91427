"""The real Apptainer, and a tiny image that is made of this machine's own files."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

# What the file /etc/marker says in the image, and nowhere else.
MARKER = "in the image"


def apptainer_variables():
    """Returns the variables with which a job finds Apptainer, and can use it without all of root's capabilities."""
    program = os.environ.get("APPTAINER") or shutil.which("apptainer")
    if not program:
        pytest.skip("Apptainer is neither on PATH nor named by $APPTAINER")
    return {"PATH": f"/usr/bin:/bin:{os.path.dirname(program)}", "APPTAINER_USERNS": "1"}


def make_image(folder: Path):
    """Makes an image in the form of a folder. It has sh and cat, and sets the variable COLOUR to red."""
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp", ".singularity.d/env"):
        (folder / name).mkdir(parents=True)
    for program in ("/bin/sh", "/bin/cat"):
        for path in [program, *re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))]:
            copy = folder / path.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    texts = {
        "etc/marker": f"{MARKER}\n",
        "etc/passwd": "",
        "etc/group": "",
        ".singularity.d/env/90-environment.sh": "export COLOUR=red\n",
        # Apptainer puts this in every image that it builds, and sets the variables that it is given after reading it.
        ".singularity.d/env/99-base.sh": "",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder
