"""Keeps what the daemon has decided to do to jobs, from before it is done until it has had its effect."""

from collections.abc import Iterable

from msgspec import Struct, field, json

from monitor.model.control import Action
from monitor.model.problems import ProblemKind
from monitor.model.records import Request
from monitor.store.database import Database
from monitor.store.writes import Write


class Intent(Struct, kw_only=True, omit_defaults=True):
    """One action on one target. It says what is to be, and not what to change, so that doing it twice does no harm."""

    source: str
    # What decided it and will see it through, such as the pack "p3".
    actor: str
    action: Action
    # A job's id and its submission, or a pack's id and a text that tells its intents apart.
    target: str
    submission: str = ""
    # Only if it is for some of a pack's tasks: the first and last row of each range of them.
    rows: list[tuple[int, int]] = field(default_factory=list)
    # What a release is to ask for.
    request: Request = Request()
    reason: str | None = None
    # The problem that it answers, if any.
    problem: ProblemKind | None = None
    # Whether it is known to have been carried out. Otherwise it may or may not have been.
    is_done: bool = False

    @property
    def id(self) -> str:
        return f"{self.source}/{self.target}/{self.submission}/{self.action}"


def writes(intents: Iterable[Intent]) -> list[Write]:
    """Returns the writes that store new intents, or changes to them."""
    rows = [(each.id, each.source, each.actor, json.encode(each)) for each in intents]
    return [("INSERT OR REPLACE INTO intents VALUES (?, ?, ?, ?)", rows)]


def deletions(intents: Iterable[Intent]) -> list[Write]:
    """Returns the writes that delete intents which have had their effect, or are given up."""
    return [("DELETE FROM intents WHERE id = ?", [(each.id,) for each in intents])]


async def of_actor(db: Database, actor: str) -> list[Intent]:
    """Returns the intents that an actor has yet to see through."""
    rows = await db.rows("SELECT record FROM intents WHERE actor = ? ORDER BY rowid", [actor])
    return [db.decode(record, Intent) for (record,) in rows]
