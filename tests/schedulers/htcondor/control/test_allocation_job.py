"""Which settings the submit file for a pack's allocations has, and which it refuses."""

from types import SimpleNamespace

import pytest

from monitor.model.allocations import NewAllocations
from monitor.model.control import JobDescription, SubmitContext, with_defaults
from monitor.model.errors import UsageError
from monitor.schedulers.htcondor.control import allocation_job
from monitor.schedulers.htcondor.control.submit_lines import settings

SENDS_FILES = "should_transfer_files = YES"


async def planned(**flags):
    async def find_the_program(*_):
        return b"F\0"

    tools = SimpleNamespace(check_output=find_the_program, options={})
    schedd = SimpleNamespace(tools=tools, command=lambda *words: "true")
    description = with_defaults(JobDescription(command=["bin/fit"], count=4, pack=2, **flags), JobDescription())
    context = SubmitContext(key="k-1", workdir="/w", folder="/w/.jobtrail/k-1", user="alice", time=0)
    plan = await allocation_job.plan(schedd, description, context, NewAllocations("/w/.jobtrail/k", [0, 1]))
    return settings(plan.description)


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        ({}, "IF_NEEDED"),
        ({"options": {"spool": True}}, "YES"),
        ({"extra": [SENDS_FILES, "when_to_transfer_output = ON_EXIT"], "stdout": "/dev/null"}, "YES"),
        ({"extra": ["should_transfer_files = no"]}, "NO"),
        ({"stdout": "/data/out"}, "NO"),
    ],
)
async def test_there_are_checkpoints_wherever_files_may_be_sent(flags, mode):
    own = await planned(**flags)

    assert own["shouldtransferfiles"] == mode
    assert ("checkpointexitcode" in own) == (mode != "NO")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"extra": ["initialdir = run"]}, "sets initialdir"),
        ({"extra": ["when_to_transfer_output = ON_EXIT_OR_EVICT"]}, "sets when_to_transfer_output"),
        ({"extra": ["transfer_output_files = out/a"]}, "plain names"),
        ({"extra": [SENDS_FILES], "stdout": "../out"}, "only to a path in the work folder"),
        ({"sent": ["fit"]}, "the same name"),
    ],
)
async def test_what_would_lose_results_is_refused(flags, words):
    with pytest.raises(UsageError, match=words):
        await planned(**flags)
