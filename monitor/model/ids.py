import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

_JOB = re.compile(r"(\d+)[._+](-?\d+)", re.ASCII)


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


@lru_cache(maxsize=8192)
def split_id(job: str) -> tuple[int, int]:
    """The group that a job was submitted in, and its place there, from a scheduler's spelling of its id."""
    cluster, _, proc = job.partition(".")
    if proc:
        return int(cluster), int(proc)
    match = _JOB.fullmatch(job)
    return (int(match[1]), int(match[2])) if match else (int(job), 0)
