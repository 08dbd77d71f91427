"""Writes a job's samples as a table or as CSV: for the whole job, its processes, its GPUs or its machine."""

import csv
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from monitor.cli.render.listings import fit_time
from monitor.cli.render.streams import safe_text, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.samples import Sample
from monitor.render.csv_cells import CsvDialect, csv_cell
from monitor.render.formatting import format_size, format_time, pluralize
from monitor.rules.samples.journal import busy_gpus

PARTIAL_NOTE = "A partial sample may have missed a part of the job, so the true use may be higher."


def format_cores(cores: float) -> str:
    """Returns a number of busy cores or GPUs, such as 1.50."""
    return f"{cores:.2f}"


class _Column(NamedTuple):
    # Its name in the CSV. One with no heading is only there.
    name: str
    heading: str | None = None
    format: Callable[[Any], str | None] = format_size


class Part(NamedTuple):
    """What a table of samples is about."""

    noun: str
    # Gives a sample's rows, each with its values by the names of the columns.
    rows: Callable[[Sample], Iterable[Mapping[str, object]]]
    columns: Sequence[_Column]


def _fields(record: Any) -> dict[str, object]:
    return {name: getattr(record, name) for name in record.__struct_fields__}


def _of_job(sample: Sample) -> list[dict[str, object]]:
    heaviest = max(sample.processes, key=lambda each: (round(each.cpu_cores, 1), each.memory_bytes), default=None)
    on_gpus = [gpu.memory_bytes for gpu in sample.gpus if gpu.memory_bytes is not None]
    gpus = {"busy_gpus": busy_gpus(sample), "gpu_memory_bytes": sum(on_gpus) if on_gpus else None}
    return [_fields(sample) | gpus | {"heaviest_process": heaviest and heaviest.name}]


_CPU, _MEMORY = _Column("cpu_cores", "CORES", format_cores), _Column("memory_bytes", "MEMORY")
_MOVED = _Column("read_bytes", "READ"), _Column("written_bytes", "WRITTEN")
PARTS = {
    "job": Part(
        "the job",
        _of_job,
        [
            _CPU,
            _MEMORY,
            _Column("virtual_bytes", "VIRTUAL"),
            *_MOVED,
            _Column("disk_bytes", "DISK"),
            _Column("busy_gpus", "GPUS", format_cores),
            _Column("gpu_memory_bytes"),
            _Column("cpu_seconds"),
            _Column("peak_memory_bytes"),
            _Column("heaviest_process", "HEAVIEST", str),
        ],
    ),
    "processes": Part(
        "processes",
        lambda sample: map(_fields, sample.processes),
        [_Column("pid", "PID", str), _CPU, _MEMORY, _Column("name", "PROCESS", str)],
    ),
    "gpus": Part(
        "GPUs",
        lambda sample: map(_fields, sample.gpus),
        [_Column("index", "GPU", str), _Column("busy", "BUSY", "{:.0%}".format), _MEMORY, _Column("name", "NAME", str)],
    ),
    "machine": Part(
        "the machine",
        lambda sample: [_fields(sample.machine)] if sample.machine else [],
        [
            _CPU,
            _Column("total_cores"),
            _MEMORY,
            _Column("total_memory_bytes"),
            *_MOVED,
            _Column("received_bytes", "RECEIVED"),
            _Column("sent_bytes", "SENT"),
        ],
    ),
}


def write_samples_table(samples: Sequence[Sample], part: Part) -> None:
    """Writes a table of the samples, in which those that are partial have a * after their time."""
    columns = {each.heading: each for each in part.columns if each.heading}
    rows: list[list[Cell]] = [
        [
            f"{fit_time(format_time(sample.time))}{'*' if sample.partial else ''}",
            *(None if row[each.name] is None else each.format(row[each.name]) for each in columns.values()),
            # No column is free text to be wrapped.
            None,
        ]
        for sample in samples
        for row in part.rows(sample)
    ]
    names = ("HEAVIEST", "PROCESS", "NAME")
    write_table(["TIME", *columns, ""], rows, may_cut=names, right=columns.keys() - names)
    machine = samples[-1].machine
    if part is PARTS["machine"] and machine and machine.total_cores and machine.total_memory_bytes:
        write(
            f"The machine has {pluralize(machine.total_cores, 'core')} and {format_size(machine.total_memory_bytes)}."
        )
    if any(sample.partial for sample in samples):
        write_with_note(safe_text("* "), safe_text(PARTIAL_NOTE))


def write_samples_csv(samples: Sequence[Sample], part: Part) -> None:
    """Writes the samples as CSV, with exact figures."""
    names = [each.name for each in part.columns]
    print(",".join(["time", "partial", *names]))
    csv.writer(sys.stdout, CsvDialect).writerows(
        map(csv_cell, [sample.time, int(sample.partial), *(row[name] for name in names)])
        for sample in samples
        for row in part.rows(sample)
    )
