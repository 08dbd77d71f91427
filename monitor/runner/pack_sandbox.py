"""Packs the results of an allocation that has no shared folder into tar files, and restores it from them.

Each checkpoint is one file, a part, with only what is new since the part before. It has the new ends of the
allocation's own files, the files that tasks have made under `files/`, and last `state`. That is one line: the id of the
next part, and where in the output, the index and the journal those ends belong.

An id is random, and only the part before has it. So a part that follows a lost one is never used.
"""

import io
import json
import os
import re
import shutil
import stat
import tarfile
from typing import Dict, Iterable, Iterator, List, Optional, Set

from .pack_folder import REMOVALS_NAME, allocation_files

# All of these are in the sandbox, the folder that HTCondor runs a job in.
PART_PREFIX = ".jobtrail-part-"
# A folder whose files are sent at a checkpoint.
CHECKPOINT_FOLDER = ".jobtrail-checkpoint"
# What is sent at the end. It has the form of a part, but with the whole of the allocation's own files.
RESULTS_NAME = ".jobtrail-results"
_FOLDER = ".jobtrail-pack"
_PROGRESS_PATH = f"{_FOLDER}/progress.json"
_NOT_OUTPUT = re.compile(r"\.jobtrail-|[._]?condor_|\.docker_|\.(job|machine|update|execution_overlay)\.ad|\.chirp\.")
_TASK_FILES = "files/"


def first_part(folder: str, number: object) -> str:
    """Returns the id of an allocation's first part, which no other pack's has."""
    return f"{os.path.basename(folder)}-{number}"


class Sandbox:
    """The current folder, with what the allocation has done in it so far. Its methods raise OSError."""

    def __init__(self, number: int, first_part: str, outputs: Optional[List[str]]) -> None:
        """`outputs` are the names in `transfer_output_files`, if the job has that."""
        self.folder, self._outputs = _FOLDER, outputs
        files = allocation_files(number, _FOLDER)
        self._own_files, self._journal = [files.output, files.index_file, files.journal], files.journal
        shutil.rmtree(CHECKPOINT_FOLDER, ignore_errors=True)
        os.mkdir(CHECKPOINT_FOLDER)
        if os.path.exists(_PROGRESS_PATH):
            with open(_PROGRESS_PATH) as file:
                self._next_part, self._sent = json.load(file)
            return
        os.mkdir(_FOLDER)
        for name in allocation_files(number).tasks, REMOVALS_NAME:
            os.rename(name, f"{_FOLDER}/{name}")
        self._next_part = self._restore(first_part)
        # The time and size of each file as the access point has it.
        self._sent = _versions([*self._own_files, *self._output_files()])

    def write_checkpoint(self) -> None:
        """Writes the next part, for HTCondor to send."""
        offsets = [self._sent.get(path, [0, 0])[1] for path in self._own_files]
        versions = _versions([*self._output_files(), *self._stream_files(offsets[-1])])
        changed = [path for path, version in versions.items() if version != self._sent.get(path)]
        self._next_part = self._write(f"{CHECKPOINT_FOLDER}/{PART_PREFIX}{self._next_part}", offsets, changed)
        self._sent.update({**versions, **_versions(self._own_files)})
        with open(_PROGRESS_PATH, "w") as file:
            json.dump([self._next_part, self._sent], file)

    def write_results(self) -> None:
        """Writes RESULTS_NAME, with all that HTCondor would not send back by itself."""
        others = self._stream_files(0).difference(self._output_files())
        self._write(f"{_FOLDER}/results", [0, 0, 0], _versions(others))
        os.rename(f"{_FOLDER}/results", RESULTS_NAME)

    def _restore(self, part: str) -> str:
        """Unpacks the parts that HTCondor has sent back, and returns the id of the next."""
        while os.path.exists(PART_PREFIX + part):
            with tarfile.open(PART_PREFIX + part) as archive:
                for member in archive:
                    source = archive.extractfile(member)
                    assert source
                    if member.name == "state":
                        part = source.read().decode().split()[0]
                        continue
                    is_own = not member.name.startswith(_TASK_FILES)
                    path = f"{_FOLDER}/{member.name}" if is_own else member.name[len(_TASK_FILES) :]
                    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                    if not is_own and os.path.lexists(path):
                        # It may be read-only.
                        os.unlink(path)
                    with open(path, "ab") as target:
                        shutil.copyfileobj(source, target)
                    os.chmod(path, member.mode)
        for name in os.listdir():
            if name.startswith(PART_PREFIX):
                os.unlink(name)
        return part

    def _write(self, path: str, offsets: List[int], task_files: Iterable[str]) -> str:
        """Writes a part, and returns the id of the next."""
        next_part = os.urandom(8).hex()
        with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
            for name in task_files:
                _add(archive, name, _TASK_FILES + name, 0)
            for index, own in enumerate(self._own_files):
                _add(archive, own, os.path.basename(own), offsets[index])
            state, member = " ".join([next_part, *map(str, offsets)]).encode() + b"\n", tarfile.TarInfo("state")
            member.size = len(state)
            archive.addfile(member, io.BytesIO(state))
        return next_part

    def _output_files(self) -> Iterator[str]:
        """Yields what HTCondor looks at when the job ends: the listed files and folders, or else the top's files."""
        if self._outputs is None:
            yield from (name for name in os.listdir() if not _NOT_OUTPUT.match(name))
        for name in self._outputs or ():
            yield name
            yield from (f"{folder}/{file}" for folder, _, files in os.walk(name) for file in files)

    def _stream_files(self, offset: int) -> Set[str]:
        """Returns the files of `--stdout` and `--stderr` that the journal names from this place on."""
        with open(self._journal, "rb") as journal:
            journal.seek(offset)
            lines = (json.loads(line.decode()) for line in journal if b'"std' in line and line.endswith(b"}\n"))
            paths = {os.path.normpath(line[key]) for line in lines for key in ("stdout", "stderr") if line.get(key)}
        return {path for path in paths if not path.startswith(("/", "../"))}


def _versions(paths: Iterable[str]) -> Dict[str, List[int]]:
    """Returns when each of these that is a file was changed, and its size."""
    found = {path: os.stat(path) for path in paths if os.path.isfile(path)}
    return {path: [status.st_mtime_ns, status.st_size] for path, status in found.items()}


def _add(archive: tarfile.TarFile, path: str, name: str, offset: int) -> None:
    with open(path, "rb") as file:
        status, member = os.fstat(file.fileno()), tarfile.TarInfo(name)
        # The access point keeps the newer of two files, and a task may have given this one an old date.
        member.size, member.mode, member.mtime = status.st_size - offset, stat.S_IMODE(status.st_mode), status.st_ctime
        file.seek(offset)
        archive.addfile(member, file)
