"""The `jsonl` and `log` sinks."""

import pytest

from tests.support.api import delivered, health_is, http, jsonl_sink, lines_of, lives, logs_only, sql
from tests.support.logs import append, held, now, submit, whole_life


@pytest.fixture
def archive(folder):
    return folder / "new folder" / "events.jsonl"


async def test_jsonl_holds_the_sockets_events_backfill_too_even_if_it_is_added_later(embedded, log, archive):
    append(log, lives(2))
    await embedded.follow(log)
    await embedded.stop()

    await embedded.follow(log, more=jsonl_sink(archive))
    await delivered(embedded, 6)

    assert lines_of(archive) == (await http(embedded, "/v1/events")).body["events"]


async def test_on_and_backfill_choose_a_sinks_events(embedded, log, archive):
    append(log, whole_life("1.0", code=1))
    await embedded.follow(log, more=jsonl_sink(archive) + 'on = ["failed", "held"]\nbackfill = false\n')

    append(log, whole_life("2.0", now(), code=1), whole_life("3.0", now()), submit("4.0", now()), held("4.0", now()))
    await delivered(embedded, 11)

    assert [(line["job"], line["to"]) for line in lines_of(archive)] == [("2.0", "failed"), ("4.0", "held")]


@pytest.mark.parametrize("cut", [0, 1, 40, 500])
@pytest.mark.parametrize("padding", [b"", bytes(9000)], ids=["", "and zeros"])
async def test_jsonl_mends_what_a_crash_left_before_its_cursor_was_stored(embedded, log, archive, cut, padding):
    append(log, lives(2))
    await embedded.follow(log, more=jsonl_sink(archive))
    await delivered(embedded, 6)
    await embedded.stop()
    whole = archive.read_bytes()
    archive.write_bytes(whole[: len(whole) - cut] + padding)
    sql(embedded.state_dir / "jobtrail.db", "UPDATE sinks SET cursor = 1")

    await embedded.start()
    await delivered(embedded, 6)

    assert archive.read_bytes() == whole


async def test_jsonl_keeps_what_others_wrote_and_goes_on_in_a_new_file_after_rotation(embedded, log, archive):
    archive.parent.mkdir()
    theirs = '{"seq":900,"id":"another-store:900"}\na note with no line end'
    archive.write_text(theirs)
    append(log, submit("1.0"))
    await embedded.follow(log, more=jsonl_sink(archive))
    await delivered(embedded, 1)

    rotated = archive.rename(archive.with_suffix(".1"))
    append(log, submit("2.0"))
    await delivered(embedded, 2)

    assert rotated.read_text().startswith(theirs + '\n{"seq":1,')
    assert [line["seq"] for line in lines_of(archive)] == [2]


async def test_a_sink_that_is_down_shows_its_lag_and_goes_on_after_a_restart(embedded, log, archive):
    archive.mkdir(parents=True)
    append(log, lives(2))
    await embedded.follow(log, more=jsonl_sink(archive))
    await health_is(embedded, lambda now: now.sinks[0].last_error)

    status = await embedded.cli("status")
    await embedded.stop()
    archive.rmdir()
    await embedded.start()
    await delivered(embedded, 6)

    assert status.stdout.splitlines()[-1].split()[:3] == ["archive", "jsonl", "6"] and "Is a directory" in status.stdout
    assert [line["seq"] for line in lines_of(archive)] == [1, 2, 3, 4, 5, 6]


async def test_the_log_sink_writes_a_line_for_each_event(daemon, log):
    append(log, whole_life(code=3))
    await daemon.start_with(logs_only(log) + '[sinks.diary]\ntype = "log"\n')
    await delivered(daemon, 3)

    lines = [line for line in daemon.output.splitlines() if "job.transition" in line]

    assert len(lines) == 3 and {"job=1.0", "from=running", "to=failed", "exit_code=3"} <= set(lines[2].split())
