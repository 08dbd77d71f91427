"""The charts' SVG, read as XML."""

from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from monitor.model.records import Request
from monitor.model.report import JobSeries, MemoryBar, Timeline, UsePoint
from monitor.render import chart_axes, charts

GIB = 2**30


def texts(chart, path):
    return ["".join(each.itertext()) for each in ElementTree.fromstring(chart).findall(path)]


def outlines(chart):
    return {each.get("class"): each.get("d") for each in ElementTree.fromstring(chart).iter("path")}


def test_statuses_are_stacked_and_named_in_words():
    times = [datetime(2026, 3, 4, tzinfo=UTC) + timedelta(minutes=n) for n in range(61)]
    chart = charts.statuses_chart(Timeline(times=times, counts={"idle": [50] * 61, "failed": [50] * 61}))

    # The axis ends a little above the 100 jobs.
    assert outlines(chart) == {
        "area status-failed": "M0 528 1000 528 1000 1000 0 1000Z",
        "area status-idle": "M0 57 1000 57 1000 528 0 528Z",
    }
    assert texts(chart, ".//text[@class='word']") == texts(chart, ".//li") == ["failed", "idle"]


@given(st.lists(st.tuples(st.floats(0, 1e8), st.integers(1, 10**6)), min_size=1, max_size=20))
def test_every_job_is_in_one_bar_of_the_run_times(pairs):
    chart = charts.run_times_chart({"completed": pairs})
    in_bars = [int(title.split()[0].replace(",", "")) for title in texts(chart, ".//title")]
    assert sum(in_bars) == sum(jobs for _, jobs in pairs)


def test_memory_over_the_request_is_marked_and_a_job_without_a_request_is_never_over():
    unlimited = MemoryBar(jobs=1, requested_bytes=None, used_bytes=3 * GIB)
    over = MemoryBar(jobs=1, requested_bytes=GIB, used_bytes=2 * GIB)
    assert texts(charts.memory_chart([unlimited]), ".//li") == ["peak use"]
    assert texts(charts.memory_chart([over, unlimited]), ".//li") == ["peak use", "over", "request"]


def test_a_sample_without_a_figure_breaks_the_line_and_a_jobs_name_stays_text():
    points = [UsePoint(0, 1, None, None), UsePoint(5, None, None, None), UsePoint(10, 2, None, None)]
    job = JobSeries(job="<b>\x1b", status="running", request=Request(), partial=False, points=points)

    drawn = charts.use_charts([job])

    assert list(drawn) == ["Busy cores"] and texts(drawn["Busy cores"], ".//li") == ["<b>\\x1b running"]
    assert drawn["Busy cores"].count("line dot") == 2


def test_the_clock_axis_has_round_local_times_across_a_change_of_the_clocks():
    first = datetime(2026, 3, 28, 16, 20, tzinfo=UTC).timestamp()
    labels = chart_axes.clock_axis(first, first + 20 * 3600, ZoneInfo("Europe/Berlin")).labels
    assert list(labels.values()) == ["18:00", "Mar 29", "06:00", "12:00"]
    assert list(labels)[-1] == datetime(2026, 3, 29, 10, tzinfo=UTC).timestamp()
