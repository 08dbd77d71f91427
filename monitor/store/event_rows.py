"""Turns events into narrow rows and back. What many events have in common is stored once, as a template."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct, json, msgpack
from msgspec.structs import replace

from monitor.model.records import Event
from monitor.model.times import to_datetime
from monitor.rules.advice.commands import is_rerun_command, job_name, release_command, rerun_command
from monitor.rules.jobs.public_records import can_rerun, to_event
from monitor.rules.jobs.tracked import Transition
from monitor.store.writes import NULL, BulkInsert, Write, digest

# The tables to read an event from, and the columns for `decode_event`. The time is in microseconds, to stay exact.
EVENT_TABLES = "events e CROSS JOIN event_templates t ON t.id = e.template LEFT JOIN jobs j ON j.id = e.job"
EVENT_COLUMNS = "e.seq, hex(t.record), CAST(round(e.time * 1e6) AS INTEGER), j.name, j.submission, hex(e.details)"
DAMAGED_REASON = "its stored record is damaged"
_COLUMNS = 6
_SAVE_TEMPLATES = """INSERT INTO event_templates VALUES {}
    ON CONFLICT (id) DO UPDATE SET last_seq = excluded.last_seq, record = excluded.record"""
# In a template, this stands for the id of whichever job the event is about, and for the command that releases it.
_THE_JOB = ""
# This stands for the command that reruns it.
_THE_RERUN = "rerun"


class _Details(Struct, array_like=True, omit_defaults=True, gc=False):
    """The fields of an event that are seldom the same twice."""

    reason: str | None = None
    name: str | None = None
    counts: dict[str, int] | None = None
    rerun_as: str | None = None


class DecodedEvent(NamedTuple):
    """An event that was read from the store."""

    # It is None if nothing of it could be decoded.
    event: Event | None
    is_damaged: bool


class EventRows:
    """Collects the events of one commit, in their order. They are numbered when the commit begins."""

    def __init__(self) -> None:
        self._values: list[Any] = []
        # By its id: each template's source, status, backfill, whether it is about one job, kind of problem, and record.
        self._templates: dict[int, tuple[object, ...]] = {}
        self._template_ids: dict[tuple[object, ...], int] = {}

    def __len__(self) -> int:
        return len(self._values) // _COLUMNS

    def add_transitions(self, transitions: Iterable[Transition]) -> None:
        """Adds the events that report these transitions. Their jobs must have been given their rows."""
        values, template_ids = self._values, self._template_ids
        for each in transitions:
            job = each.job
            shared = (
                job.source,
                each.from_,
                each.to,
                each.cause,
                each.via,
                each.backfill,
                each.exit_code,
                each.signal,
                each.hold_code,
                each.owner,
                each.batch,
                each.problem,
                job.pack,
                each.problem and can_rerun(job, each.to),
            )
            template = template_ids.get(shared)
            if template is None:
                template = template_ids[shared] = self._add_template(to_event(each))
            details = NULL if each.reason is None else bytearray(_encode_details(_Details(each.reason)))
            values += 0, job.row, template, each.time, 0, details

    def add(self, job_row: int | None, event: Event) -> None:
        """Adds any event, with the row of the job that it is about or, for a group's, that selectors go by."""
        details = _Details(event.reason, event.name, event.counts, event.rerun_as)
        packed = NULL if details == _NO_DETAILS else bytearray(_encode_details(details))
        self._values += 0, job_row or NULL, self._add_template(event), event.time.timestamp(), 0, packed

    def add_damaged(self, job_row: int | None, source: str, status: str | None, time: float) -> None:
        """Adds an event of an older store that can't be decoded, so that it keeps its `seq` and can be named."""
        template = digest((source, status))
        self._templates[template] = source, status, False, status is not None, None, b""
        self._values += 0, job_row or NULL, template, time, 0, NULL

    def writes(self, seqs: Sequence[int], stored_at: float | Sequence[float]) -> list[Write]:
        """Returns the writes that store the events under these numbers, with one time of storing or one for each."""
        self._values[0::_COLUMNS] = seqs
        self._values[4::_COLUMNS] = stored_at if isinstance(stored_at, Sequence) else [stored_at] * len(seqs)
        templates = [(id, seqs[-1], *columns) for id, columns in self._templates.items()]
        return [
            BulkInsert.of_rows(_SAVE_TEMPLATES, templates),
            BulkInsert("INSERT INTO events VALUES {}", _COLUMNS, self._values),
            ("UPDATE meta SET last_seq = ?", [(seqs[-1],)]),
        ]

    def _add_template(self, event: Event) -> int:
        job = None if event.job is None else _THE_JOB
        template = replace(event, seq=0, id="", time=_NO_TIME, job=job, submission=job)
        template.reason = template.name = template.counts = template.rerun_as = None
        if event.problem and event.problem.advice_command:
            command = _THE_RERUN if is_rerun_command(event.problem.advice_command) else _THE_JOB
            template.problem = replace(event.problem, advice_command=command)
        record = json.encode(template)
        id, problem = digest(record), event.problem and event.problem.kind
        self._templates[id] = event.source, event.to, event.backfill, job is not None, problem, record
        return id


def decode_event(store_id: str, row: Sequence[Any]) -> DecodedEvent:
    """Makes the event from a row that starts with `EVENT_COLUMNS`."""
    seq, template_hex, microseconds, job, submission, details_hex = row[:6]
    template = _decode_template(template_hex)
    if template is None:
        return DecodedEvent(None, True)
    event = replace(template, seq=seq, id=f"{store_id}:{seq}", time=to_datetime(microseconds / 1e6))
    if event.job is not None:
        event.job, event.submission = job, submission
        if (problem := event.problem) and problem.advice_command is not None:
            make = rerun_command if problem.advice_command == _THE_RERUN else release_command
            command = make([job_name(event.source, job)], problem.next_request)
            event.problem = replace(problem, advice_command=command)
    if details_hex:
        try:
            details = _decode_details(bytes.fromhex(details_hex))
        except (DecodeError, UnicodeDecodeError):
            event.reason = DAMAGED_REASON
            return DecodedEvent(event, True)
        event.reason, event.name, event.counts = details.reason, details.name, details.counts
        event.rerun_as = details.rerun_as
    return DecodedEvent(event, False)


@lru_cache(maxsize=256)
def _decode_template(record_hex: str) -> Event | None:
    try:
        return json.decode(bytes.fromhex(record_hex), type=Event)
    except (DecodeError, UnicodeDecodeError):
        return None


_NO_TIME, _NO_DETAILS = to_datetime(0), _Details()
_encode_details, _decode_details = msgpack.Encoder().encode, msgpack.Decoder(_Details).decode
