"""What `fetch` and `output --follow` get from real HTCondor jobs."""

import asyncio

import pytest

from tests.support.daemon import eventually

MAKE = "#!/bin/sh\necho out $1; echo a $1 >a.txt; echo b $1 >b.txt; mkdir d; echo c $1 >d/c; echo unwanted >e\n"
SUBMIT = """executable = make.sh
arguments = $(Process)
output = logs/$(Process).out
request_memory = 32
should_transfer_files = YES
"""
NAMED = 'transfer_output_files = a.txt, b.txt, d\ntransfer_output_remaps = "b.txt = renamed/b$(Process).txt"\n'


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def outputs(job, process):
    files = {f"{process}.out": "out", "a.txt": "a", f"renamed/b{process}.txt": "b", "d/c": "c"}
    return {f"{job}/{name}": f"{text} {process}\n" for name, text in files.items()}


async def run(pool_user, lines, *flags):
    """Submits make.sh with these further lines, and returns the cluster when its jobs have ended."""
    await pool_user.write("make.sh", MAKE, "755")
    await pool_user.write("s.sub", SUBMIT + lines)
    await pool_user.run("mkdir -p logs renamed")
    cluster = await pool_user.submit(*flags, "s.sub")

    async def have_ended():
        return set(await pool_user.queue(cluster)) <= {"4"}

    await eventually(have_ended, 90, 0.5)
    # Only a poll shows the end of a spooled job.
    await pool_user.client.refresh()
    return cluster


async def test_the_files_that_a_job_made_are_fetched_whether_it_named_them_or_not(pool_user, folder):
    named = await run(pool_user, f"{NAMED}queue")
    assert not (await pool_user.client.fetch(named, to=folder / "named")).notes
    assert contents(folder / "named") == outputs(f"{named}.0", 0)

    unnamed = await run(pool_user, "queue 2")
    assert not (await pool_user.client.fetch(unnamed, to=folder / "unnamed")).notes
    shared = {f"shared-{unnamed}.0/{name}" for name in ("a.txt", "b.txt", "e")}
    assert contents(folder / "unnamed").keys() == {f"{unnamed}.0/0.out", f"{unnamed}.1/1.out", *shared}


async def test_a_spool_that_can_be_read_is_left_as_it_is(pool_user, folder):
    cluster = await run(pool_user, f"{NAMED}queue 2", "--spool")
    assert not (await pool_user.client.fetch(cluster, to=folder / "to")).notes
    assert contents(folder / "to") == outputs(f"{cluster}.0", 0) | outputs(f"{cluster}.1", 1)
    assert await pool_user.queue(cluster, "StageOutFinish") == ["undefined"] * 2

    await pool_user.run(f"condor_rm {cluster}; while condor_q {cluster} -af ProcId | grep -q .; do sleep .2; done")
    lost = await pool_user.client.fetch(cluster, to=folder / "to")
    assert [note.detail for note in lost.notes] == [
        "it has left the queue, and the schedd has deleted its spooled files"
    ] * 2


@pytest.mark.parametrize("spool", ["/var/spool/condor", "/elsewhere"])
async def test_a_job_that_ran_in_its_spool_gives_what_it_made_and_not_its_input(pool_user, folder, spool):
    cluster = await run(pool_user, "should_transfer_files = IF_NEEDED\ntransfer_input_files = s.sub\nqueue", "--spool")
    await pool_user.wrap("condor_q", f'/usr/bin/condor_q "$@" | sed s,/var/spool/condor,{spool},')
    assert not (await pool_user.client.fetch(cluster, to=folder / "to")).notes
    assert contents(folder / "to" / f"{cluster}.0").keys() - {"d/c"} == {"0.out", "a.txt", "b.txt", "e"}


async def test_a_spool_out_of_reach_is_transferred_without_one_job_overwriting_another(pool_user, folder):
    cluster = await run(pool_user, f"{NAMED}queue 2", "--spool")
    await pool_user.write("a.txt", "mine")
    # As if the schedd were on another machine, its folders are at paths that the login does not have.
    elsewhere = '/usr/bin/condor_q "$@" | sed s,/var/spool/condor,/elsewhere,'
    await pool_user.wrap("condor_q", elsewhere)
    setup = f'setup = "PATH={pool_user.workdir}/bin:$PATH"'

    await pool_user.start(setup, "read_only = true")
    refused = await pool_user.client.fetch(cluster, to=folder / "to")
    assert ["read-only" in note.detail for note in refused.notes] == [True, True]

    await pool_user.start(setup)
    expected = outputs(f"{cluster}.0", 0) | outputs(f"{cluster}.1", 1)
    assert not (await pool_user.client.fetch(cluster, to=folder / "to")).notes
    assert contents(folder / "to") == expected
    assert (pool_user.files / "a.txt").read_text() == "mine"

    await pool_user.run(
        f"until [ $(condor_q {cluster} -af StageOutFinish | grep -c undefined) = 0 ]; do sleep .2; done"
    )
    await pool_user.run(f"condor_rm {cluster}; while condor_q {cluster} -af ProcId | grep -q .; do sleep .2; done")
    assert not (await pool_user.client.fetch(cluster, to=folder / "again")).notes
    assert contents(folder / "again") == expected
    assert await pool_user.output(f"{cluster}.1") == b"out 1\n"


async def test_each_byte_of_followed_output_leaves_the_jobs_machine_once(pool_user):
    size = 5_000_000
    steps = "for step in 1 2 3; do until [ -e $1/go$step ]; do sleep .1; done; echo $step; done"
    await pool_user.write("talk.sh", f"#!/bin/sh\nhead -c {size} /dev/zero; {steps}\n", "755")
    await pool_user.wrap("condor_tail", '/usr/bin/condor_tail "$@" | tee -a $here/tailed')
    cluster = await pool_user.submit("--extra", "should_transfer_files = YES", "--", "./talk.sh", pool_user.workdir)
    pieces, received = pool_user.client.output(cluster, follow=True), b""
    async with asyncio.timeout(180):
        for step, end in enumerate([size, size + 2, size + 4], 1):
            while len(received) < end:
                received += await anext(pieces)
            if step == 3:
                await eventually(lambda: (pool_user.files / "tailed").stat().st_size == size + 4)
                assert await pool_user.output(cluster) == received
            await pool_user.run(f"touch go{step}")
        received += b"".join([piece async for piece in pieces])
    assert received == bytes(size) + b"1\n2\n3\n"
