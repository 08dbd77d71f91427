"""Gives the shell lines that sample a job on its node, and says where its samples go."""

from monitor.model.control import SubmitContext


def journal_path(context: SubmitContext, job: str) -> str:
    """Returns the path on the access point of the journal that has the samples of the job with this id."""
    return f"{context.folder}/{job}.journal"
