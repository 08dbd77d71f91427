"""Draws the rule table into docs/statuses.md: `python -m tests.rules.diagram`."""

from collections import defaultdict
from pathlib import Path

from monitor import JobStatus
from monitor.rules.table import ACTIVE, RULES

PAGE = Path(__file__).parents[2] / "docs" / "statuses.md"
BEGIN, END = "<!-- Drawn from monitor/rules/table.py by `python -m tests.rules.diagram`. -->", "<!-- End. -->"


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
