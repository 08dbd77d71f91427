"""Which source an action is about, when the daemon has several."""

import getpass
import json
import os
import time

import pytest

from monitor.model.errors import NoMatch
from tests.support.recorded_schedd import RecordedSchedd, ad
from tests.support.recorded_slurm import queued
from tests.support.sources import source

ACTIONS = ("hold", "release", "suspend", "resume", "remove")


def schedd_with(folder, *jobs):
    """Returns a recorded schedd with these idle jobs, whose condor_rm says that it removed 1.1 and 1.7."""
    schedd = RecordedSchedd(folder)
    schedd.answer(queue=[ad(job) for job in jobs])
    schedd.script("condor_rm", "echo job_1_1 = 1; echo job_1_7 = 1")
    return schedd


def source_of(name, folder, **keys):
    """Returns the table of a source whose scheduler's programs are in the folder."""
    return source(name, "1h", setup=f"PATH={folder}:{os.environ['PATH']}", **keys)


def removals(schedd):
    return [call for call in schedd.calls if call.startswith("condor_rm")]


@pytest.fixture
async def mixed(embedded, folder, slurm):
    """The schedd of a daemon with two sources: `ap` has HTCondor's 1.7 and 1.8, and `hpc` has Slurm's 1_7 and 1_9."""
    schedd = schedd_with(folder / "ap", "1.7", "1.8")
    (folder / "date").unlink()
    (folder / "now").write_text(str(int(time.time())))
    tasks = [queued(job, UserName=getpass.getuser(), SubmitTime=int(time.time())) for job in ("1_7", "1_9")]
    (folder / "tables").write_text(json.dumps({"squeue": tasks, "sacct": []}))
    await embedded.start_with(source_of("ap", schedd.folder) + source("hpc", "1h", scheduler="slurm"))
    return schedd


@pytest.mark.slow
async def test_an_ids_spelling_picks_the_source_to_act_on(mixed, embedded, folder):
    for typed, name in (("1_7", "hpc"), ("1.7", "ap")):
        planned = await embedded.client.remove(typed, dry_run=True)
        assert [(entry.source, entry.job) for entry in planned.jobs] == [(name, typed)]
    (folder / "scancel").symlink_to("/bin/true")
    assert [entry.source for entry in (await embedded.client.remove("1_7")).jobs] == ["hpc"]
    assert not removals(mixed)


@pytest.mark.slow
@pytest.mark.parametrize("typed", ["1_8", "1.9"])
async def test_an_id_is_never_taken_for_the_other_schedulers_job_with_its_numbers(mixed, embedded, typed):
    with pytest.raises(NoMatch) as refusal:
        await embedded.client.remove(typed)
    assert str(refusal.value) == f"No job matches {typed}. Nothing was done."
    assert not removals(mixed)


@pytest.mark.slow
async def test_an_id_in_two_sources_makes_every_action_exit_2_and_name_the_choices(mixed, embedded):
    for action in ACTIONS:
        refused = await embedded.cli(action, "1", "--yes")
        assert refused.code == 2 and "Write ap/1 or hpc/1." in refused.stderr, refused
    assert not removals(mixed)
    for ids, filters in ((["ap/1"], {}), (["1"], {"source": "ap"})):
        planned = await embedded.client.remove(*ids, dry_run=True, **filters)
        assert [entry.job for entry in planned.jobs] == ["1.7", "1.8"]


@pytest.mark.slow
async def test_an_action_on_one_source_asks_nothing_of_another_that_hangs(embedded, folder):
    a, b = schedd_with(folder / "a", "1.1"), schedd_with(folder / "b", "1.1")
    await embedded.start_with(source_of("a", a.folder) + source_of("b", b.folder))
    b.script("condor_q", "exec sleep 600")
    calls_before = b.calls

    assert [entry.result for entry in (await embedded.client.remove("a/1.1")).jobs] == ["done"]
    assert (await embedded.client.remove(source="a", owner=getpass.getuser(), dry_run=True)).jobs
    with pytest.raises(NoMatch):
        await embedded.client.remove("a/2.0")

    assert removals(a) == ["condor_rm -long 1.1"]
    assert b.calls == calls_before
