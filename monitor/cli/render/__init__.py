"""Output for people and for programs."""

from monitor.cli.render.story import write_excerpt, write_story
from monitor.cli.render.streams import coloured, plain, progress_bar, warn, write, write_json
from monitor.cli.render.tables import write_table
from monitor.cli.render.views import TABLE_ROWS, write_event, write_health, write_jobs
from monitor.cli.render.words import detail, size, tally

__all__ = [
    "TABLE_ROWS", "coloured", "detail", "plain", "progress_bar", "size", "tally", "warn", "write",
    "write_event", "write_excerpt", "write_health", "write_jobs", "write_json", "write_story", "write_table",
]  # fmt: skip
