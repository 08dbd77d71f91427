"""One `notify` sink that sends each owner their own messages, against a real mail server."""

import asyncio
import json
import re
import signal
from collections import Counter

import pytest

from tests.support.api import sql
from tests.support.daemon import eventually, without_announcements
from tests.support.logs import append, execute, now, submit, terminated
from tests.support.recorded_schedd import ad
from tests.support.sink_events import fails, sink, sink_is, wait_until_delivered


class Group:
    """A schedd with several people's jobs. A job's cluster is its owner's number, and they share a batch name."""

    def __init__(self, schedd, log, mailbox):
        self._schedd, self._log, self._mailbox = schedd, log, mailbox
        self._ads = {}
        self.url = mailbox.url.replace("me@", "{owner}@")

    def config(self, poll=0.5, **keys):
        source = f'[sources.ap]\nowners = ["*"]\nlogs = ["{self._log}"]\npoll_interval = {poll}\n'
        return source + sink("notify", "mail", **{"url": self.url, "per": "owner", "digest": 0.1} | keys)

    def submit(self, jobs, code=1):
        """Takes the owner of each job. They start, and unless `code` is None they exit with it."""
        at = now() + 1
        for job, owner in jobs.items():
            self._ads[job] = ad(job, 2, at, Owner=owner, JobBatchName="scan", Cmd="/bin/fit", Arguments="hunter2")
        self._schedd.answer(queue=list(self._ads.values()))
        append(self._log, *(submit(job, at) + execute(job, at) for job in jobs))
        if code is not None:
            self.end(dict.fromkeys(jobs, code))

    def end(self, codes):
        """Takes the exit code of each job. They have run for a second."""
        append(self._log, *(terminated(job, self._ads[job]["QDate"] + 1, code) for job, code in codes.items()))

    @property
    def told(self):
        """How often each address has been told of each job."""
        mails = zip(self._mailbox.messages, self._mailbox.texts, strict=True)
        return Counter((mail["To"], job) for mail, text in mails for job in re.findall(r"show ap/(\S+)", text))


@pytest.fixture
def group(schedd, log, mailbox, monkeypatch):
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    return Group(schedd, log, mailbox)


def waiting(daemon):
    """The owners who, by the store, have yet to get something."""
    return {owner for (owner,) in sql(daemon.state_dir / "jobtrail.db", "SELECT owner FROM owner_cursors")}


def failing(health):
    return [each.owner for each in health.failing_recipients]


@pytest.mark.slow
async def test_fifteen_owners_get_their_own_news_through_a_refused_address_and_a_kill(daemon, group, mailbox):
    jobs = {f"{n}.0": f"user{n}" for n in range(1, 16)}
    mailbox.unknown, mailbox.answer_seconds = {"user1@example.org"}, 0.1
    assert len(group.config().splitlines()) < 10
    await daemon.start_with(group.config())
    await daemon.client.refresh()

    group.submit(jobs)
    await eventually(lambda: len(mailbox.messages) >= 5 and len(waiting(daemon)) <= 11, pause=0.01)
    await daemon.kill()
    unrecorded = waiting(daemon)
    mailbox.answer_seconds = 0
    await daemon.start()
    await eventually(lambda: len(group.told) == 14)
    await sink_is(daemon, lambda out: failing(out) == ["user1"])
    group.submit({"16.0": "user1", "17.0": "user2"})
    await eventually(lambda: group.told["user2@example.org", "17.0"])
    status = await daemon.cli("status")
    mailbox.unknown = set()
    [out] = (await wait_until_delivered(daemon)).sinks

    jobs |= {"16.0": "user1", "17.0": "user2"}
    assert set(group.told) == {(f"{owner}@example.org", job) for job, owner in jobs.items()}
    # Only a mail that was under way at the kill is repeated.
    assert {to.partition("@")[0] for (to, _), count in group.told.items() if count > 1} <= unrecorded
    assert re.search(r"mail: failing for user1 since .*550.*no such user", status.stdout, re.DOTALL)
    assert (out.failing_recipients, out.last_error, out.dropped) == ([], None, 0)


@pytest.mark.slow
async def test_odd_names_reach_nobody_else_and_their_news_is_kept_until_they_have_an_address(embedded, group, mailbox):
    odd = ["a,bob", "c@cern.ch", "josé", "x\r\nBcc: bob"]
    await embedded.start_with(group.config())
    await embedded.client.refresh()

    group.submit({f"{n}.0": owner for n, owner in enumerate(["bob", *odd], 1)})
    out = await sink_is(embedded, lambda out: len(failing(out)) == 4 and mailbox.messages)
    await eventually(lambda: "bob" not in waiting(embedded))
    await embedded.stop()
    table = {"a,bob": "ab@example.org", "c@cern.ch": "c", "josé": ["j@example.org", "j@example.com"], odd[3]: []}
    await embedded.start_with(group.config(recipients=table))
    await wait_until_delivered(embedded)

    assert sorted(failing(out)) == odd and "recipients" in out.last_error
    assert group.told == Counter(
        [
            ("bob@example.org", "1.0"),
            ("ab@example.org", "2.0"),
            ("c@example.org", "3.0"),
            ("j@example.org", "4.0"),
            ("j@example.com", "4.0"),
        ]
    )


@pytest.mark.slow
async def test_retention_keeps_what_a_failing_owner_needs_until_it_is_dropped_with_a_warning(embedded, group, mailbox):
    mailbox.unknown = {"bob@example.org"}
    await embedded.start_with("[daemon]\nretention = 1\n" + group.config())
    await embedded.client.refresh()
    group.submit({"1.0": "alice"})
    await eventually(lambda: group.told)
    group.submit({"2.0": "bob"})
    await sink_is(embedded, failing)
    group.submit({"3.0": "alice"})
    await eventually(lambda: len(group.told) == 2)

    with_events = "SELECT DISTINCT j.name FROM events e JOIN jobs j ON j.id = e.job"
    await eventually(lambda: sorted(sql(embedded.state_dir / "jobtrail.db", with_events)) == [("2.0",), ("3.0",)])
    await embedded.stop()
    sql(embedded.state_dir / "jobtrail.db", "UPDATE events SET stored_at = stored_at - 3600")
    await embedded.start_with(group.config(keep_undelivered="1h"))
    warned = await sink_is(embedded, lambda out: out.warning)
    await embedded.stop()
    await embedded.start_with(group.config(keep_undelivered=1))
    dropped = await sink_is(embedded, lambda out: out.dropped and not out.lag)

    assert warned.warning.startswith("For bob: Undelivered events will be dropped")
    assert (dropped.dropped, dropped.failing_recipients) == (1, [])


@pytest.mark.slow
async def test_events_that_go_to_nobody_are_counted_and_shown(embedded, group, log, mailbox):
    await embedded.start_with(group.config(url=mailbox.url, recipients={"alice": "a@example.org"}, digest="off"))
    await embedded.client.refresh()

    group.submit({"1.0": "alice", "2.0": "bob", "2.1": "bob"})
    append(log, fails("3.0"))
    out = await sink_is(embedded, lambda out: out.no_owner and group.told)
    status = await embedded.cli("status")

    assert (out.no_owner, out.no_recipient) == (1, {"bob": 2})
    assert group.told == {("a@example.org", "1.0"): 1}
    assert "mail: events sent to nobody: 1 with no known owner, 2 with no recipient (bob)" in status.stdout


@pytest.mark.slow
async def test_receivers_that_hang_hold_up_nobody(embedded, group, receiver, monkeypatch):
    monkeypatch.setattr("monitor.sinks.delivery.per_owner._TURN_SECONDS", 0.05)
    answer = asyncio.Event()

    async def hang_for_others(body):
        if "show ap/9.0" not in json.loads(body)["message"]:
            await answer.wait()
        return 200

    receiver.answer = hang_for_others
    await embedded.start_with(group.config(url=f"json://{receiver.address}/{{owner}}"))
    await embedded.client.refresh()
    group.submit({f"{n}.0": f"user{n}" for n in range(1, 10)})

    await eventually(lambda: receiver.taken)
    answer.set()
    await wait_until_delivered(embedded)

    assert len(receiver.taken) == 9


@pytest.mark.slow
async def test_an_outage_is_told_to_those_with_unended_jobs(embedded, group, schedd, mailbox):
    await embedded.start_with(group.config())
    await embedded.client.refresh()
    group.submit({"1.0": "alice"}, code=None)
    group.submit({"2.0": "bob"}, code=0)
    await embedded.reaches("2.0", "completed")
    await wait_until_delivered(embedded)

    schedd.script("condor_q", "echo no route >&2; exit 1")
    await eventually(lambda: mailbox.messages, timeout=90)
    schedd.mend()
    await eventually(lambda: len(mailbox.messages) == 2, timeout=90)
    await wait_until_delivered(embedded)

    assert [(mail["To"], mail["Subject"]) for mail in mailbox.messages] == [
        ("alice@example.org", "jobtrail: ap is down"),
        ("alice@example.org", "jobtrail: ap is up"),
    ]


@pytest.mark.slow
async def test_a_sink_that_loses_its_per_sends_what_an_owner_had_waiting(embedded, group, mailbox):
    mailbox.unknown = {"bob@example.org"}
    await embedded.start_with(group.config())
    await embedded.client.refresh()
    group.submit({"1.0": "bob"})
    await sink_is(embedded, failing)
    await embedded.stop()

    await embedded.start_with(group.config(url=mailbox.url).replace('per = "owner"\n', ""))
    await wait_until_delivered(embedded)

    assert group.told == {("me@example.org", "1.0"): 1}


@pytest.mark.slow
async def test_a_failing_sink_that_gains_a_per_waits_for_the_first_poll_and_is_well_again(embedded, group, mailbox):
    mailbox.unknown = {"me@example.org"}
    await embedded.start_with(group.config(url=mailbox.url, poll='"off"').replace('per = "owner"\n', ""))
    await embedded.client.refresh()
    group.submit({"1.0": "bob"})
    await sink_is(embedded, lambda out: out.last_error)
    await embedded.stop()

    await embedded.start_with(group.config())
    out = await sink_is(embedded, lambda out: group.told and not out.lag)

    assert group.told == {("bob@example.org", "1.0"): 1}
    assert (out.last_error, out.failing_since) == (None, None)


@pytest.mark.slow
async def test_news_that_waits_for_a_poll_to_name_its_owner_outlasts_a_reload_of_the_source(daemon, group, folder):
    await daemon.start_with(group.config(poll=3600))
    await daemon.client.refresh()
    group.submit({"1.0": "bob"})
    await daemon.reaches("1.0", "failed")

    (folder / "jobtrail.toml").write_text(without_announcements(group.config()))
    daemon.process.send_signal(signal.SIGHUP)
    out = await sink_is(daemon, lambda out: group.told or out.no_owner)

    assert (group.told, out.no_owner) == ({("bob@example.org", "1.0"): 1}, 0)


@pytest.mark.slow
async def test_a_refused_address_brings_no_repeats_to_those_who_get_copies(embedded, group, mailbox):
    mailbox.unknown = {"bob@example.org"}
    await embedded.start_with(group.config(url=f"{group.url}&cc=pi@example.org&bcc=log@example.org"))
    await embedded.client.refresh()
    group.submit({"1.0": "bob"})
    await sink_is(embedded, failing)
    mailbox.unknown = set()
    await wait_until_delivered(embedded)

    assert group.told == {(f"{name}@example.org", "1.0"): 1 for name in ("bob", "pi", "log")}
    assert {(mail["Cc"], mail["Bcc"]) for mail in mailbox.messages} == {("pi@example.org", None)}


@pytest.mark.slow
async def test_a_report_leaves_out_an_earlier_batch_of_the_same_name(embedded, group, mailbox):
    await embedded.start_with("[alerts]\n" + group.config(on="group.finished", attach_report=True))
    await embedded.client.refresh()

    def pages():
        return [file.get_payload(decode=True) for mail in mailbox.messages for file in mail.iter_attachments()]

    group.submit({"1.0": "alice"}, code=3)
    await eventually(pages)
    group.submit({"2.0": "alice"}, code=4)
    await eventually(lambda: len(pages()) == 2)

    assert [(b"exit 3" in page, b"exit 4" in page) for page in pages()] == [(True, False), (False, True)]


@pytest.mark.slow
async def test_a_finished_batch_is_one_mail_to_act_on_with_a_report_of_ones_own_jobs(embedded, group, mailbox):
    keys = {"attach_report": True, "recipients": {"bob": ["bob@example.org", "boss@example.org"]}}
    await embedded.start_with("[alerts]\n" + group.config(digest="1h", **keys))
    await embedded.client.refresh()
    group.submit({"111.0": "alice", "111.1": "alice", "222.5": "bob"}, code=None)
    await embedded.reaches("222.5", "running")
    await embedded.client.refresh()
    group.end({"111.0": 0, "111.1": 1, "222.5": 3})

    async def both_have_finished():
        return sum(event.kind == "batch" for event in await embedded.announced()) == 2

    await eventually(both_have_finished)
    await embedded.stop()
    await embedded.start_with("[alerts]\n" + group.config(**keys))
    await wait_until_delivered(embedded)

    mails = {mail["To"]: (mail, text) for mail, text in zip(mailbox.messages, mailbox.texts, strict=True)}
    mail, text = mails["alice@example.org"]
    assert len(mailbox.messages) == 3 and mail["Subject"] == "jobtrail: scan: 1 failed"
    assert text.splitlines() == [
        "scan: 1 failed (exit 1): 111.1",
        "→ Look for the cause in stderr, which `jobtrail output --stderr` prints.",
        "→ 111.1 ran for 1s on node7. See: jobtrail show ap/111.1",
        "scan: finished with failures. Its other jobs: 1 completed",
    ]
    for address, own, other in [
        ("alice", "exit 1", "exit 3"),
        ("bob", "exit 3", "exit 1"),
        ("boss", "exit 3", "exit 1"),
    ]:
        [report] = mails[f"{address}@example.org"][0].iter_attachments()
        page = report.get_payload(decode=True).decode()
        assert (report.get_filename(), report.get_content_type()) == ("scan.html", "text/html")
        assert own in page and other not in page and "hunter2" not in page and "/bin/fit" not in page
