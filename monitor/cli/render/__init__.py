"""Writes the commands' output: tables and coloured text for people, and JSON Lines for programs."""

from monitor.cli.render.job_details import write_excerpt, write_job_details
from monitor.cli.render.listings import TABLE_ROWS, write_allocations, write_event, write_health, write_jobs
from monitor.cli.render.packs import write_pack_details
from monitor.cli.render.streams import coloured, progress_bar, safe_text, warn, write, write_json
from monitor.cli.render.tables import write_table
from monitor.render.formatting import format_counts, format_size, problem_and_detail

__all__ = [
    "TABLE_ROWS",
    "coloured",
    "format_counts",
    "format_size",
    "problem_and_detail",
    "progress_bar",
    "safe_text",
    "warn",
    "write",
    "write_allocations",
    "write_event",
    "write_excerpt",
    "write_health",
    "write_job_details",
    "write_jobs",
    "write_json",
    "write_pack_details",
    "write_table",
]
