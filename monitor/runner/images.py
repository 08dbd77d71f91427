"""Gives the words and the variables with which Apptainer runs a command in an image."""

import os
import shutil
from typing import Dict, Iterable, List, Optional

NO_APPTAINER = "the node has no apptainer on the job's PATH"
# Singularity is Apptainer's former name, which some sites still have.
_PROGRAMS = ("apptainer", "singularity")


def find_apptainer(env: Dict[bytes, bytes]) -> Optional[bytes]:
    """Returns Apptainer's path, from the PATH in these variables or else the usual folders, or None if it is absent."""
    path = os.fsdecode(env.get(b"PATH", b"") + b":/usr/local/bin:/usr/bin").lstrip(":")
    found = next(filter(None, (shutil.which(name, path=path) for name in _PROGRAMS)), None)
    return os.fsencode(found) if found else None


def image_words(apptainer: bytes, image: bytes, files: Iterable[bytes] = (), has_gpus: bool = False) -> List[bytes]:
    """Returns the words to put before a command, which then starts in the current folder and also sees `files`."""
    folder = os.getcwdb()
    words = [apptainer, b"exec", b"--pwd", folder]
    for path in sorted({folder, *files}):
        # The value is a line of CSV, so that a path can have a comma or a colon, which --bind would split at.
        quoted = path.replace(b'"', b'""')
        words += [b"--mount", b'type=bind,"source=%b","destination=%b"' % (quoted, quoted)]
    return [*words, *[b"--nv"] * has_gpus, b"--", image]


def image_variables(apptainer: bytes, values: Dict[bytes, bytes]) -> Dict[bytes, bytes]:
    """Returns the variables to add for Apptainer, so that these values reach the command and override the image's."""
    prefix = os.path.basename(apptainer).upper()
    # Without NO_EVAL, Apptainer has a shell expand each value.
    added = {prefix + b"_NO_EVAL": b"1"}
    # It refuses HOME in this form, with a warning.
    added.update((prefix + b"ENV_" + name, value) for name, value in values.items() if name != b"HOME")
    return added
