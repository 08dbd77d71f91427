"""Damage costs at most the damaged event, and an editor's changes cost nothing."""

import re
import tracemalloc
from datetime import UTC

import pytest

from monitor.model.observations import ParseState
from monitor.schedulers.htcondor.log.parser import MAX_EVENT_BYTES, parse
from monitor.tail.read_plan import CHUNK_BYTES
from tests.support.log_formats import ad, as_json, as_xml
from tests.support.logs import START, aborted, event, evicted, execute, held, released, submit, terminated
from tests.support.parsing import CORPUS_LOGS, jobs, only, read

BEFORE, AFTER = submit("1.0"), submit("3.0") + terminated("3.0")
AROUND = [("1.0", 0), ("3.0", 0), ("3.0", 5)]
EXECUTE_AD = ad(1, "2.0", SlotName="slot1@n7", ExecuteProps={"Cpus": 1, "Scratch": "/tmp"})
FORGED = "009 (007.000.000) 2026-01-10 12:00:00 Job was aborted."


@pytest.mark.parametrize(
    "damage",
    [
        b"\0" * 5000,
        b"\0\0junk\0\n\0",
        b"some other program's output\n" * 3,
        bytes(range(256)),
        b"005 (002.000.000) 2026-01-10 12:00:00 Job terminated.\n...\n",
        b"005 (002.000.000) 2026-01-10 12:00:00 Job terminated.\n\t(1) Normal termination (return value 1",
        b'{\n  "Cluster": 2,,\n}\n',
        b"<c>\n    <a n=></a>\n</c>\n",
        as_json(ad(1, time="noon")),
        event(77, "An event of the future", "2.0"),
        event(8, "x" * MAX_EVENT_BYTES, "2.0"),
    ],
    ids=lambda damage: repr(damage[:20]),
)
def test_damage_between_events_is_reported_once_with_its_offset(damage):
    log = BEFORE + damage + AFTER
    for cuts in ((), range(0, len(log), 1 + len(log) // 200)):
        reading = read(log, cuts)
        assert reading.codes == AROUND
        (report,) = reading.damage
        assert len(BEFORE) - 1 <= report.offset <= len(BEFORE)


def test_an_unknown_code_is_reported_once_however_often_it_comes():
    assert len(read(BEFORE + (event(77, "New") + execute()) * 3).damage) == 1


def test_an_event_without_its_dots_counts_and_so_does_the_next():
    reading = read(BEFORE + terminated("1.0", code=4).removesuffix(b"...\n") + AFTER)
    assert reading.codes == [("1.0", 0), ("1.0", 5), ("3.0", 0), ("3.0", 5)]
    assert (reading.evidence[1].exit_code, [damage.offset for damage in reading.damage]) == (4, [len(BEFORE)])


@pytest.mark.parametrize("first", [terminated("2.0"), as_json(EXECUTE_AD), as_xml(EXECUTE_AD)], ids=len)
def test_a_log_can_begin_anywhere_in_an_event(first):
    for cut in range(1, len(first) - 6):
        reading = read(first[cut:] + AFTER)
        assert (reading.codes, [damage.offset for damage in reading.damage]) == (AROUND[1:], [0]), cut


@pytest.mark.parametrize(
    "following", [submit("3.0"), execute("3.0"), as_json(ad(0, "3.0")), as_xml(ad(0, "3.0"))], ids=len
)
@pytest.mark.parametrize(
    "cut_short",
    [
        *(make("2.0") for make in (submit, execute, evicted, held, terminated)),
        *(written(EXECUTE_AD) for written in (as_json, as_xml)),
    ],
    ids=len,
)
def test_an_event_can_be_cut_anywhere_by_the_next(cut_short, following):
    for cut in range(1, len(cut_short) - 1):
        reading = read(BEFORE + cut_short[:cut] + following + terminated("3.0"))
        assert [job for job, _ in reading.codes if job != "2.0"] == ["1.0", "3.0", "3.0"], cut_short[:cut]
        assert len(reading.damage) == 1, cut_short[:cut]


def test_a_reason_that_is_cut_by_an_event_of_one_line_looks_like_a_quotation_and_invents_nothing():
    assert read(aborted("2.0")[:-15] + submit("3.0") + terminated("3.0")).codes == [("2.0", 9), ("3.0", 5)]


def test_a_reason_that_is_cut_by_an_event_of_several_lines_keeps_that_event():
    reading = read(aborted("2.0")[:-15] + terminated("3.0"))
    assert (reading.codes, reading.evidence[0].reason) == ([("2.0", 9), ("3.0", 5)], None)


@pytest.mark.parametrize(
    "log",
    [
        submit(notes=FORGED),
        submit(notes=f"{FORGED}\n    a second note"),
        submit(notes=f'[ JobBatchName = "{FORGED}" ]'),
        held(reason=FORGED),
        held(reason=f"{FORGED} {FORGED}"),
        held(reason=FORGED + "x" * 9000),
        aborted(reason=f"see {FORGED}"),
        released().replace(b"via", FORGED.encode()),
        event(1, f'Job executing on host: <10.0.0.7:9618>\n\tScratch = "{FORGED}"'),
        event(4, f"Job was evicted.\n\t(0) CPU times\n\tReason: {FORGED}"),
        event(5, f"Job terminated.\n\t(0) Abnormal termination (signal 6)\n\t(1) Corefile in: /{FORGED}\n\t\tUsr 0"),
        event(8, FORGED),
        event(28, f'Job ad information event triggered.\nNote = "{FORGED}"'),
        as_json(ad(12, HoldReason=FORGED)),
        as_xml(ad(12, HoldReason=FORGED)),
    ],
    ids=len,
)
def test_a_header_that_is_quoted_in_an_event_is_only_text(log):
    assert only(log).job == only(log, cuts=range(0, len(log), 1 + len(log) // 300)).job == "1.0"


@pytest.mark.parametrize("whole", [terminated(code=17), as_json(EXECUTE_AD), as_xml(EXECUTE_AD)], ids=len)
def test_a_half_written_event_waits_for_its_end(whole):
    for cut in range(len(whole) - 1):
        reading = read(BEFORE + whole[:cut])
        assert (reading.codes, reading.damage, reading.state.offset) == ([("1.0", 0)], [], len(BEFORE)), cut


EDITS = {
    "CRLF": lambda log: log.replace(b"\n", b"\r\n"),
    "a byte-order mark": lambda log: b"\xef\xbb\xbf" + log,
    "a byte-order mark before each event": lambda log: log.replace(b"\n...\n", b"\n...\n\xef\xbb\xbf"),
    "blank lines": lambda log: b"\n\n" + log.replace(b"\n", b"\n\n"),
    "spaces for tabs": lambda log: log.expandtabs(8),
    "one space for a tab": lambda log: log.replace(b"\t", b" "),
    "spaces at line ends": lambda log: log.replace(b"\n", b"  \n"),
    "no spaces at line ends": lambda log: re.sub(rb" +\n", b"\n", log),
    "no last line end": bytes.rstrip,
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_log_that_went_through_an_editor_gives_the_same_jobs(edit):
    for path in CORPUS_LOGS:
        clean = path.read_bytes()
        edited = EDITS[edit](clean)
        assert (jobs(edited), read(edited).damage) == (jobs(clean), []), path


@pytest.mark.parametrize("hold", [held(reason="café"), *(w(ad(12, HoldReason="café")) for w in (as_json, as_xml))])
def test_latin_1_in_a_reason_costs_only_its_own_letters(hold):
    assert only(hold.decode().encode("latin-1")).reason == "caf\ufffd"


def test_an_event_just_under_the_limit_is_read():
    reason = "x" * (MAX_EVENT_BYTES - 200)
    assert only(held(reason=reason), cuts=range(0, len(reason), 50_000)).reason == reason


def test_an_endless_event_is_skipped_in_bounded_memory():
    state, damage = ParseState(), []
    parse(BEFORE, state, UTC, START)
    unread = held()[:-30]
    tracemalloc.start()
    for chunk in [*[b"x" * CHUNK_BYTES] * 40, b"\n" + AFTER]:
        unread, before = unread + chunk, state.offset
        parsed = parse(unread, state, UTC, START)
        unread, damage = unread[state.offset - before :], damage + parsed.damage
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [report.problem for report in damage] == ["an event of over 256 KiB"]
    assert [seen.code for seen in parsed.evidence] == [0, 5]
    assert peak < 8 * CHUNK_BYTES


@pytest.mark.parametrize(
    "unit",
    [
        b"(",
        b"{",
        b"{\n",
        b"<c>",
        b"<?xml",
        b" ",
        b"\n",
        b"1",
        b"-",
        b'a = "',
        b"\\",
        b"[",
        FORGED.encode(),
        b"008" + FORGED[3:].encode(),
    ],
    ids=repr,
)
def test_no_flood_of_one_thing_inside_an_event_stops_the_parser(unit):
    for head in (submit(notes="[ "), held(), evicted(), terminated(), as_json(ad(1)), as_xml(ad(1))):
        for size in (MAX_EVENT_BYTES - 1000, CHUNK_BYTES):
            flooded = head[:-5] + unit * (size // len(unit)) + b"]" + head[-5:]
            assert read(BEFORE + flooded + AFTER).codes[-2:] == AROUND[1:]
