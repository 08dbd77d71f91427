"""The samples of real jobs, against what other tools saw of the same jobs."""

import itertools
import shutil

import msgspec
import psutil
import pytest

from monitor.model.samples import MachineSample, Sample
from monitor.runner.sampler import pause_seconds
from tests.support.daemon import eventually
from tests.support.programs import need
from tests.support.sampled_job import named_python

MB = 2**20
TIME = ["/usr/bin/time", "-o", "time.txt", "-f", "%U %S %M"]
# hashlib lets two threads work at once.
HOG = """
import hashlib, threading, time
def work():
    while time.process_time() < 4:
        hashlib.sha256(held)
input()
held = b"x" * 300_000_000
threads = [threading.Thread(target=work) for _ in range(2)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
print()
input()
"""


def tell(process):
    """Lets the job take its next step, and waits for it to say that it has."""
    process.stdin.write(b"\n")
    assert process.stdout.readline()


def end_timed(job, process):
    """Ends the job, and returns the CPU seconds and the peak of memory that /usr/bin/time saw."""
    process.communicate(b"\n")
    user, system, kilobytes = map(float, (job.folder / "time.txt").read_text().split())
    return user + system, kilobytes * 1024


@pytest.mark.slow
async def test_a_busy_grandchild_is_measured_as_time_and_psutil_measure_it(job):
    need("/usr/bin/time")
    process = job.start(*TIME, "sh", "-c", '"$@"; true', "-", named_python(job.folder, "hog"), "-uc", HOG, every=0.5)
    await job.next_sample()
    tell(process)
    last = await job.next_sample()
    hog = psutil.Process(process.pid).children()[0].children()[0]
    seen_cpu, seen_memory = sum(hog.cpu_times()[:4]), hog.memory_info()
    timed_cpu, timed_memory = end_timed(job, process)

    pairs = list(itertools.pairwise(job.events("sample")))
    by_rates = sum(sample["cpu_cores"] * (sample["time"] - before["time"]) for before, sample in pairs)
    by_hogs_rates = sum(
        each["cpu_cores"] * (sample["time"] - before["time"])
        for before, sample in pairs
        for each in sample.get("processes", [])
        if each["name"] == "hog"
    )
    [named] = [each for each in last["processes"] if each["name"] == "hog"]
    assert named["pid"] == hog.pid
    for cpu in seen_cpu, timed_cpu:
        assert [last["cpu_seconds"], by_rates, by_hogs_rates] == pytest.approx([cpu] * 3, rel=0.1)
    for held in seen_memory.rss, timed_memory:
        assert [last["memory_bytes"], named["memory_bytes"]] == pytest.approx([held] * 2, rel=0.1)
    assert last["virtual_bytes"] == pytest.approx(seen_memory.vms, rel=0.1)


@pytest.mark.slow
async def test_children_that_live_between_samples_are_counted(job):
    need("/usr/bin/time")
    child = "import time\nwhile time.process_time() < 0.05: pass"
    script = 'read _; for _ in $(seq 30); do python3 -Sc "$0"; done; echo; read _'
    process = job.start(*TIME, "sh", "-c", script, child, every=0.5)
    tell(process)
    last = await job.next_sample()
    assert last["cpu_seconds"] == pytest.approx(end_timed(job, process)[0], rel=0.1)


@pytest.mark.slow
async def test_shared_pages_count_once_until_they_are_written(job):
    code = """
import os
held = bytearray(b"x") * (100 << 20)
(wait, go), (done, say) = os.pipe(), os.pipe()
for _ in range(2):
    if not os.fork():
        os.read(wait, 1)
        held[::4096] = bytes(len(held) // 4096)
        os.write(say, b"x")
        os.read(os.pipe()[0], 1)
input(); print()
input(); os.write(go, b"xx"); os.read(done, 1); os.read(done, 1); print()
input()
"""
    process = job.start("python3", "-uSc", code)
    tell(process)
    assert 100 * MB < (await job.next_sample())["memory_bytes"] < 125 * MB
    tell(process)
    await eventually(lambda: 300 * MB < job.events("sample")[-1]["memory_bytes"] < 330 * MB)


@pytest.mark.slow
async def test_a_spike_between_samples_is_in_the_peak(job):
    process = job.start("python3", "-uSc", "input(); n = 100 << 20; b'x' * n; print(); input()", every=1)
    tell(process)
    sample = await job.next_sample()
    assert sample["memory_bytes"] < 30 * MB < 100 * MB < sample["peak_memory_bytes"] < 130 * MB


async def test_an_orphan_and_the_bytes_of_ended_children_are_the_jobs(job):
    (job.programs / "orphan").symlink_to(shutil.which("sleep"))
    script = "read _; (orphan 600 &); head -c 5000000 /dev/zero >file; cksum file file >/dev/null; echo; read _"
    tell(job.start("sh", "-c", script))
    sample = await job.next_sample()
    await eventually(lambda: "orphan" in [each["name"] for each in job.events("sample")[-1]["processes"]])
    assert (sample["read_bytes"], sample["written_bytes"]) == pytest.approx((15e6, 5e6), rel=0.02)


async def test_an_idle_job_shows_none_of_the_samplers_own_use(job):
    tell(job.start("cat"))
    sample = await job.next_sample()
    assert [each["name"] for each in sample["processes"]] == ["cat"]
    assert sample["memory_bytes"] < 4 * MB
    assert sample["read_bytes"] < 50_000
    assert set(sample) - {"event"} <= set(Sample.__struct_fields__)
    assert "partial" not in sample
    machine = msgspec.convert(sample["machine"], MachineSample)
    assert (machine.total_cores, machine.total_memory_bytes) == (psutil.cpu_count(), psutil.virtual_memory().total)
    assert 0 <= machine.cpu_cores <= machine.total_cores
    assert 0 < machine.memory_bytes < machine.total_memory_bytes


@pytest.mark.parametrize("cause", ["told", "nodes", "srun"])
async def test_a_job_with_parts_elsewhere_has_partial_samples(job, cause):
    (job.programs / "srun").symlink_to(shutil.which("cat"))
    job.env["SLURM_JOB_NUM_NODES"] = "2" if cause == "nodes" else "1"
    tell(job.start("srun" if cause == "srun" else "cat", partial=cause == "told"))
    assert (await job.next_sample())["partial"]


def test_a_young_job_is_sampled_sooner_than_the_interval():
    ages = itertools.accumulate(range(6), lambda age, _: age + pause_seconds(age, 10), initial=0)
    assert list(ages) == [0, 1, 2, 4, 8, 16, 26]
