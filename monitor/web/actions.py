"""The two steps of an action: count the jobs and ask, and then act on just those and report."""

import secrets
from collections import defaultdict
from typing import NamedTuple
from urllib.parse import parse_qsl

from aiohttp import web

from monitor.model.control_messages import ActionReport, JobActionResult
from monitor.model.errors import NoDaemon, UsageError
from monitor.model.reruns import ENDED_BADLY
from monitor.web.action_command import ACTIONS, RESOURCES, ActionCommand, Report
from monitor.web.site import Site

# The most jobs that are sent to the daemon by their ids. A selector takes twice as many values.
_MOST_IDS = 10_000
_QUESTIONS_KEPT = 20
_RESULT_ORDER = ("failed", "done", "planned", "skipped")


class _Question(NamedTuple):
    """An action that the user has been asked about, with the dry run that they were shown."""

    command: ActionCommand
    plan: Report


class ActionRoutes:
    """Serves the steps. Each answer is a whole page, of which the script shows the main part as a dialog."""

    def __init__(self, site: Site) -> None:
        self._site = site
        # A question is answered once, so a double click or a reload does nothing twice.
        self._questions: dict[str, _Question] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/actions/ask", self.ask), web.post("/actions/confirm", self.confirm)]

    async def ask(self, request: web.Request) -> web.Response:
        """Says how many jobs an action would touch.

        The form has an `advice` command, or else an `action` with a `selector` as a query string, some `id`s, or both.
        """
        fields = parse_qsl(await request.text())
        form = dict(fields)
        if "advice" in form:
            command = ActionCommand.parse(form["advice"])
        else:
            # To drop a filter that is empty would reach more jobs.
            selector = parse_qsl(form.get("selector", ""), keep_blank_values=True)
            # Ids add up, so ticked jobs take the place of a cluster that they were ticked in.
            pairs = [pair for pair in selector if not (pair[0] == "id" and "id" in form)]
            pairs += [pair for pair in fields if pair[0] in ("id", *RESOURCES)]
            command = ActionCommand.of(form.get("action", ""), pairs)
        if not (command.ids or command.filters):
            raise UsageError("No job is selected. Tick some jobs, or set a filter.")
        if command.action == "rerun" and "advice" not in form and not (command.ids or "status" in command.filters):
            # Otherwise the daemon would load every job that matches, only to say that it leaves most alone.
            command.filters["status"] = [",".join(ENDED_BADLY)]
        return self._question(request, command, await command.send(self._site.client, dry_run=True))

    async def confirm(self, request: web.Request) -> web.Response:
        """Carries out the action of a `question` on the jobs that were counted for it."""
        question = self._questions.pop(dict(parse_qsl(await request.text())).get("question", ""), None)
        if question is None:
            raise UsageError("This question has been answered already, or is too old. Nothing was done this time.")
        (command, plan), client = question, self._site.client
        planned = _planned(plan)
        # `as_of` leaves out new jobs, but not an old one that has come to match, as by being held a moment ago.
        if len(planned) <= _MOST_IDS and not any(entry.detail for entry in planned):
            exact = command._replace(ids=list(map(_name, planned)))
        else:
            exact, again = command, await command.send(client, dry_run=True, as_of=plan.as_of)
            if _unmade(again) > _unmade(plan) or not set(map(_name, _planned(again))) <= set(map(_name, planned)):
                return self._question(request, command, again, "More jobs match now, so nothing has been done yet.")
        try:
            report = await exact.send(client, as_of=plan.as_of)
        except NoDaemon as error:
            raise NoDaemon(f"{error} Whether the jobs were {ACTIONS[command.action]} is not known.") from None
        done = [entry for entry in report.jobs if entry.result == "done"]
        return self._render(request, command, report, count=_count(done, report), question=None, note=None)

    def _question(
        self, request: web.Request, command: ActionCommand, plan: Report, note: str | None = None
    ) -> web.Response:
        key = secrets.token_urlsafe(12)
        if planned := _planned(plan):
            self._questions[key] = _Question(command, plan)
            if len(self._questions) > _QUESTIONS_KEPT:
                del self._questions[next(iter(self._questions))]
        return self._render(request, command, plan, count=_count(planned, plan), question=key, note=note)

    def _render(self, request: web.Request, command: ActionCommand, report: Report, **values: object) -> web.Response:
        groups: defaultdict[tuple[str, str | None], list[JobActionResult]] = defaultdict(list)
        for entry in sorted(report.jobs, key=lambda entry: _RESULT_ORDER.index(entry.result)):
            groups[entry.result, entry.detail].append(entry)
        values |= {"command": command, "done": ACTIONS[command.action], "groups": groups, "report": report}
        return self._site.render(request, "action.html", 200, **values)


def _planned(plan: Report) -> list[JobActionResult]:
    return [entry for entry in plan.jobs if entry.result == "planned"]


def _name(entry: JobActionResult) -> str:
    return f"{entry.source}/{entry.job}"


def _unmade(report: Report) -> int:
    """Returns how many jobs the entries for packs and factories stand for."""
    return report.unmade if isinstance(report, ActionReport) else 0


def _count(entries: list[JobActionResult], report: Report) -> int:
    """Returns how many jobs some entries are about. One for a pack or a factory has a detail, and a job's has none."""
    groups = sum(entry.detail is not None for entry in entries) if _unmade(report) else 0
    return len(entries) - groups + (_unmade(report) if groups else 0)
