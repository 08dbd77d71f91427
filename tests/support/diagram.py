"""Draws the rule table into docs/statuses.md: `python -m tests.support.diagram`."""

from collections import defaultdict

from monitor import JobStatus
from monitor.rules.jobs.table import ACTIVE, RULES
from tests.support.packages import TOP

PAGE = TOP / "docs" / "statuses.md"
BEGIN, END = "<!-- Drawn from monitor/rules/jobs/table.py by `python -m tests.support.diagram`. -->", "<!-- End. -->"


def diagram():
    arrows = defaultdict(list)
    for cause, rule in RULES.items():
        # Drawing a poll's every correction would join each status to every other.
        if not set(rule.enters) >= ACTIVE:
            origins = ["active"] if rule.leaves == ACTIVE else sorted(rule.leaves) or ["[*]"]
            for origin in origins:
                for target in rule.enters:
                    arrows[origin, target].append(cause)
    inside = [f"        {status}" for status in JobStatus if status in ACTIVE]
    lines = [f"    {origin} --> {target}: {', '.join(causes)}" for (origin, target), causes in arrows.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", "    state active {", *inside, "    }", *lines, "```"])


def table():
    def names(statuses):
        listed = [f"`{status}`" for status in JobStatus if status in set(statuses) - ACTIVE]
        if set(statuses) >= ACTIVE:
            return ", ".join(["any active status", *listed])
        return ", ".join(f"`{status}`" for status in JobStatus if status in statuses) or "nothing"

    rows = [f"| `{cause}` | {names(rule.leaves)} | {names(rule.enters)} |" for cause, rule in RULES.items()]
    return "\n".join(["| Cause | From | To |", "|---|---|---|", *rows])


def redrawn():
    before, after = PAGE.read_text().split(BEGIN)
    return f"{before}{BEGIN}\n\n{diagram()}\n\n{table()}\n\n{END}{after.split(END)[1]}"


if __name__ == "__main__":
    PAGE.write_text(redrawn())
