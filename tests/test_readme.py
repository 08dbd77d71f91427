"""The README's first example works as it is printed."""

import re
import shlex
import shutil

import pytest

from tests.support.daemon import jobtrail
from tests.support.packages import TOP


@pytest.mark.slow
async def test_the_first_example_runs_real_jobs_from_a_table(daemon, folder, monkeypatch):
    starting, using, *_ = re.findall(r"```sh\n(.*?)```", (TOP / "README.md").read_text(), re.DOTALL)
    cd, *commands = (shlex.split(line, comments=True) for line in using.splitlines())
    example = shutil.copytree(TOP / cd[1], folder / "example")
    await daemon.start(*starting.splitlines()[-1].split()[2:])
    monkeypatch.setenv("JOBTRAIL_SOCKET", str(daemon.socket))

    done = {words[1]: await jobtrail(*words[1:], cwd=example) for words in commands}

    assert (done["submit"].code, done["submit"].stdout) == (0, "1\n")
    assert "scan" in done["watch"].stdout
    assert done["wait"].code == 1
    assert "all 6 with mass=900" in done["report"].stdout
    assert done["output"].stdout.startswith("mass = 300.0")
