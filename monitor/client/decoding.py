"""Decodes jobs and events, also those of a newer daemon that has statuses and event types unknown to this client."""

from typing import Any, TypeVar

from msgspec import Raw, ValidationError, convert, json

from monitor.model.records import EVENT_TYPES, Event, Job
from monitor.model.responses import JobDetails
from monitor.model.status import JobStatus
from monitor.model.waits import WaitUpdate

_STATUS_FIELDS = {"status": "status", "from": "from_", "to": "to"}
_OF_EVERY_EVENT = ("seq", "id", "type", "time", "backfill", "source")

Record = TypeVar("Record", bound=Job | Event)


def read_job(record: Raw | bytes) -> Job:
    """Decodes a job's JSON."""
    try:
        return json.decode(record, type=Job)
    except ValidationError:
        return _with_any_status(json.decode(record), Job)


def read_event(record: Raw | bytes) -> Event:
    """Decodes an event's JSON."""
    try:
        return json.decode(record, type=Event)
    except ValidationError:
        fields = json.decode(record)
    if fields["type"] not in EVENT_TYPES:
        # A new type may mean something else by a name that we know.
        fields = {name: fields[name] for name in _OF_EVERY_EVENT}
    return _with_any_status(fields, Event)


def read_job_details(record: Raw) -> JobDetails:
    """Decodes the JSON of a job with its events."""
    fields = json.decode(record)
    details = _with_any_status(fields | {"events": []}, JobDetails)
    details.events = [read_event(json.encode(event)) for event in fields["events"]]
    return details


def read_wait_update(record: bytes) -> WaitUpdate:
    """Decodes one message of a wait's stream."""
    try:
        return json.decode(record, type=WaitUpdate)
    except ValidationError:
        fields = json.decode(record)
    jobs = [_with_any_status(job, Job) for job in fields.get("result", fields).pop("jobs", [])]
    update = convert(fields, WaitUpdate)
    (update.result or update).jobs = jobs
    return update


def _with_any_status(fields: dict[str, Any], kind: type[Record]) -> Record:
    """Makes a record in which an unknown status stays a string."""
    unknown = {key: fields[key] for key in _STATUS_FIELDS if fields.get(key) not in (None, *JobStatus)}
    record = convert(fields | dict.fromkeys(unknown, JobStatus.MISSING), kind)
    for key, word in unknown.items():
        if hasattr(record, _STATUS_FIELDS[key]):
            setattr(record, _STATUS_FIELDS[key], word)
    return record
