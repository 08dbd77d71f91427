"""Works out which files a job's output goes to.

PBS keeps a job's output on its node, and copies it at the end. A script of ours writes straight to the files instead,
and says which they are in two of the job's variables.
"""

import posixpath
from collections.abc import Mapping
from urllib.parse import unquote

from monitor.model.control import OutputStream
from monitor.schedulers.pbs import values

# Each has a path, percent-encoded. One that ends in a slash is a folder, in which the file is named after the job.
PATH_VARIABLES: dict[OutputStream, str] = {"stdout": "JOBTRAIL_STDOUT", "stderr": "JOBTRAIL_STDERR"}
SUFFIXES = {"stdout": "out", "stderr": "err"}
# For each stream: PBS's attribute, the letter that Keep_Files and Join_Path have for it, and the suffix of its file.
_OF_PBS = {"stdout": ("Output_Path", "o", "OU"), "stderr": ("Error_Path", "e", "ER")}


def outputs(id: str, attributes: Mapping[str, str]) -> dict[str, str]:
    """Returns the paths of the job's `stdout` and `stderr`, if it keeps them."""
    paths = {stream: _path(id, attributes, stream) for stream in PATH_VARIABLES}
    return {stream: path for stream, path in paths.items() if path and path != "/dev/null"}


def is_copied_at_end(attributes: Mapping[str, str], stream: OutputStream) -> bool:
    """Returns whether the stream is sure to stay on the job's node for as long as the job runs."""
    is_kept = _OF_PBS[_joined(attributes, stream)][1] in attributes.get("Keep_Files", "")
    return not (is_kept or PATH_VARIABLES[stream] in attributes)


def _joined(attributes: Mapping[str, str], stream: OutputStream) -> str:
    """Returns the stream in whose file PBS puts this one."""
    return {"oe": "stdout", "eo": "stderr"}.get(attributes.get("Join_Path", ""), stream)


def _path(id: str, attributes: Mapping[str, str], stream: OutputStream) -> str | None:
    number, _, index = values.short_id(id).rstrip("]").partition("[")
    if ours := unquote(attributes.get(PATH_VARIABLES[stream], "")):
        return f"{ours}{number}{index and '_'}{index}.{SUFFIXES[stream]}" if ours.endswith("/") else ours
    attribute, letter, suffix = _OF_PBS[_joined(attributes, stream)]
    kept = attributes.get("Keep_Files", "")
    if letter in kept and "d" not in kept:
        # The file is written in the folder that the job starts in, and stays there.
        name = f"{attributes.get('Job_Name')}.{letter}{number}{index and '.'}{index}"
        return posixpath.join(attributes["jobdir"], name) if "jobdir" in attributes else None
    path = attributes.get(attribute, "").partition(":")[2].replace("^array_index^", index)
    if not path.startswith("/"):
        return None
    return f"{path}{id}.{suffix}" if path.endswith("/") else path
