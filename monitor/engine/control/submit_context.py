"""Where on the access point a submission is made, and where its files go."""

import os
from shlex import quote

from monitor.engine.control.source_control import SourceControl
from monitor.model.control import SubmitContext
from monitor.model.control_messages import SubmitRequest
from monitor.model.errors import UsageError

_FOLDER = ".jobtrail"


async def make_ticket(access: SourceControl, asked: SubmitRequest, key: str) -> SubmitContext:
    """Also rewrites the file or program in `asked`, so that it can be found from the work folder."""
    is_local = access.source.host.is_local
    start = (asked.cwd if is_local else None) or "~"
    lines = [f"cd {_in_shell(path)} || exit" for path in (start, asked.workdir) if path]
    lines.append("given=$PWD")
    if asked.file and not (is_local or asked.workdir):
        # Over SSH the user is in no folder, and a submit file's own paths are most often relative to itself.
        beside = _in_shell(os.path.dirname(asked.file) or ".")
        lines.append(f"[ -f {_in_shell(asked.file)} -a -w {beside} ] && cd {beside}")
    lines += [
        f"user=$(id -un) folder={_FOLDER}",
        # In a shared work folder, somebody else may have been first.
        '[ -e $folder -a ! -O $folder ] && folder="$folder-$user"',
        """printf '%s\\0' "$HOME" "$given" "$PWD" "$folder" "$user" "$(date +%s)" """,
    ]
    result = await access.shell.run("\n".join(lines), doing="cd")
    try:
        home, given, workdir, folder, user, now, _ = result.output.decode().split("\0")
    except ValueError:
        where = f"{asked.workdir or start} on {access.source.name}"
        raise UsageError(f"Can't work in {where}: no such folder, or no access. Give another with --workdir.") from None
    if asked.file:
        asked.file = _in_home(asked.file, home) if given == workdir else os.path.basename(asked.file)
    if asked.command:
        asked.command[0] = _in_home(asked.command[0], home)
    return SubmitContext(key=key, workdir=workdir, folder=os.path.join(workdir, folder, key), user=user, time=int(now))


def _in_home(path: str, home: str) -> str:
    return home + path[1:] if path.startswith("~/") else path


def _in_shell(path: str) -> str:
    if path == "~" or path.startswith("~/"):
        return '"$HOME"' + quote(path[1:])
    return quote(os.path.join(".", path))
