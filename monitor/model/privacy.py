"""Keeps what a job ran, and what it wrote to stderr, from everybody but the daemon's own user."""

import re

# In JSON, a quotation mark with no backslash before it always begins or ends a string.
_CHARACTER = r'(?:[^"\\]|\\.)'
_STRING = rf'"{_CHARACTER}*+"'
_PRIVATE_FIELD = re.compile(
    rf'([{{,]"(?:command|params|stderr_line|stderr_lines)":)(?:{_STRING}|[\[{{](?:{_STRING}[:,]?)*+[\]}}])'.encode()
)
_PROCESSES = re.compile(rf'([{{,]"processes":)\[(?:{_STRING}|[^]"])++\]'.encode())
# The reason for a hold quotes the program and its arguments if it could not be started.
_QUOTED_COMMAND = r"Failed to execute '(?:{0}*(?=: \(errno=)|{0}*)"
_QUOTED_IN_TEXT = re.compile(_QUOTED_COMMAND.format("."), re.DOTALL)
_QUOTED_IN_JSON = re.compile(_QUOTED_COMMAND.format(_CHARACTER).encode())
_UNQUOTED = "Failed to execute the command"


def reason_without_command(reason: str) -> str:
    """Returns a scheduler's reason without the command that it quotes, if it quotes one."""
    return _QUOTED_IN_TEXT.sub(_UNQUOTED, reason)


def json_without_private(documents: bytes) -> bytes:
    """Returns compact JSON with null for each `command`, `params`, `stderr_line` and `stderr_lines`, at any depth.

    The `processes` of each sample are left out too, as their names say what the job ran.
    It works on the encoded text, so that one page or frame can be encoded once and serve every kind of client.
    """
    documents = _PROCESSES.sub(rb"\1[]", documents)
    return _QUOTED_IN_JSON.sub(_UNQUOTED.encode(), _PRIVATE_FIELD.sub(rb"\1null", documents))
