"""Tells the tasks of a daemon when jobs may have stopped awaiting a policy, which need not make an event."""

import asyncio


class PolicyNews:
    """What the policies make known without a query."""

    def __init__(self) -> None:
        # The sources that have a row in `policy_cursors`. No job of another source awaits a policy.
        self.sources: set[str] = set()
        # It is set and replaced at each change. So take it before the query, and wait for it after.
        self.changed = asyncio.Event()

    def announce(self) -> None:
        """Wakes those who wait for `changed`."""
        waiting, self.changed = self.changed, asyncio.Event()
        waiting.set()
