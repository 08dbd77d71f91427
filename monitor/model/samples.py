"""The public records of what a job was using at one moment."""

from datetime import datetime

from msgspec import Struct, field

from monitor.model.public_record import PublicRecord


class ProcessSample(Struct, PublicRecord, kw_only=True, gc=False):
    """What one of a job's heaviest processes was using."""

    pid: int
    name: str
    cpu_cores: float
    memory_bytes: int


class GpuSample(Struct, PublicRecord, kw_only=True, gc=False):
    """What one of a job's GPUs was doing."""

    index: int
    name: str
    # The share of the time that it was at work, from 0 to 1.
    busy: float | None = None
    memory_bytes: int | None = None


class MachineSample(Struct, PublicRecord, kw_only=True, gc=False):
    """What the whole machine was using. Bytes that were moved are counted from the start of the job's attempt."""

    cpu_cores: float | None = None
    total_cores: int | None = None
    memory_bytes: int | None = None
    total_memory_bytes: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    received_bytes: int | None = None
    sent_bytes: int | None = None


class Sample(Struct, PublicRecord, gc=False):
    """What a job was using at one moment. A figure that is not known is None."""

    time: datetime
    # What was resident, with the pages that its processes share counted once.
    memory_bytes: int | None = None
    # The space that its files took. Only a scheduler gives this.
    disk_bytes: int | None = None
    # How many cores it kept busy since the sample before.
    cpu_cores: float | None = None
    virtual_bytes: int | None = None
    # These three are counted from the start of the attempt.
    cpu_seconds: float | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    # Whether a part of the job may have been missed, so that its true use may be higher.
    partial: bool = False
    gpus: list[GpuSample] = field(default_factory=list)
    processes: list[ProcessSample] = field(default_factory=list)
    machine: MachineSample | None = None
    # The most that was resident at any moment of the attempt so far, between samples too, where the kernel says.
    peak_memory_bytes: int | None = None


class Samples(Struct, PublicRecord, kw_only=True):
    """A job's samples, oldest first."""

    samples: list[Sample]
    # A sentence that says why there are none, or none yet, or what they lack.
    note: str | None = None
