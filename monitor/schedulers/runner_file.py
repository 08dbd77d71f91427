"""Packs the modules of `monitor.runner` into the one file that is sent with a submission."""

import io
import zipfile
from functools import cache
from importlib.resources import files

RUNNER_NAME = "runner.pyz"
_MAIN = "from runner.__main__ import main\n\nraise SystemExit(main())\n"


@cache
def runner_file() -> bytes:
    """Returns a zip archive that Python runs, as in `python3 runner.pyz MODULE ARGUMENT...`."""
    modules = {f"runner/{each.name}": each for each in files("monitor.runner").iterdir() if each.name.endswith(".py")}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        # A bare `ZipInfo` has a fixed date, so that one version of the runner is always the same bytes.
        zipped.writestr(zipfile.ZipInfo("__main__.py"), _MAIN)
        for name in sorted(modules):
            zipped.writestr(zipfile.ZipInfo(name), modules[name].read_bytes())
    return archive.getvalue()
