"""What a user sees of a real pack on the `local` back end."""

import pytest

from tests.support.daemon import eventually

TASK = """echo "result $1"
[ "$1" != 900 ] || { echo "ValueError: row $JOBTRAIL_INDEX is too heavy" >&2; exit 3; }"""


@pytest.fixture(params=[pytest.param("local", marks=pytest.mark.slow)])
def scheduler(request):
    return request.param


async def test_a_campaign_from_its_table_to_its_report(site):
    await site.program("fit.sh", TASK)
    (site.laptop / "runs.csv").write_text("mass\n" + "100\n200\n900\n" * 10)
    pack = await site.submit("--each", "runs.csv", "--pack", "10", "--cpus", "2", "--", "./fit.sh", "{mass}")

    waited = await site.cli("wait", pack)

    assert (waited.code, waited.stdout.splitlines()[-1]) == (1, "30 jobs: 20 completed, 10 failed")
    assert (await site.cli("output", f"{pack}.4")).stdout == "result 200\n"
    assert (await site.cli("output", pack)).stdout.count("result") == 30
    assert (await site.cli("fetch", pack, "--to", "got")).code == 0
    assert (site.laptop / f"got/{pack}.29/stderr").read_text() == "ValueError: row 29 is too heavy\n"

    async def has_cause():
        return (
            "all 10 with mass=900, against none of 20 other jobs. Cause: exit 3: ValueError"
            in (await site.cli("report", pack)).stdout
        )

    await eventually(has_cause, 60, 0.5)
    allocation = (await site.client.job(f"{pack}.29")).allocation
    assert f"allocation  {allocation}\n" in (await site.cli("show", f"{pack}.29")).stdout
    assert f"{pack}, of which this is an allocation" in (await site.cli("show", allocation)).stdout
    assert (await site.cli("wait", allocation)).code == 0
    details = await site.client.pack(pack)
    assert [(each.number, each.tasks) for each in details.allocations] == [(0, 10), (1, 10), (2, 10)]
    assert (await site.cli("report", pack, "--html", "page.html")).code == 0
    assert "CORE-HOURS" in (site.laptop / "page.html").read_text()
