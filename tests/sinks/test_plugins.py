"""Sinks that come from other packages."""

import shutil
import sys

import pytest

from monitor.daemon import config
from monitor.model.errors import UsageError
from tests.support.api import assert_refused, logs_only
from tests.support.daemon import run_command
from tests.support.logs import append
from tests.support.packages import TOP
from tests.support.sink_events import fails, sink, try_sink, wait_until_delivered

EXAMPLE = TOP / "examples" / "sink-plugin"
SEND = "\n    async def send(self, events): pass"


@pytest.mark.slow
async def test_the_example_in_the_manual_is_installed_checked_and_run(daemon, log, folder):
    source = shutil.copytree(EXAMPLE, folder / "source")
    offline = "--no-index", "--no-build-isolation", "--no-deps"
    installed = await run_command(sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source)
    assert installed.code == 0, installed.stderr
    daemon.env = {"PYTHONPATH": str(folder / "site")}

    await daemon.start_with(logs_only(log) + sink("markers", folder="marks", on=["failed"]))
    await daemon.client.refresh()
    append(log, fails("48.7"))
    await wait_until_delivered(daemon)
    refused = await try_sink(folder, sink("markers", folder="marks", mode=999), env=daemon.env)

    assert [path.name for path in (folder / "marks").iterdir()] == ["local-48.7.failed"]
    assert_refused(refused, 2, "[sinks.out]: mode must be from 0o000 to 0o777.")
    code = (EXAMPLE / "jobtrail_markers.py").read_text()
    assert code in (TOP / "docs" / "sinks.md").read_text() and len(code.splitlines()) <= 20


@pytest.fixture
def load(folder, monkeypatch):
    """Returns a function that installs some code's class `Mine` as a sink, and loads a table for it."""

    def load(code, **keys):
        (folder / "mine.py").write_text(f"from __future__ import annotations\nimport dataclasses, msgspec\n{code}")
        (folder / "mine-1.dist-info").mkdir(exist_ok=True)
        (folder / "mine-1.dist-info" / "entry_points.txt").write_text("[jobtrail.sinks]\nmine = mine:Mine")
        (folder / "c.toml").write_text(sink("mine", **keys))
        monkeypatch.syspath_prepend(folder)
        return config.load(folder / "c.toml").sinks["out"]

    yield load
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    "code",
    [
        "class Mine(msgspec.Struct):\n    owner: str\n    size: int = 3",
        "@dataclasses.dataclass\nclass Mine:\n    owner: str\n    size: int = 3",
        "class Mine:\n    def __init__(self, owner, *, size: int = 3): self.owner, self.size = owner, size",
    ],
    ids=["struct", "dataclass", "plain"],
)
def test_any_class_has_its_options_checked_and_keeps_a_key_that_it_shares_with_the_selector(load, code):
    loaded = load(code + SEND, owner="me", batch="scan")

    assert (loaded.sink.owner, loaded.sink.size) == ("me", 3)
    assert (loaded.selector.owners, loaded.selector.batches) == ((), ("scan",))
    for keys, words in [
        ({}, "needs the key `owner`"),
        ({"sise": 1}, '"size"?'),
        ({"owner": "me", "size": "x"}, "a number"),
    ]:
        with pytest.raises(UsageError) as refusal:
            load(code + SEND, **keys)
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        ("raise SystemExit(1)", "SystemExit"),
        ("class Other: pass", "has no attribute 'Mine'"),
        ("class Mine:\n    def send(self, events): pass", "async def send"),
        ("class Mine:\n    def __init__(self): 1 / 0" + SEND, "ZeroDivisionError"),
    ],
)
def test_a_broken_plug_in_is_named_with_its_fault(load, code, words):
    with pytest.raises(UsageError) as refusal:
        load(code)

    assert '"mine" (mine:Mine)' in str(refusal.value) and words in str(refusal.value)


@pytest.mark.slow
async def test_sink_test_ends_at_the_timeout_even_if_a_thread_is_stuck(load, folder):
    load("import asyncio, time\nclass Mine:" + SEND.replace("pass", "await asyncio.to_thread(time.sleep, 999)"))

    result = await try_sink(folder, sink("mine", timeout=0.1), env={"PYTHONPATH": str(folder)})

    assert result == (1, "", "jobtrail: out failed: timed out: no answer within 0.1 s\n")
