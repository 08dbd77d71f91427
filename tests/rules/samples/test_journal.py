"""Reading a sampled job's journal, and what its samples do to the job."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.rules.samples.journal import JournalParser, JournalState
from monitor.rules.samples.notes import samples_note
from monitor.rules.samples.thinning import MOST_KEPT, Point, thinned, to_keep
from monitor.rules.samples.usage import add_samples
from monitor.rules.verdicts.alerts import AlertThresholds, due_alerts
from tests.support.journals import MB, gpus, header, line, sample_line
from tests.support.logs import START, evicted, execute, resumed, sample, submit, suspended, terminated, transfer
from tests.support.story import Story, ad

OFF = float("inf")
LIMITS = AlertThresholds(OFF, OFF, OFF, 0.9, OFF, OFF, False, no_cpu_seconds=600, no_gpu_seconds=600)


class SampledJob:
    """A job that began to run at `START`, and the state of its journal."""

    def __init__(self):
        self.story, self.state, self.samples = Story().log(submit(), execute(at=0)), JournalState(), []
        self.tracked = self.story.source_jobs.jobs["1.0"][0]

    def read(self, *lines, now=10_000):
        """Reads a file that now holds these lines."""
        content, state = b"".join(lines), self.state
        if not state.is_same_file(content[state.read_from :]):
            state.rewind()
        new = JournalParser(state, self.tracked, 10, START + now).parse(content[state.read_from :])
        state.taken += len(new)
        self.samples += new
        add_samples(self.tracked, state, new)
        return self

    @property
    def times(self):
        return [each.time.timestamp() - START for each in self.samples]

    @property
    def note(self):
        return samples_note(self.tracked, self.state, None)

    def alerts(self, now):
        return [(each.name, each.episode - START) for each in due_alerts(self.tracked, LIMITS, START + now)]


def series(first, last, step=10, **figures):
    return [sample_line(START + time, **figures) for time in range(first, last + 1, step)]


HEADER = header(START)


@settings(max_examples=20)
@given(st.lists(st.integers(0, 3000)))
def test_each_sample_is_taken_once_however_the_file_grows(sizes):
    content, job = b"".join([HEADER, *series(10, 100), b"\n", header(START + 200), *series(210, 300)]), SampledJob()

    for size in [*sorted(sizes), len(content)]:
        job.read(content[:size])

    assert (job.times, job.note) == ([*range(10, 101, 10), *range(210, 301, 10)], None)


def test_a_replaced_file_gives_only_what_is_new():
    job = SampledJob().read(HEADER, *series(10, 10), *series(30, 50))

    job.read(b"").read(HEADER, *series(10, 20, megabytes=900)).read(HEADER, *series(10, 70))
    job.read(header(START + 200), *series(210, 210))

    assert job.times == [10, 30, 40, 50, 60, 70, 210]
    assert job.tracked.memory_bytes == 900 * MB


@pytest.mark.parametrize(
    "damage",
    [
        b'{"event": "sample", "ti\n',
        b'{"event": "sample", "ti',
        b"\0" * 100,
        b"\xff\xfe\n",
        b"[1]\n",
        b'{"a":' * 10_000 + b"\n",
        b"x" * 200_000 + b"\n",
        b'{"event": "sample", "time": 1e999}\n',
        line(event="sample"),
        line(journal="one"),
        sample_line(1e18),
        sample_line(START + 15, megabytes=-1),
        sample_line(START + 15, megabytes=2**60),
        sample_line(START + 15, cpu_cores=1e9),
        sample_line(START + 15, cpu_cores="many"),
        sample_line(START + 15, gpus=gpus(7)),
        sample_line(START + 15, machine={"sent_bytes": 2**70}),
    ],
    ids=lambda damage: repr(damage[-30:]),
)
def test_a_damaged_line_costs_only_that_line(damage):
    start, job = b"".join([HEADER, *series(10, 10), damage]), SampledJob()

    job.read(start[:100_000]).read(start, *series(20, 30))

    assert (job.times, job.tracked.memory_bytes) == ([10, 20, 30], 100 * MB)
    assert job.note == "Its journal of samples has 1 damaged line, which had to be left out."


def test_samples_outlive_a_lost_header_and_unknown_events_and_keys():
    job = SampledJob().read(HEADER[5:], line(event="later"), *series(10, 20, colour="red"))

    assert job.times == [10, 20]


def test_a_newer_format_is_named_and_not_guessed_at():
    job = SampledJob().read(header(START, journal=2), *series(10, 20), b"binary\n")

    assert (job.times, job.note) == ([], "Its samples are in format 2, from a newer jobtrail. Upgrade to read them.")


def test_the_note_says_why_there_are_no_samples():
    job, failure = SampledJob(), line(event="unsampled", time=START, reason="the node has no python3\x1b")
    assert job.note.startswith("No samples have arrived yet.")
    assert job.read(failure).note == "It could not be sampled: the node has no python3\\x1b."
    assert job.read(failure, HEADER).note == "Its first sample is yet to come."
    job.story.log(terminated())
    assert job.note == "It stopped before its first sample."


@pytest.mark.parametrize("offset", [-7200, 90, 7200])
def test_samples_from_a_node_whose_clock_is_off_are_dated_by_the_start_of_their_attempt(offset):
    job = SampledJob()
    job.story.log(evicted(at=25)).quiet()
    job.read(header(START + offset), *series(offset + 10, offset + 20), now=25)
    job.story.log(execute(at=500), terminated(at=525))
    job.read(header(START + offset + 500), *series(offset + 510, offset + 520, megabytes=300))

    assert job.times == [10, 20, 510, 520]
    assert [each.memory_bytes for each in job.tracked.attempts] == [100 * MB, 300 * MB]


def test_a_clock_that_is_set_during_the_run_loses_no_sample():
    job = SampledJob().read(HEADER, *series(10, 20), *series(-3570, -3560), now=45)

    assert job.times == [10, 20, 30, 40]


def test_an_absurd_interval_dates_no_sample_far_in_the_future():
    job = SampledJob().read(header(START, every=1e9), *series(10, 10), *series(-4000, -1000), now=45)

    assert max(job.times) == 105


def test_peaks_and_means_become_the_use():
    job = SampledJob()
    job.story.log(terminated(at=101))
    spike = sample_line(START + 100, peak_memory_bytes=700 * MB, cpu_seconds=199.5, gpus=gpus(1, 1))
    job.read(HEADER, *series(1, 10, step=1, gpus=gpus(0, 0)), *series(20, 90, gpus=gpus(0.5, 0.5)), spike)

    shown = job.story.job()
    assert (shown.usage.memory_bytes, shown.usage.cpu_seconds, shown.usage.average_gpus) == (700 * MB, 199, 1.0)
    assert (shown.sample_count, shown.partial_usage) == (19, [])


def test_samples_never_lower_a_figure_from_the_scheduler():
    job = SampledJob()
    job.story.poll(200, ad(status=2, JobStartDate=START, MemoryUsage=500, RemoteUserCpu=150, GPUsAverageUsage=0.9))

    job.read(HEADER, *series(10, 200, partial=True, cpu_seconds=20, gpus=gpus(0)))

    shown = job.story.job()
    assert (shown.usage.memory_bytes, shown.usage.cpu_seconds, shown.usage.average_gpus) == (500 * MB, 150, 0.9)
    assert shown.partial_usage == []


@pytest.mark.parametrize(
    ("lines", "ended_at", "expected"),
    [
        (series(10, 200, cpu_seconds=5, partial=True), 200, ["memory_bytes", "cpu_seconds"]),
        (series(10, 200, cpu_seconds=5), 2000, ["memory_bytes", "cpu_seconds"]),
        (series(10, 30, cpu_seconds=5), 30, ["memory_bytes"]),
        (series(10, 30, peak_memory_bytes=200 * MB), 30, []),
        (series(10, 30, peak_memory_bytes=200 * MB), 39, ["memory_bytes"]),
        (series(10, 100, cpu_seconds=5), 109, ["cpu_seconds"]),
        ([header(START + 1, every=600), *series(600, 9000, 600, cpu_seconds=5)], 9000, ["memory_bytes"]),
    ],
    ids=["partial", "cut short", "few", "few with peaks", "few with no end", "no last sample", "far apart"],
)
def test_a_figure_that_samples_may_understate_is_marked(lines, ended_at, expected):
    job = SampledJob()
    job.story.log(sample(megabytes=1), terminated(at=ended_at))

    assert job.read(HEADER, *lines).story.job().partial_usage == expected


def test_a_sample_raises_the_alert_for_memory():
    job = SampledJob()
    job.story.poll(5, ad(status=2, RequestMemory=1000))

    assert [name for name, _ in job.read(HEADER, *series(10, 10, megabytes=950)).alerts(10)] == ["near_memory_limit"]


def test_doing_nothing_is_one_episode_until_the_job_works_again():
    job, lines = SampledJob(), [HEADER, *series(10, 100), *series(110, 690, cpu_cores=0.001)]
    assert job.read(*lines).alerts(now=2000) == []
    lines += series(700, 900, cpu_cores=0)
    assert job.read(*lines).alerts(now=900) == [("no_cpu_use", 100)]
    lines += [*series(910, 910, cpu_cores=0, partial=True), *series(920, 1600, cpu_cores=0)]
    assert job.read(*lines).alerts(now=1600) == [("no_cpu_use", 100)]
    lines += series(1610, 1610)
    assert job.read(*lines).alerts(now=1610) == []
    assert job.read(*lines, *series(1620, 2300, cpu_cores=0)).alerts(now=2300) == [("no_cpu_use", 1610)]
    assert job.alerts(now=9000) == []


@pytest.mark.parametrize(
    ("lines", "events", "expected"),
    [
        (series(10, 700, gpus=gpus(0, 0)), [], ["no_gpu_use"]),
        (series(10, 700, gpus=gpus(0, 0.5)), [], []),
        (series(10, 700, gpus=gpus(0, None)), [], []),
        (series(10, 700, cpu_cores=None), [], []),
        (series(10, 700, cpu_cores=0, gpus=gpus(0), partial=True), [], []),
        (series(10, 700, 690, cpu_cores=0), [], []),
        (series(10, 700, cpu_cores=0), [suspended(at=5)], []),
        (series(10, 700, cpu_cores=0), [suspended(at=5), resumed(at=650)], []),
        (series(10, 700, cpu_cores=0), [transfer(at=690, what="Started transferring output files")], []),
    ],
    ids=["idle", "one busy", "unknown GPU", "unknown CPU", "partial", "gap", "suspended", "resumed", "transfer"],
)
def test_only_what_was_measured_throughout_counts_as_doing_nothing(lines, events, expected):
    job = SampledJob()
    job.story.log(*events)

    assert [name for name, _ in job.read(HEADER, *lines).alerts(now=700)] == expected


def running(age, cpu=0, **more):
    figures = {"JobUniverse": 5, "JobStartDate": START, "JobCurrentStartExecutingDate": START, "RemoteUserCpu": cpu}
    return ad(status=2, StatsLifetimeStarter=age, **figures | more)


def test_the_schedulers_figures_count_only_up_to_when_they_were_measured():
    job = SampledJob()
    job.story.poll(400, running(300, cpu=290)).poll(1400, running(300, cpu=290))
    assert job.alerts(now=1400) == []
    job.story.poll(1500, running(1200, cpu=291))
    assert job.alerts(now=1500) == [("no_cpu_use", 300)]
    job.story.poll(2200, running(2100, cpu=400))
    assert job.alerts(now=2200) == []


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (running(900), ["no_cpu_use"]),
        (running(900, cpu=800, RequestGPUs=1, GPUsAverageUsage=0.0), ["no_gpu_use"]),
        (running(900, cpu=800, RequestGPUs=1, GPUsAverageUsage=0.4), []),
        (running(900, cpu=800, RequestGPUs=1), []),
        (running(900, cpu=800, GPUsAverageUsage=0.0), []),
        (running(None), []),
        (running(5000), []),
        (running(900, cpu=None), []),
        (running(900, JobUniverse=7), []),
        (running(900, JobUniverse=11), []),
        (running(900, JobCurrentStartExecutingDate=START + 700), []),
    ],
)
def test_a_first_poll_can_show_a_job_that_has_never_done_anything(listed, expected):
    job = SampledJob()
    job.story.poll(1000, listed)

    assert [name for name, _ in job.alerts(now=1000)] == expected


def test_a_long_series_stays_bounded_and_keeps_its_peaks_its_ends_and_its_spread():
    kept = []
    for number in range(20_000):
        kept.append(Point(number, 9 if number == 777 else number % 5, 8.0 if number == 4321 else 1.0))
        if len(kept) > MOST_KEPT:
            kept = to_keep(kept)

    numbers, drawn = [point.number for point in kept], [point.number for point in thinned(kept, 20)]
    assert numbers[-250:] == list(range(19_750, 20_000))
    assert {number // 500 for number in numbers} == set(range(40))
    assert {0, 777, 4321, 19_999} <= set(drawn)
    assert len(drawn) <= 20
