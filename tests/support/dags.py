"""A small DAG's description, and the events of its nodes."""

from tests.support.logs import event, execute, submit, terminated

DESCRIPTION = """\
JOB flaky n.sub
JOB bad n.sub
JOB checked n.sub
JOB saved n.sub
JOB early n.sub
JOB merge n.sub
JOB plot n.sub
JOB apart n.sub
PARENT flaky bad CHILD merge
PARENT merge CHILD plot
PARENT saved CHILD apart
"""


def node(name, job, code, at=5, post=None):
    events = submit(job, at, notes=f"DAG Node: {name}") + execute(job, at + 1) + terminated(job, at + 2, code)
    if post is not None:
        ending = f"POST Script terminated.\n\t(1) Normal termination (return value {post})\n    DAG Node: {name}"
        events += event(16, ending, job, at + 3)
    return events
