"""What a report, `jobs` and `show` say of real jobs from a table, and what another user is told."""

import csv
import io
import json

import pytest

from monitor.daemon.api import view_routes
from tests.support.api import request
from tests.support.daemon import eventually

pytestmark = pytest.mark.slow
LOCAL = '[sources.lab]\nscheduler = "local"\ncpus = 8\npoll_interval = "1s"\n'
LONG = "/data/" + "calibration/" * 10


@pytest.fixture
async def scan(embedded, folder):
    """The daemon, after 15 jobs of which those with one mass failed."""
    await embedded.start_with(LOCAL)
    rows = [{"input": f"{LONG}{n}.root", "mass": mass} for mass in ("-3", "007", "<b>secret") for n in range(5)]
    script = 'case $0 in *secret) echo "no peak" >&2; exit 3; esac'
    await embedded.client.submit("sh", "-c", script, "{mass}", each=rows, workdir=str(folder))
    await embedded.client.wait(timeout=90)
    return embedded


async def test_every_format_names_the_value_but_only_to_the_daemons_own_user(scan, monkeypatch):
    text, page, table = [(await scan.cli("report", *flags)).stdout for flags in ([], ["--html", "-"], ["--csv"])]
    [found] = (await scan.client.report()).param_failures

    assert "Failed: all 5 with mass='<b>secret', against none of 10 other jobs. Cause: exit 3: no peak\n" in text
    assert "all 5 with mass=&#x27;&lt;b&gt;secret" in page and "<b>secret" not in page
    assert [row["param_mass"] for row in csv.DictReader(io.StringIO(table))][::5] == ["-3", "007", "<b>secret"]
    assert (found.conditions[0].value, found.jobs, found.causes) == ("<b>secret", 5, {"exit 3: no peak": 5})

    monkeypatch.setattr(view_routes, "is_own_user", lambda _: False)
    async with request(scan, "/v1/report?plots=true") as response:
        answer = await response.text()
    assert "secret" not in answer and json.loads(answer)["param_failures"] == []


async def test_a_narrow_terminal_shows_the_value_that_tells_jobs_apart(scan, terminal):
    lines = await terminal.run("jobs", "--socket", scan.socket)
    assert max(map(len, lines)) <= 80 and sum("mass=007 " in line for line in lines) == 5
    assert lines[0].endswith("DETAIL") and lines[1].endswith("…  exit 0")


async def test_a_sampled_job_is_drawn_in_a_terminal_and_plotted_on_the_page(embedded, folder, terminal):
    await embedded.start_with(LOCAL)
    await embedded.client.submit("sleep", "100", sample_seconds=1, memory_bytes=2**30, workdir=str(folder))
    [job] = await eventually(lambda: _jobs(embedded))

    async def has_some():
        return len((await embedded.client.samples(job.job)).samples) > 2

    await eventually(has_some, 60)
    shown, table = [await terminal.run(name, job.job, "--socket", embedded.socket) for name in ("show", "samples")]
    page = (await embedded.cli("report", "--html", "-")).stdout
    await embedded.client.remove(job.job)
    await embedded.client.wait(timeout=60)

    [curve] = [line for line in shown if line.startswith("memory") and "▁" in line]
    assert curve.endswith("0% of 1 GiB") and max(map(len, [curve, *table])) <= 80
    assert table[-1].endswith("sleep") and any(line.startswith("sleep ") for line in shown)
    assert f"</i>{job.job} running<" in page and "<h3>Busy cores" in page and "Busy GPUs" not in page


async def _jobs(daemon):
    return [job async for job in daemon.client.jobs()]
