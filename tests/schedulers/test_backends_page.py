"""docs/backends.md says what each back end declares, and its example works."""

import os
import re
import time
from getpass import getuser

from monitor.model.control import flag_name
from monitor.schedulers.registry import installed, load_backend
from tests.support.backends import importable, install_backend
from tests.support.packages import TOP
from tests.support.sources import source

PAGE = (TOP / "docs/backends.md").read_text()


def declared_flags(backend, command):
    controller, options = backend.controller, [option.name for option in backend.submit_options]
    return set(map(flag_name, controller.action_fields if command else [*controller.submit_fields, *options]))


def test_the_table_says_no_just_where_a_flag_is_not_declared():
    schedulers = re.findall(r"\[`(\w+)`\]", re.search(r"^\| \|.*", PAGE, re.MULTILINE)[0])
    rows = re.findall(r"^\| `(\w+ )?(--[^|]*)\| (.*) \|$", PAGE, re.MULTILINE)
    assert sorted(schedulers) == sorted(installed()) and len(rows) > 10
    for command, flags, cells in rows:
        for scheduler, cell in zip(schedulers, cells.split(" | "), strict=True):
            for flag in re.findall(r"--[\w-]+", flags):
                assert (flag in declared_flags(load_backend(scheduler), command)) == (cell != "no"), (scheduler, flag)


async def test_the_example_follows_a_job(embedded, folder, monkeypatch):
    install_backend(folder / "site", "mine", re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    (folder / "qlist").write_text(f"#!/bin/sh\necho 12 {getuser()} R {int(time.time())}\n")
    (folder / "qlist").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    with importable(folder / "site"):
        await embedded.start_with(source("lab", "1h", scheduler="mine"))
        await embedded.client.refresh()
        assert (await embedded.jobs())["12"].status == "running"
