"""Recognises the jobs of workflow tools, which submit a failed job again themselves."""

import re
from collections.abc import Iterable

# Snakemake's own folder, its script for a job, and the flag that its executors pass. Nextflow's script for a task.
_MARKS = {
    "Snakemake": re.compile(r"(^|[/ ])(\.snakemake/|snakejob\.)|--target-jobs\b"),
    "Nextflow": re.compile(r"\.command\.run\b"),
}


def workflow_tool(texts: Iterable[str | None]) -> str | None:
    """Returns the name of the tool that a job's command, script or paths show it to be from, if there is one."""
    joined = " ".join(filter(None, texts))
    return next((tool for tool, mark in _MARKS.items() if mark.search(joined)), None)
