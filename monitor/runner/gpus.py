"""Asks nvidia-smi what a job's own GPUs are doing."""

import re
from typing import Collection, Dict, List, Mapping

from .journal import Line
from .programs import Program

_NUMBER = re.compile(r"\d+(\.\d+)?")


class Gpus:
    """The GPUs that the job's CUDA_VISIBLE_DEVICES names or, if it has none, those that its processes have opened."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._visible = environment.get("CUDA_VISIBLE_DEVICES")
        self._nvidia_smi = Program(["nvidia-smi"], environment)

    def read(self, pids: Collection[int]) -> List[Line]:
        """Returns a sample's `gpus`, for a job with these processes."""
        wanted = self._opened_by(pids) if self._visible is None else self._named(self._visible)
        if not wanted:
            return []
        # The name is last, since it may hold a comma.
        rows = self._query("gpu", "index", "uuid", "utilization.gpu", "memory.used", "name")
        return [_gpu(row) for row in rows if row["index"].isdigit() and any(_is(row, each) for each in wanted)]

    @staticmethod
    def _named(visible: str) -> List[str]:
        """CUDA stops at the first entry that is no GPU, such as the -1 or NoDevFiles that a job without one gets."""
        names = []
        for name in map(str.strip, visible.split(",")):
            if not name.isdigit() and not name.startswith("GPU-"):
                break
            names.append(name)
        return names

    def _opened_by(self, pids: Collection[int]) -> List[str]:
        rows = self._query("compute-apps", "pid", "gpu_uuid")
        return [row["gpu_uuid"] for row in rows if row["pid"].isdigit() and int(row["pid"]) in pids]

    def _query(self, subject: str, *columns: str) -> List[Dict[str, str]]:
        text = self._nvidia_smi.run(f"--query-{subject}={','.join(columns)}", "--format=csv,noheader,nounits")
        rows = (line.split(",", len(columns) - 1) for line in text.splitlines())
        return [dict(zip(columns, map(str.strip, row))) for row in rows if len(row) == len(columns)]


def _is(row: Dict[str, str], name: str) -> bool:
    # HTCondor gives only the beginning of a UUID.
    return row["index"] == name or row["uuid"].startswith(name)


def _gpu(row: Dict[str, str]) -> Line:
    gpu: Line = {"index": int(row["index"]), "name": row["name"]}
    # A figure that the card does not have is a word, such as [N/A].
    if _NUMBER.fullmatch(row["utilization.gpu"]):
        gpu["busy"] = float(row["utilization.gpu"]) / 100
    if _NUMBER.fullmatch(row["memory.used"]):
        gpu["memory_bytes"] = int(float(row["memory.used"]) * 2**20)
    return gpu
