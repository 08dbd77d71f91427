"""The mail about a campaign that a policy mends, on the real local queue."""

import getpass

import pytest

from tests.support.daemon import eventually
from tests.support.sink_events import sink, wait_until_delivered

SOURCE = '[sources.site]\nscheduler = "local"\npoll_interval = "1s"\ncpus = 4\n[alerts]\n'
POLICY = "[policies.again]\nexit_code = 75\n"
# Job 0 has a bug. The others exit 75 at their first start.
FLAKY = (
    '[ "$JOBTRAIL_INDEX" != 0 ] || exit 3; [ -e "ran.$JOBTRAIL_INDEX" ] || { touch "ran.$JOBTRAIL_INDEX"; exit 75; }'
)


@pytest.fixture(params=[pytest.param("local", marks=pytest.mark.slow)])
def scheduler(request):
    return request.param


async def test_only_the_job_that_no_policy_mends_is_told_as_a_failure(site, mailbox):
    async def restart(digest):
        url = mailbox.url.replace("me@", "{owner}@")
        await site.daemon.stop()
        await site.daemon.start_with(
            SOURCE + POLICY + sink("notify", url=url, per="owner", digest=digest, attach_report=True)
        )

    async def batch_has_finished():
        return any(event.kind == "batch" for event in await site.daemon.announced())

    await restart("1h")
    await site.program("flaky.sh", FLAKY)
    cluster = await site.submit("--count", "4", "--batch", "scan", "--", "./flaky.sh")
    await eventually(batch_has_finished, timeout=100)
    await restart(0.1)
    await wait_until_delivered(site.daemon)

    [mail], [text] = mailbox.messages, mailbox.texts
    assert mail["To"] == f"{getpass.getuser()}@example.org"
    assert mail["Subject"] == "jobtrail: scan: 3 retried by a policy, 1 failed"
    counts, *_, example, actions, end = text.splitlines()
    assert counts == f"scan: 1 failed (exit 3): {cluster}.0"
    assert example.startswith(f"→ {cluster}.0 ran for ") and example.endswith(f"jobtrail show site/{cluster}.0")
    assert actions == "scan: 3 jobs went wrong (exit 75) and were run again; 3 have since succeeded"
    assert end == "scan: finished with failures. Its other jobs: 3 completed"
    [report] = mail.iter_attachments()
    assert b"exit 3" in report.get_payload(decode=True) and b"flaky.sh" not in report.get_payload(decode=True)
