"""The numbers of a text event are its own, though their places are remembered from an earlier event."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.model.records import Request, Usage
from tests.support.logs import START, event
from tests.support.long_logs import Run
from tests.support.parsing import only

KIB, MIB = 1024, 1024 * 1024
HEADER = "\tPartitionable Resources :    Usage  Request Allocated "


def ending(*lines):
    return only(event(5, "\n".join(["Job terminated.", "\t(1) Normal termination (return value 0)", *lines])))


def test_runs_with_numbers_of_every_width_give_their_own_usage():
    chance = random.Random(1)
    for _ in range(200):
        disk, resident, sent, received = (chance.randrange(10 ** chance.randint(1, 9)) for _ in range(4))
        run = Run(cpu=chance.randrange(86400), disk=disk, resident=resident, sent=sent, received=received)
        usage = Usage(
            cpu_seconds=run.cpu,
            memory_bytes=run.megabytes * MIB,
            disk_bytes=disk * KIB,
            sent_bytes=sent,
            received_bytes=received,
        )
        for code, text in (run.eviction(), run.end(START)[-1], run.end(START, None)[-1]):
            seen = only(event(code, text))
            assert (seen.usage, seen.attempt_cpu_seconds) == (usage, run.cpu)
            # In an eviction, a disk request that equals the use is taken for HTCondor's default.
            requested_disk = None if (code, disk) == (4, 2) else 2 * KIB
            assert seen.request == Request(cpus=1, memory_bytes=32 * MIB, disk_bytes=requested_disk)


CELL = st.none() | st.integers(0, 99_999_999)


@given(CELL, CELL, CELL)
def test_any_cell_of_a_row_can_be_empty(used, requested, allocated):
    cells = "".join(f"{'' if cell is None else cell:>9}" for cell in (used, requested, allocated))
    seen = ending(HEADER, f"\t   Memory (MB)          :{cells}")
    assert seen.usage.memory_bytes == (None if used is None else used * MIB)
    assert seen.request.memory_bytes == (None if requested is None else requested * MIB)


@pytest.mark.parametrize("cell", ["-1", "1x2", "error", "9" * 30])
def test_a_cell_that_is_no_usable_number_is_unknown_and_shifts_nothing(cell):
    seen = ending(HEADER, f"\t   Memory (MB)          : {cell:>8}       64       128")
    assert (seen.usage, seen.request) == (Usage(), Request(memory_bytes=64 * MIB))


@pytest.mark.parametrize("core_file", ["/données/核", "/" + "x" * 5000], ids=len)
def test_a_line_that_is_long_or_not_ascii_shifts_no_number(core_file):
    seen = ending(f"\t(1) Corefile in: {core_file}", "\t12  -  Total Bytes Sent By Job")
    assert seen.usage == Usage(sent_bytes=12)


def test_a_cpu_time_with_one_half_garbled_is_unknown():
    assert ending("\t\tUsr 0 0x:10:00, Sys 0 00:00:02  -  Run Remote Usage").attempt_cpu_seconds is None


def test_an_image_size_event_with_no_memory_usage_gives_its_resident_set():
    text = "Image size of job updated: 1\n\t0  -  MemoryUsage of job (MB)\n\t700  -  ResidentSetSize of job (KB)"
    assert only(event(6, text)).usage == Usage(memory_bytes=700 * KIB)
