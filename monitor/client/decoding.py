"""Reading the records of a daemon that is newer than its client."""

from typing import Any, TypeVar

from msgspec import Raw, ValidationError, convert, json

from monitor.model.records import EVENT_TYPES, Event, Job
from monitor.model.responses import JobDetails
from monitor.model.status import JobStatus

_STATUS_FIELDS = {"status": "status", "from": "from_", "to": "to"}
_OF_EVERY_EVENT = ("seq", "id", "type", "time", "backfill", "source")

Record = TypeVar("Record", bound=Job | Event)


def read_job(record: Raw) -> Job:
    try:
        return json.decode(record, type=Job)
    except ValidationError:
        return _with_any_status(json.decode(record), Job)


def read_event(record: Raw | bytes) -> Event:
    try:
        return json.decode(record, type=Event)
    except ValidationError:
        fields = json.decode(record)
    if fields["type"] not in EVENT_TYPES:
        # A new type may mean something else by a name that we know.
        fields = {name: fields[name] for name in _OF_EVERY_EVENT}
    return _with_any_status(fields, Event)


def read_job_details(record: Raw) -> JobDetails:
    fields = json.decode(record)
    story = _with_any_status(fields | {"events": []}, JobDetails)
    story.events = [read_event(json.encode(event)) for event in fields["events"]]
    return story


def _with_any_status(fields: dict[str, Any], kind: type[Record]) -> Record:
    """An unknown status stays a string. Leaving the job out would make a wait look over."""
    unknown = {key: fields[key] for key in _STATUS_FIELDS if fields.get(key) not in (None, *JobStatus)}
    record = convert(fields | dict.fromkeys(unknown, JobStatus.MISSING), kind)
    for key, word in unknown.items():
        if hasattr(record, _STATUS_FIELDS[key]):
            setattr(record, _STATUS_FIELDS[key], word)
    return record
