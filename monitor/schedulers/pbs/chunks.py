"""Reads and writes select statements, such as `2:ncpus=8:mem=4gb+1:ngpus=1`, which ask for resources in chunks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from monitor.model.records import Request
from monitor.schedulers.pbs import values
from monitor.schedulers.scripts import in_units


class Chunk(NamedTuple):
    """Resources that must all be on one host, and how many times they are asked for."""

    copies: int
    resources: dict[str, str]

    @property
    def tasks(self) -> int:
        """How many tasks, such as MPI ranks, each copy has."""
        count = values.whole(self.resources.get("mpiprocs"))
        return 1 if count is None else count


def parse(select: str) -> list[Chunk]:
    """Returns the chunks of a select statement. A value in quotes can hold `+` and `:`."""
    chunks = []
    for text in _split(select, "+"):
        parts = _split(text, ":")
        copies = int(parts.pop(0)) if parts and parts[0].isdecimal() else 1
        chunks.append(Chunk(copies, dict(part.partition("=")[::2] for part in parts)))
    return chunks


def statement(chunks: Sequence[Chunk]) -> str:
    """Returns the select statement that asks for these chunks."""
    return "+".join(":".join([str(copies), *map("=".join, resources.items())]) for copies, resources in chunks)


def task_count(chunks: Sequence[Chunk]) -> int:
    """Returns how many tasks the chunks have in all."""
    return sum(chunk.copies * chunk.tasks for chunk in chunks)


def with_request(chunks: Sequence[Chunk], request: Request, *, overrides: bool = True) -> list[Chunk]:
    """Returns the chunks with a request's CPUs for each task, its memory in each, and its GPUs shared among them."""
    copies, changed = sum(chunk.copies for chunk in chunks), []
    for chunk in chunks:
        amounts = {
            "ncpus": request.cpus and request.cpus * max(chunk.tasks, 1),
            "mem": request.memory_bytes and f"{in_units(request.memory_bytes, 1024 * 1024)}mb",
            "ngpus": request.gpus and in_units(request.gpus, max(copies, 1)),
        }
        ours = {name: str(amount) for name, amount in amounts.items() if amount}
        changed.append(Chunk(chunk.copies, chunk.resources | ours if overrides else ours | chunk.resources))
    return changed


def _split(text: str, separator: str) -> list[str]:
    return re.findall(rf"""(?:"[^"]*"|'[^']*'|[^{separator}])+""", text)
