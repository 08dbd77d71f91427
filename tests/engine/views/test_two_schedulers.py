"""One daemon with HTCondor and Slurm, whose ids overlap."""

import json

from tests.support.recorded_schedd import ad
from tests.support.recorded_slurm import T0, RecordedSlurm, accounted, queued


async def test_every_view_tells_the_sources_apart(daemon, schedd):
    RecordedSlurm(schedd.folder)
    ended = [accounted("12_0"), accounted("12_1", "TIMEOUT"), accounted("12_2", "OUT_OF_MEMORY", ExitCode="0:125")]
    (schedd.folder / "now").write_text(f"{T0 + 30}\n")
    (schedd.folder / "tables").write_text(json.dumps({"squeue": [queued("18")], "sacct": ended}))
    schedd.answer(history=[ad("12.0", 4, T0, ExitCode=3)])
    await daemon.start_with('[sources.ap]\n[sources.hpc]\nscheduler = "slurm"\nowners = ["alice"]')

    waited = await daemon.cli("wait", "12")
    [picture] = (await daemon.cli("watch", "--once", "--json", "--by", "cluster")).records
    report = await daemon.client.report("12")

    assert {line.split()[0] for line in waited.stdout.splitlines()[:-1]} == {"ap/12.0", "hpc/12_1", "hpc/12_2"}
    assert {row["name"]: row["total"] for row in picture["rows"]} == {"ap/12": 1, "hpc/12": 3, "hpc/18": 1}
    assert picture["failures"] == {"exit 3": 1, "timeout": 1, "out of memory": 1}
    assert {each.example: each.cause for each in report.failures} == {
        "ap/12.0": "exit 3", "hpc/12_1": "timeout", "hpc/12_2": "out of memory",
    }  # fmt: skip
    assert (report.resources.wall_seconds.suggested, report.resources.memory_bytes.suggested >> 20) == (600, 224)
