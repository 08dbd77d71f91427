"""The runner as it is sent to a node, and the Pythons that it is tested on."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache

import pytest

from monitor.schedulers.runner_file import RUNNER_NAME, runner_file


@cache
def _python36():
    """The interpreter itself: a version manager's shim may not work once a test has changed $HOME or $PATH."""
    program = os.environ.get("PYTHON36") or shutil.which("python3.6")
    if not program:
        return None
    code = "import sys; assert sys.version_info[:2] == (3, 6); print(sys.executable)"
    return subprocess.run([program, "-c", code], capture_output=True, text=True).stdout.strip()


@pytest.fixture(params=["present", pytest.param("3.6", marks=pytest.mark.slow)])
def node_python(request):
    """The path of the present Python and, in a slow variant of the test, that of Python 3.6."""
    if request.param == "present":
        return sys.executable
    return _python36() or pytest.skip("Python 3.6 is neither python3.6 on PATH nor named by $PYTHON36")


@pytest.fixture
def runner(folder):
    """The path of the runner's one file."""
    path = folder / RUNNER_NAME
    path.write_bytes(runner_file())
    return path


def journal_lines(path):
    """The whole lines that a journal has so far, of which none may be garbled."""
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1] if line]
