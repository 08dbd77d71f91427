"""A back end that is installed from outside the package, with ids such as `123[4].srv`."""

import os
import re
import shlex

import pytest

from tests.support.backends import TOY_BACKEND, ToyScheduler, importable, install_backend
from tests.support.daemon import assert_unbroken, jobtrail
from tests.support.sources import source

TOY_SOURCE = source("lab", "1h", scheduler="toy")


@pytest.fixture
def toy(folder, monkeypatch):
    """The toy scheduler. Its back end is installed both for the test's process and for those that it starts."""
    scheduler, site = ToyScheduler(folder / "toy"), folder / "site"
    install_backend(site, "toy", TOY_BACKEND)
    monkeypatch.setenv("PATH", scheduler.path)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    with importable(site):
        yield scheduler


def test_the_back_end_is_short_and_needs_only_the_public_names():
    assert len(TOY_BACKEND.splitlines()) < 150
    assert re.findall(r"(?:from|import) (monitor\S*)", TOY_BACKEND) == ["monitor"]


@pytest.mark.slow
async def test_jobs_wait_watch_report_and_remove_work_on_it(toy, daemon):
    toy.set_jobs({"123[4].srv": "R", "123[5].srv": "Q", "123[10].srv": "R", "124.srv": "Q"})
    await daemon.start_with(source("lab", "0.5s", scheduler="toy"))
    await daemon.client.refresh()
    listed = await daemon.cli("jobs", "123[].srv", "--json")
    assert {job["job"]: job["status"] for job in listed.records} == {
        "123[4].srv": "running",
        "123[5].srv": "idle",
        "123[10].srv": "running",
    }

    toy.set_jobs({"123[4].srv": "OK", "123[5].srv": "Q", "123[10].srv": "ERR", "124.srv": "Q"})
    await daemon.client.refresh()
    assert (await daemon.cli("wait", "123[4].srv")).code == 0
    assert (await daemon.cli("wait", "lab/123[10].srv")).code == 1
    removed = await daemon.cli("remove", "123[5].srv")
    assert (removed.code, removed.stdout) == (0, "123[5].srv removed\n")
    await daemon.client.refresh()

    board = await daemon.cli("watch", "123", "--once")
    assert "scan" in board.stdout and "exit 3" in board.stdout
    report = await daemon.cli("report", "123")
    assert report.code == 0 and "123[10].srv" in report.stdout and "exit 3" in report.stdout
    assert {job: found.status for job, found in (await daemon.jobs()).items()} == {
        "123[4].srv": "completed",
        "123[5].srv": "removed",
        "123[10].srv": "failed",
        "124.srv": "idle",
    }
    assert_unbroken(await daemon.events())


@pytest.mark.slow
async def test_its_own_submit_options_are_flags_of_the_command(toy, embedded):
    await embedded.start_with(TOY_SOURCE)
    assert "The lane to queue in. Only for toy." in (await jobtrail("submit", "--help")).stdout
    flags = "--lane=7", "--boost-level", "2", "--quiet", "--dry-run", "--json"
    planned = await jobtrail("submit", "--socket", embedded.socket, *flags, "--", "true")
    assert shlex.split(planned.records[0]["description"])[2:5] == ["--boost_level=2", "--lane='7'", "--quiet=True"]


async def test_its_nodes_are_listed(toy, embedded):
    await embedded.start_with(TOY_SOURCE)
    assert [(node.name, node.state) for node in await embedded.client.nodes(cpus=4)] == [("large", "busy")]


async def test_what_it_submits_is_followed(toy, embedded, folder):
    await embedded.start_with(TOY_SOURCE)
    submitted = await embedded.client.submit("true", workdir=str(folder), options={"lane": "fast"})
    assert submitted.ids == ["9"]
    assert (await embedded.jobs("9"))["9.srv"].status == "idle"
    assert (await embedded.client.wait(submitted.ids, until="idle")).success


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"partition": "gpu"}, "lab runs toy, where `submit` has no --partition."),
        ({"memory_bytes": 1, "options": {"lame": "x"}}, "has no --memory or --lame."),
        ({"options": {"boost_level": "high"}}, '--boost-level takes a whole number, not "high".'),
        ({"options": {"boost_level": "0"}}, "--boost-level must be at least 1"),
        ({"options": {"lane": "a\0b"}}, "NUL character"),
        ({"options": {"env": "x"}}, '"env" is a key of the request itself'),
    ],
)
async def test_a_flag_that_it_lacks_or_a_bad_value_is_refused(toy, embedded, fields, message):
    await embedded.start_with(TOY_SOURCE)
    with pytest.raises(ValueError) as refusal:
        await embedded.client.submit("true", **fields)
    assert message in str(refusal.value)
    assert not (toy.folder / "queue").read_text()


async def test_what_it_does_not_implement_is_refused_or_answered_from_the_last_poll(toy, embedded):
    toy.set_jobs({"124.srv": "Q"})
    await embedded.start_with(TOY_SOURCE)
    with pytest.raises(ValueError, match="lab runs toy, which has no `hold`"):
        await embedded.client.hold("124.srv")
    with pytest.raises(ValueError, match="`remove` has no --reason"):
        await embedded.client.remove("124.srv", reason="why not")
    assert (await embedded.client.why("124.srv")).summary == "It is idle, and its scheduler does not say why."


async def test_an_action_is_judged_by_the_queue_before_and_after_it(toy, embedded):
    toy.set_jobs({"1[1].srv": "Q", "1[2].srv": "Q", "1[3].srv": "Q", "1[4].srv": "Q"})
    await embedded.start_with(TOY_SOURCE)
    (toy.folder / "locked-1[2].srv").touch()
    first, second, _, _ = (toy.folder / "queue").read_text().splitlines()
    (toy.folder / "queue").write_text(f"{first}\n{second}\n1[4].srv somebody Q other 4000000000 - - -\n")
    report = await embedded.client.remove("1")
    assert {entry.job: (entry.result, entry.detail) for entry in report.jobs} == {
        "1[1].srv": ("done", None),
        "1[2].srv": ("failed", "it is locked"),
        "1[3].srv": ("skipped", "it has left the queue"),
        "1[4].srv": ("skipped", "its id is now another job's"),
    }
    assert "1[4].srv" in (toy.folder / "queue").read_text()


@pytest.mark.slow
async def test_no_job_goes_missing_while_its_history_is_down(toy, embedded):
    toy.set_jobs({"5.srv": "R"})
    await embedded.start_with(TOY_SOURCE)
    (toy.folder / "history-is-down").touch()
    toy.set_jobs({"5.srv": "OK"})
    for _ in range(3):
        await embedded.client.refresh()
    assert (await embedded.source()).reason == "toyhist failed: no database"
    (toy.folder / "history-is-down").unlink()
    await embedded.client.refresh()
    assert await embedded.statuses("5.srv") == ["running", "completed"]
