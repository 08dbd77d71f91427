import os
import shutil
import subprocess

import pytest

from monitor.runner import counters, memory
from monitor.runner.processes import Process, ProcessTree, read_again, read_process

MB = 2**20


def process(pid, parent=1, **fields):
    blank = Process(pid, 0, parent, 1, 1, "work", "S", 0, 0, 0, 0, 0)
    return blank._replace(**fields)


def test_a_name_with_brackets_and_bytes_that_are_no_text_is_read(folder):
    program = os.fsencode(folder) + b"/a) R (\n\xff"
    os.symlink(shutil.which("cat"), program)
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(b"x")
        child.stdout.read(1)
        seen = read_process(child.pid)
        assert (seen.name, seen.parent) == ("a) R (\n\ufffd", os.getpid())
        assert read_again(seen)
        assert not read_again(seen._replace(start=seen.start - 1))
    assert not read_again(seen)


class TestTree:
    """The tree's first process is the test's own, and the others are made up, with pids that no process can have."""

    A, B, C = 5_000_001, 5_000_002, 5_000_003

    @pytest.fixture(autouse=True)
    def _tree(self):
        self.root = read_process(os.getpid())._replace(parent=1, group=1, session=1)
        self.tree = ProcessTree(self.root.pid)

    def others(self, *processes):
        return {member.pid for member in self.tree.members([self.root, *processes])} - {self.root.pid}

    def test_a_process_that_only_shares_the_schedulers_session_is_not_the_jobs(self):
        assert self.others(process(self.A, self.root.pid), process(self.B, self.A), process(self.C)) == {self.A, self.B}

    def test_an_orphan_that_was_seen_before_stays(self):
        self.others(process(self.A, self.root.pid), process(self.B, self.A))
        assert self.others(process(self.B)) == {self.B}

    def test_an_orphan_that_was_never_seen_is_known_by_its_session(self):
        self.others(process(self.A, self.root.pid, session=self.A))
        assert self.others(process(self.B, session=self.A)) == {self.B}
        assert self.others(process(self.C, session=self.A)) == {self.C}

    def test_a_reused_pid_is_not_the_jobs_and_nor_is_its_session(self):
        self.others(process(self.A, self.root.pid, session=self.A))
        assert not self.others(process(self.A, start=9, session=self.A), process(self.B, self.A, session=self.A))


class TestCounters:
    @pytest.fixture(autouse=True)
    def _kernel(self, monkeypatch):
        self.counters, self.alive = counters.Counters(), {}
        monkeypatch.setattr(counters, "read_numbers", lambda path: {})
        monkeypatch.setattr(counters, "read_again", lambda each: self.alive.get(each.pid))

    def total(self, *processes):
        self.alive = {each.pid: each for each in processes}
        self.counters.update(list(processes))
        return self.counters.cpu_seconds

    def test_reaped_descendants_count_once(self):
        assert self.total(process(4, 3, cpu_seconds=5), process(3, 2, cpu_seconds=1), process(2)) == 6
        assert self.total(process(2, reaped_cpu_seconds=8)) == 8

    def test_an_orphan_keeps_counting_after_its_end(self):
        self.total(process(2), process(3, cpu_seconds=5))
        assert self.total(process(2, reaped_cpu_seconds=1)) == 6

    def test_a_parent_that_ignores_its_children_loses_none_of_its_own_time(self):
        self.total(process(2), process(3, 2, cpu_seconds=5))
        assert self.total(process(2, cpu_seconds=2)) == 7

    def test_a_child_that_is_reaped_just_after_its_parent_was_read_counts_once(self, monkeypatch):
        parent, child = process(2), process(3, 2, cpu_seconds=100)
        after = parent._replace(reaped_cpu_seconds=101)
        self.total(parent, child)

        def read_then_reap(each):
            seen, self.alive = self.alive.get(each.pid), {2: after}
            return seen

        monkeypatch.setattr(counters, "read_again", read_then_reap)
        self.counters.update([parent, child])
        assert self.total(after) == 101


def test_between_costly_measures_only_a_growing_heap_is_taken_on_trust(monkeypatch):
    heaps, measures = {2: 100 * MB, 3: 100 * MB}, iter([100 * MB, 7000 * MB, 8000 * MB, 9000 * MB])
    monkeypatch.setattr(memory, "_SECONDS_PER_READING", -1)
    monkeypatch.setattr(memory, "anonymous_bytes", heaps.get)
    monkeypatch.setattr(memory, "memory_bytes", lambda _: next(measures))
    meter = memory.MemoryMeter()

    def read(mapped=0):
        return meter.read([process(pid, resident_bytes=heap + mapped) for pid, heap in heaps.items()]) / MB

    assert read() == 100
    heaps[3] += 900 * MB
    assert read() == 1000
    heaps[4] = heaps[3]
    assert read() == 7000
    assert read(mapped=500 * MB) == 8000
    del heaps[4]
    assert read(mapped=500 * MB) == 9000


def test_a_vforked_child_does_not_double_its_parents_memory():
    parent = process(5_000_001, state="D", resident_bytes=500 * MB, virtual_bytes=600 * MB)
    child = parent._replace(pid=5_000_002, parent=parent.pid, state="R")
    assert memory.memory_bytes([parent, child]) == 500 * MB


def test_a_share_that_passes_on_from_a_process_that_ends_counts_once(monkeypatch):
    first, last = process(2, resident_bytes=100 * MB), process(3, resident_bytes=100 * MB)
    monkeypatch.setattr(memory, "_proportional_bytes", {first: 50 * MB, last: 100 * MB}.get)
    monkeypatch.setattr(memory, "read_again", {last: last}.get)
    assert memory.memory_bytes([first, last]) == 100 * MB
