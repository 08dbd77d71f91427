"""Works out from which folder on the host a request is submitted, and where its files go."""

import os
from shlex import quote

from msgspec.structs import replace

from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_errors import UnusableWorkdir
from monitor.model.control import FullDescription, SubmitContext

_FOLDER = ".jobtrail"


async def make_context(
    control: SourceControl, description: FullDescription, cwd: str | None, key: str, *, may_use_home: bool = False
) -> tuple[SubmitContext, FullDescription]:
    """Asks the host for the work folder, the user and the time. `cwd` is the folder that the client is in.

    Returns them, and the description with its file or program named so that it is found from the work folder.
    With `may_use_home`, the request's files go to the home folder if the work folder can't be written.
    """
    is_local = control.source.host.is_local
    start = (cwd if is_local else None) or "~"
    lines = [f"cd {_quote_path(path)} || exit" for path in (start, description.workdir) if path]
    if description.sent and (description.workdir or "").startswith("/"):
        # A dry run has not made the folder that the files would be sent to.
        lines = [f"folder={quote(description.workdir or '')}", 'cd "$folder" || PWD=$folder']
    lines.append("given=$PWD")
    if description.file and not (is_local or description.workdir):
        # Over SSH the user is in no folder, and a submit file's own paths are most often relative to itself.
        beside = _quote_path(os.path.dirname(description.file) or ".")
        lines.append(f"[ -f {_quote_path(description.file)} -a -w {beside} ] && cd {beside}")
    lines += [
        f"user=$(id -un) folder={_FOLDER}",
        # In a shared work folder, somebody else may have been first.
        '[ -e $folder -a ! -O $folder ] && folder="$folder-$user"',
        *[f'[ -w . -o -w "$folder" ] || folder=$HOME/{_FOLDER}'] * may_use_home,
        """printf '%s\\0' "$HOME" "$given" "$PWD" "$folder" "$user" "$(date +%s)" """,
    ]
    result = await control.shell.run("\n".join(lines), doing="cd")
    try:
        home, given, workdir, folder, user, now, _ = result.output.decode().split("\0")
    except ValueError:
        where = f"{description.workdir or start} on {control.source.name}"
        raise UnusableWorkdir(f"Can't work in {where}: no such folder, or no access.") from None
    if description.file:
        file = _expand_home(description.file, home) if given == workdir else os.path.basename(description.file)
        description = replace(description, file=file)
    if description.command:
        description = replace(
            description, command=[_expand_home(description.command[0], home), *description.command[1:]]
        )
    folder = os.path.join(workdir, folder, key)
    time = int(now) + control.source.scheduler.server.clock_offset
    return SubmitContext(key=key, workdir=workdir, folder=folder, user=user, time=time), description


def _expand_home(path: str, home: str) -> str:
    return home + path[1:] if path.startswith("~/") else path


def _quote_path(path: str) -> str:
    """Quotes a path for the shell, but lets a leading `~` stand for the home folder."""
    if path == "~" or path.startswith("~/"):
        return '"$HOME"' + quote(path[1:])
    return quote(os.path.join(".", path))
