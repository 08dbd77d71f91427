"""Job ids: the public `JobID`, and how any scheduler's id splits into a cluster and a place in it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

# What names the jobs that were submitted together. It is a number for most schedulers.
ClusterId = int | str

# A number or a word such as p3, then perhaps an index, then perhaps a suffix such as the server's name.
_ID_PARTS = re.compile(r"([A-Za-z]*\d{1,18})(?:[._+[](-?\d{1,18}))?(?:[].@[].*)?", re.ASCII)
_PACK_ID = re.compile(r"p\d{1,18}", re.ASCII)


@dataclass(frozen=True, order=True, slots=True)
class JobID:
    """HTCondor's id of a job, printed as `12.3`."""

    cluster: int
    proc: int

    def __post_init__(self) -> None:
        # Ids often arrive as text, and "10" must not sort before "9".
        object.__setattr__(self, "cluster", int(self.cluster))
        object.__setattr__(self, "proc", int(self.proc))

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+)\.(-?\d+)", text.strip(), re.ASCII)
        if not match:
            raise ValueError(f"{text!r} is not a job id such as 12.3")
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def from_job_ad(cls, ad: Mapping[str, Any]) -> Self:
        names = {name.lower(): name for name in ad}
        return cls(ad[names["clusterid"]], ad[names["procid"]])

    @classmethod
    def from_job_event(cls, event: Any) -> Self:
        """From a `JobEvent` of the official bindings, or a mapping with its `Cluster` and `Proc`."""
        if hasattr(event, "cluster"):
            return cls(event.cluster, event.proc)
        return cls(event["Cluster"], event["Proc"])

    def id_for_cluster_ad(self) -> Self:
        return type(self)(self.cluster, -1)


def id_parts(text: str) -> tuple[ClusterId, int | None]:
    """Splits an id into its cluster and, if it has one, its index: 12.3, 12_3 and 12[3].server all give (12, 3).

    An id of any other shape is a cluster of its own.
    """
    match = _ID_PARTS.fullmatch(text)
    if not match:
        return text, None
    cluster, index = match.groups()
    return int(cluster) if cluster.isdigit() else cluster, None if index is None else int(index)


def split_id(job: str) -> tuple[ClusterId, int]:
    """Returns a job's cluster and its index there, which is 0 for a job that was submitted alone."""
    number, _, proc = job.partition(".")
    # The pattern takes three times as long, which a long log shows.
    if number.isdecimal() and proc.isdecimal() and len(job) < 20:
        return int(number), int(proc)
    cluster, index = id_parts(job)
    return cluster, index or 0


def first_of_cluster(job: str) -> str:
    """Returns the id with the index 0 in this job's cluster, spelled in the same way."""
    match = _ID_PARTS.fullmatch(job)
    return f"{job[: match.start(2)]}0{job[match.end(2) :]}" if match and match[2] else job


def id_order(job: str) -> tuple[bool, ClusterId, int]:
    """Returns a key that sorts ids as people do: 9.0 before 10.0, and numbers before words."""
    cluster, index = split_id(job)
    return isinstance(cluster, str), cluster, index


def cluster_order(cluster: ClusterId) -> tuple[bool, ClusterId]:
    """Returns a key that sorts clusters as SQLite does, with numbers before words."""
    return isinstance(cluster, str), cluster


def is_pack_id(cluster: ClusterId) -> bool:
    """Returns whether this is a pack's id, such as p3. That is also the cluster of its tasks."""
    return isinstance(cluster, str) and _PACK_ID.fullmatch(cluster) is not None
