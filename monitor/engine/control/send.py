"""Puts a client's files in a submission's work folder.

They come as the pieces of a tar archive, which is gathered and unpacked in a hidden folder there. Only when all of it
has been unpacked is each file renamed into place. The daemon keeps nothing, so a send outlasts its restart.
"""

import os
import posixpath
import re
from collections.abc import Mapping
from shlex import quote

from monitor.engine.control.family_control import choose_submit_source
from monitor.engine.control.source_control import SourceControl, choose_source
from monitor.engine.control.submit import check_key, prepared_description
from monitor.engine.ingest.source import Source
from monitor.hosts.programs import first_line
from monitor.model.errors import UsageError
from monitor.model.files import Destination, SendRequest
from monitor.store import packs, submit_records
from monitor.store.database import Database

_NEW_FOLDERS = "~/jobtrail-jobs"
_STAGING = ".jobtrail-send-"
_PIECE_SECONDS = 300
_UNPACK_SECONDS = 6 * 3600

# `cd` is for a folder that exists, so that it is named as the submit will name it.
_FIND_WORKDIR = """folder={folder}
case $folder in "~" | "~/"*) folder=$HOME${{folder#"~"}} ;; /*) ;; *) folder={start}/$folder ;; esac
cd "$folder" 2>/dev/null && folder=$PWD; printf %s "$folder" """
# A hidden folder whose archive has not grown for a day is that of a client that was killed.
_PREPARE = f"""
mkdir -p -- "$folder" && cd "$folder" || exit
find ./{_STAGING}*/archive -mtime +0 -printf '%h\\0' 2>/dev/null | xargs -0r rm -rf --"""
_APPEND = """(umask 077; mkdir -p "$staging") && touch "$staging/archive" || exit
[ "$(stat -c %s "$staging/archive")" -ge {offset} ] || {{ echo An earlier piece is missing >&2; exit 1; }}
dd of="$staging/archive" bs=256K seek={offset} oflag=seek_bytes conv=notrunc status=none"""
_UNPACK = """trap 'cd /; rm -rf -- "$staging"' EXIT
[ "$(stat -c %s "$staging/archive")" = {size} ] || {{ echo Not all of the archive has arrived >&2; exit 1; }}
mkdir "$staging/files" && cd "$staging/files" && tar -xpf ../archive --no-same-owner --warning=no-timestamp || exit
find . -mindepth 1 -exec sh -c 'for name; do there=$0/${{name#./}}
    if [ -h "$there" ]; then [ -d "$name" ] || continue; what="a link, and a folder is not sent through one"
    elif [ -d "$there" ]; then [ -d "$name" ] && continue; what="a folder, and a file does not replace one"
    elif [ -e "$there" ] && [ -d "$name" ]; then what="a file, and a folder does not replace one"
    else continue; fi
    printf "%s is %s\\n" "$there" "$what" >&2; exit 1; done' "$workdir" {{}} + || exit
move() {{
    find "$1" -mindepth 1 -maxdepth 1 ! -type d -exec mv -ft "$workdir/$1" {{}} + || exit
    for name in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        [ -d "$name" ] || continue
        if [ -d "$workdir/$name" ]; then move "$name"; else mv -T "$name" "$workdir/$name" || exit; fi
    done
}}
move ."""


async def prepare(db: Database, sources: Mapping[str, Source], request: SendRequest) -> Destination:
    """Checks a submission, and chooses the folder that its files go to. Except in a dry run, it makes that folder."""
    submit, key = request.submit, request.submit.key or ""
    check_key(key)
    earlier = (
        await submit_records.with_key(db, key)
        or await submit_records.intent_with_key(db, key)
        or await packs.with_key(db, key)
    )
    if earlier and not submit.dry_run:
        # Its jobs may be running on the files that it sent.
        return Destination(source=earlier.source, workdir=earlier.context.workdir, names=[])
    source = await choose_submit_source(sources, submit.source)
    shell = source.host.new_shell()
    description, _ = await prepared_description(db, SourceControl(source, shell), submit)
    folder = description.workdir
    cwd = submit.cwd if source.host.is_local else None
    if not folder and cwd and not _not_in_place(request.paths, cwd):
        folder = cwd
    elif not folder:
        folder = f"{_NEW_FOLDERS}/{key}"
        _require_sent(submit.file or next(iter(submit.command), ""), request.paths)
    script = _FIND_WORKDIR.format(folder=quote(folder), start=quote(cwd) if cwd else "$HOME")
    result = await shell.run(script if submit.dry_run else script + _PREPARE, doing="mkdir")
    workdir = result.output.decode(errors="replace")
    if not workdir or (result.code and not submit.dry_run):
        raise UsageError(f"Can't work in {folder} on {source.name}: {first_line(result.errors)}.")
    names = _not_in_place(request.paths, workdir) if source.host.is_local else list(request.paths)
    return Destination(source=source.name, workdir=workdir, names=names)


def _not_in_place(paths: Mapping[str, str], folder: str) -> list[str]:
    """Returns the names of those files of this machine that are not the very ones in the folder."""
    real = os.path.realpath
    return [name for name, path in paths.items() if real(path) != real(os.path.join(folder, name))]


def _require_sent(program: str, names: Mapping[str, str]) -> None:
    """Raises UsageError for a relative path that can't be in a folder which has only these names."""
    first = posixpath.normpath(program).partition("/")[0]
    if "/" in program and first not in ("", "~", *names):
        raise UsageError(
            f"{program} would not be in the job's new folder, which gets only {', '.join(names)[:200]}. "
            "Send it too, or name the folder that has it with --workdir."
        )


class Upload:
    """One archive on its way into a work folder. The client chooses its `name`."""

    def __init__(self, sources: Mapping[str, Source], source: str, workdir: str, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9]{1,64}", name) or not workdir.startswith("/") or "\0" in workdir:
            raise UsageError("An upload has a name of letters and digits, and the absolute path of its `workdir`.")
        chosen = choose_source(sources, source, "to send to")
        control = SourceControl(chosen, chosen.host.new_shell())
        control.require_command("submit", control.controller.submit_fields is not None)
        self._shell, self._place = control.shell, f"{workdir} on {chosen.name}"
        self._variables = f'unset TAR_OPTIONS; workdir={quote(workdir)}; staging="$workdir/{_STAGING}{name}"\n'

    async def write(self, offset: int, piece: bytes) -> None:
        """Writes a piece of the archive. To write it again does no harm."""
        await self._run(_APPEND.format(offset=offset), _PIECE_SECONDS, piece)

    async def unpack(self, size: int) -> None:
        """Puts the files of the archive, which must have this size, in their places."""
        await self._run(_UNPACK.format(size=size), _UNPACK_SECONDS)

    async def discard(self) -> None:
        await self._run('rm -rf -- "$staging"', _PIECE_SECONDS)

    async def _run(self, script: str, timeout: float, data: bytes | None = None) -> None:
        result = await self._shell.run(self._variables + script, doing="sending files", timeout=timeout, data=data)
        if result.code:
            problem = first_line(result.errors) or f"exit {result.code}"
            raise UsageError(f"Can't send the files to {self._place}: {problem}. Nothing was submitted.")
