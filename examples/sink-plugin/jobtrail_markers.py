"""Leaves a file such as ap-48.7.failed for each transition, for a Makefile to depend on."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class MarkerSink:
    folder: Path
    mode: int = 0o644

    def __post_init__(self):
        if not 0 <= self.mode <= 0o777:
            raise ValueError("mode must be from 0o000 to 0o777")

    async def send(self, events):
        self.folder.mkdir(exist_ok=True)
        for event in events:
            if event.type == "job.transition":
                (self.folder / f"{event.source}-{event.job}.{event.to}").touch(self.mode)
