"""Works out how qsub was called for a job that is not ours, from all of its attributes."""

import getopt
import html
import posixpath
import re
from typing import NamedTuple

from monitor.schedulers.pbs import chunks, qsub_options
from monitor.schedulers.pbs.qsub_options import Settings
from monitor.schedulers.pbs.records import VARIABLES, Attributes
from monitor.schedulers.submitted_files import CannotReproduce

# The option that sets each attribute.
_OPTIONS = {
    "Job_Name": "-N",
    "Account_Name": "-A",
    "Join_Path": "-j",
    "Keep_Files": "-k",
    "Mail_Points": "-m",
    "Mail_Users": "-M",
    "Priority": "-p",
    "Remove_Files": "-R",
    "Shell_Path_List": "-S",
    **{name: f"-W {name}" for name in ("group_list", "sandbox", "stagein", "stageout", "umask")},
}
# PBS adds these up from the select statement, or makes that from them.
_DERIVED = ("nodect", "nodes", "ncpus", "mem")
_VARIABLE = re.compile(r"([^=,]+)=((?:[^,\\]|\\.)*)", re.DOTALL)
_XML_TEXT = re.compile(r"<jsdl-hpcpa:\w+>(.*?)</jsdl-hpcpa:\w+>", re.DOTALL)


class QsubCall(NamedTuple):
    """What qsub was given, by its options and by the script's own lines together."""

    settings: Settings
    variables: dict[str, str]
    # The program and its arguments, if there was no script.
    command: list[str]


def call_of(record: Attributes) -> QsubCall:
    """Returns the call that would make a job with these attributes. Raises CannotReproduce."""
    if record.get("interactive", "False") != "False":
        raise CannotReproduce("it was an interactive job")
    variables = _variables(record)
    settings = {option: record[name] for name, option in _OPTIONS.items() if name in record}
    settings["-q"] = variables.get("PBS_O_QUEUE") or record["queue"]
    settings["-r"] = "n" if record.get("Rerunable") == "False" else "y"
    if not record.get("project", "_").startswith("_"):
        settings["-P"] = record["project"]
    for option, name in (("-o", "Output_Path"), ("-e", "Error_Path")):
        # The default has the job's number in it.
        default = rf"/{re.escape(record['Job_Name'])}\.{option[1]}\d+(\.\^array_index\^)?$"
        if name in record and not re.search(default, record[name]):
            settings[option] = record[name]
    in_chunks = {name for chunk in chunks.parse(record.get("Resource_List.select", "")) for name in chunk.resources}
    for name, value in record.items():
        if name.startswith("Resource_List.") and (resource := name.partition(".")[2]) not in {*_DERIVED, *in_chunks}:
            settings[f"-l {resource}"] = value
    own = {name: value for name, value in variables.items() if not name.startswith("PBS_") and name not in VARIABLES}
    words = _XML_TEXT.findall(record.get("executable", "") + record.get("argument_list", ""))
    return QsubCall(settings, own, list(map(html.unescape, words)))


def script_path(record: Attributes) -> str | None:
    """Returns the path of the job's script, if its arguments show one. They are kept without quotes."""
    try:
        operands = getopt.gnu_getopt(record.get("Submit_arguments", "").split(" "), qsub_options.OPTIONS)[1]
    except getopt.GetoptError:
        return None
    others = " ".join(value for name, value in record.items() if name != "Submit_arguments")
    # A word that is not an option's can be the rest of a value with a space in it.
    words = [word for word in operands if word and not re.search(rf"\S {re.escape(word)}($|[ ,'\"])", others)]
    if len(words) != 1 or "executable" in record or words == ["-"]:
        return None
    return posixpath.normpath(posixpath.join(_variables(record).get("PBS_O_WORKDIR", "/"), words[0]))


def _variables(record: Attributes) -> dict[str, str]:
    found = _VARIABLE.findall(record.get("Variable_List", ""))
    return {name: re.sub(r"\\(.)", r"\1", value, flags=re.DOTALL) for name, value in found}
