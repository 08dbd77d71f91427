"""Writes a recorded user log again, event by event, as if its jobs ran now. tests/testbed/record-demo records it."""

import asyncio
import re
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

# How many times as fast as it was recorded.
_SPEED = 4
_PAUSE_BETWEEN_EVENTS = 0.02
_HEADER_TIME = re.compile(r"\d\d/\d\d (\d\d):(\d\d):(\d\d)")


async def play(log: Path) -> None:
    """Appends each recorded event to this log when its time comes, with the present time in its header."""
    previous = None
    for event in files("monitor.cli.demo").joinpath("campaign.log").read_text().split("\n...\n")[:-1]:
        stamp = _HEADER_TIME.search(event)
        assert stamp
        second_of_day = int(stamp[1]) * 3600 + int(stamp[2]) * 60 + int(stamp[3])
        await asyncio.sleep(_PAUSE_BETWEEN_EVENTS + (second_of_day - (previous or second_of_day)) / _SPEED)
        previous = second_of_day
        now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%SZ}"
        # The line that repeats an end's time would now contradict its header.
        body = re.sub(r"\n+\tJob terminated of its own accord.*", "", event[stamp.end() :])
        with log.open("a") as file:
            file.write(f"{event[: stamp.start()]}{now}{body}\n...\n")
