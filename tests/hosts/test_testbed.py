import os

import pytest

from tests.support.daemon import run_command
from tests.support.pool import CONDORBED


@pytest.mark.parametrize("stamp", [None, "an older recipe"], ids=["half built", "out of date"])
async def test_a_testbed_is_built_anew_and_a_failed_build_leaves_no_stamp(pool, folder, stamp):
    bed = folder / "bed"
    (bed / "root/leftover").mkdir(parents=True)
    if stamp:
        (bed / "built").write_text(stamp)
    (folder / "debootstrap").write_text("#!/bin/sh\necho no mirror; exit 1\n")
    (folder / "debootstrap").chmod(0o755)
    env = pool.env | {"TESTBED": str(bed), "PATH": f"{folder}:{os.environ['PATH']}"}
    assert (await run_command(CONDORBED, "up", env=env)).code == 1
    assert [path.name for path in bed.iterdir()] == ["build.log"]
    assert (bed / "build.log").read_text() == "no mirror\n"
