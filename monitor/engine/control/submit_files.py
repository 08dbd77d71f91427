"""Sends a plan's files to the host before its script, as one compressed archive that the script unpacks."""

import asyncio
import tarfile
from base64 import b64encode
from collections.abc import Mapping
from io import BytesIO
from shlex import quote

from monitor.engine.control.submit_errors import UnusableWorkdir
from monitor.hosts.shell import Shell
from monitor.model.control import SubmitContext
from monitor.model.errors import SourceError

# All of a login's scripts share one session. A poll waits for no more than one piece, even on a slow line.
PIECE_BYTES = 512 * 1024
_PIECE_SECONDS = 120


def archive_path(context: SubmitContext) -> str:
    """Returns where the archive is on the host, from when it is sent until it is unpacked."""
    return f"{context.folder}/.files.tar.gz"


async def send(shell: Shell, context: SubmitContext, files: Mapping[str, bytes]) -> None:
    """Writes the archive. If that fails it raises an error which says that nothing was submitted."""
    archive, path = await asyncio.to_thread(_archive, files), quote(archive_path(context))
    for start in range(0, len(archive), PIECE_BYTES):
        piece = b64encode(archive[start : start + PIECE_BYTES]).decode()
        script = (
            f"mkdir -p {quote(context.folder)} && base64 -d {'>>' if start else '>'}{path} <<. || "
            f"{{ rm -f {path}; rmdir {quote(context.folder)} 2>/dev/null; exit 1; }}\n{piece}\n."
        )
        try:
            result = await shell.run(script, doing="the sending of the jobs' files", timeout=_PIECE_SECONDS)
        except SourceError as error:
            raise SourceError(f"{error} Nothing was submitted.") from None
        if result.code:
            problem = " ".join(result.errors.split())[:500].rstrip(".")
            raise UnusableWorkdir(f"Can't make a folder for its files in {context.workdir}. {problem}.")


def unpack_command(context: SubmitContext) -> str:
    """Returns a command that unpacks the archive into the request's folder, as the user's own files, and deletes it."""
    path = quote(archive_path(context))
    return f"tar -xzm --no-same-owner --no-same-permissions -C {quote(context.folder)} <{path} && rm {path}"


def _archive(files: Mapping[str, bytes]) -> bytes:
    packed = BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o666
            archive.addfile(member, BytesIO(data))
    return packed.getvalue()
