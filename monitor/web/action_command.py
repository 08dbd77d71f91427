"""An action on some jobs, as a form or a piece of advice asks for it, and as the equal command line."""

import shlex
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from monitor.client import Client
from monitor.model.control import flag_name
from monitor.model.control_messages import ActionReport, RerunReport
from monitor.model.errors import UsageError
from monitor.model.records import Request
from monitor.model.text import check_choice, printable
from monitor.model.times import parse_time
from monitor.web.job_filters import SELECTOR_KEYS

# Each action, with its past participle.
ACTIONS = {"hold": "held", "release": "released", "remove": "removed", "rerun": "rerun"}
# The fields of `Request` as their flags name them, such as "memory".
RESOURCES = [flag_name(field).removeprefix("--") for field in Request.__struct_fields__]
_TAKE_RESOURCES = ("release", "rerun")
Report = ActionReport | RerunReport


class ActionCommand(NamedTuple):
    """What `jobtrail ACTION` would be given. It is carried out through the client, and never by a shell."""

    action: str
    ids: list[str]
    filters: dict[str, list[str]]
    # As they were typed, such as {"memory": "4G"}.
    resources: dict[str, str]

    @classmethod
    def of(cls, action: str, pairs: Iterable[tuple[str, str]]) -> Self:
        """Reads pairs of a value and its key, which is a selector's or a resource's. An empty resource is left out."""
        command = cls(check_choice("The action", action, ACTIONS), [], {}, {})
        for key, value in pairs:
            key = check_choice("A flag", key, [*SELECTOR_KEYS, *(RESOURCES if command.takes_resources else ())])
            if key == "id":
                command.ids.append(value)
            elif key in SELECTOR_KEYS:
                # "2h" must mean the same moment when the user has answered.
                command.filters.setdefault(key, []).append(parse_time(value).isoformat() if key == "since" else value)
            elif value.strip():
                command.resources[key] = value.strip()
        return command

    @classmethod
    def parse(cls, advice_command: str) -> Self:
        """Reads a command line such as `jobtrail release ap/48.0 --memory 4G`."""
        try:
            _, action, *rest = shlex.split(advice_command)
        except ValueError:
            raise UsageError(f'"{advice_command[:80]}" is not a command that this page can carry out.') from None
        words = (word for word in rest if word != "--yes")
        return cls.of(action, ((word[2:], next(words, "")) if word[:2] == "--" else ("id", word) for word in words))

    @property
    def takes_resources(self) -> bool:
        return self.action in _TAKE_RESOURCES

    @property
    def selector(self) -> dict[str, list[str]]:
        return {"id": self.ids, **self.filters}

    def __str__(self) -> str:
        filters = (word for key, values in self.filters.items() for value in values for word in (f"--{key}", value))
        resources = (word for key, value in self.resources.items() for word in (f"--{key}", value))
        return shell_line(["jobtrail", self.action, *self.ids, *filters, *resources])

    async def send(self, client: Client, *, dry_run: bool = False, as_of: int | None = None) -> Report:
        """Has the daemon carry it out, or only say what it would do."""
        options: dict[str, Any] = {key: _amount(key, text) for key, text in self.resources.items()} | self.filters
        method = getattr(client, self.action)
        report: Report = await method(*self.ids, dry_run=dry_run, as_of=as_of, **options)
        return report


def shell_line(words: Iterable[str]) -> str:
    """Returns a command that can be shown as text and still be pasted: control characters are in $'...'."""
    return " ".join(shlex.quote(word) if printable(word) == word else _escaped_for_shell(word) for word in words)


def _escaped_for_shell(word: str) -> str:
    return "$'" + printable(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def _amount(key: str, text: str) -> int | str:
    """The client reads sizes, times and factors itself, but takes a count as a number."""
    if key not in ("cpus", "gpus") or text.endswith("x"):
        return text
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise UsageError(f'--{key} takes a whole number, not "{text[:40]}".')
    return int(text)
