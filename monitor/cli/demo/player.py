"""A campaign recorded on a real pool, played into a log at speed. tests/testbed/record-demo makes the recording."""

import asyncio
import re
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

SPEED = 4
_PAUSE_BETWEEN_EVENTS = 0.02
_HEADER_TIME = re.compile(r"\d\d/\d\d (\d\d):(\d\d):(\d\d)")


async def play(log: Path) -> None:
    previous = None
    for event in files("monitor.cli.demo").joinpath("campaign.log").read_text().split("\n...\n")[:-1]:
        stamp = _HEADER_TIME.search(event)
        assert stamp
        recorded = int(stamp[1]) * 3600 + int(stamp[2]) * 60 + int(stamp[3])
        await asyncio.sleep(_PAUSE_BETWEEN_EVENTS + (recorded - (previous or recorded)) / SPEED)
        previous = recorded
        now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%SZ}"
        # The line that repeats an end's time would now contradict its header.
        body = re.sub(r"\n+\tJob terminated of its own accord.*", "", event[stamp.end() :])
        with log.open("a") as file:
            file.write(f"{event[: stamp.start()]}{now}{body}\n...\n")
