"""Gets an allocation's image ready, so that each task costs no more than one `apptainer exec` of a file."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from typing import Optional

from .command import to_bytes
from .images import NO_APPTAINER, find_apptainer
from .pack_commands import TaskCommands
from .pack_hooks import describe, run_unless_ending
from .pack_run import Ending


def prepare_image(name: str, commands: TaskCommands, ending: Ending, cleanup: ExitStack) -> Optional[str]:
    """Makes the commands run in the image. Returns why they can't, if so."""
    apptainer, image = find_apptainer(commands.hook_env), to_bytes(name)
    if not apptainer:
        return NO_APPTAINER
    if "://" in name:
        # Or else each task would ask the registry, which limits how often it may be asked.
        folder = tempfile.mkdtemp(prefix="jobtrail-image-")
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        address, image = image, os.fsencode(os.path.join(folder, "image.sif"))
        end = run_unless_ending([apptainer, b"pull", image, address], commands.hook_env, ending)
        if end and describe(end):
            return f"the pull of the image {name} {describe(end)}"
    elif ":" not in name and not os.path.exists(image):
        return f"the node has no image {name}"
    commands.use_image(apptainer, image)
    return None
