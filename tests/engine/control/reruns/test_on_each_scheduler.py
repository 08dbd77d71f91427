"""`jobtrail rerun` as a user of each real scheduler sees it."""

import asyncio

from tests.support.daemon import eventually

MB = 1024**2
# Fails until it has been started as often as its row says.
TRY_AGAIN = """echo "$1" >>"$2/runs.$JOBTRAIL_INDEX"; runs=$(wc -l <"$2/runs.$JOBTRAIL_INDEX")
echo "$1 index $JOBTRAIL_INDEX $GIVEN run $runs"; echo "complaint $runs" >&2
[ "$runs" -ge "$3" ]"""


async def rerun(site, *arguments):
    """Runs `jobtrail rerun`, which must succeed, and returns the one id that it prints."""
    done = await site.cli("rerun", *arguments)
    assert done.code == 0, done
    [id] = done.stdout.split()
    return id


def runs(site):
    return {path.suffix[1:]: path.read_text().splitlines() for path in site.files.glob("runs.*")}


async def test_the_failed_rows_of_a_table_run_again_as_they_did_and_only_once(site):
    await site.program("try.sh", TRY_AGAIN)
    (site.laptop / "rows.csv").write_text("name,needs\na,1\nb's $x,2\nc,0\nd,3\n")
    flags = "--each", "rows.csv", "--batch", "again", "--env", "GIVEN=x {needs}", "--stdout", "out{needs}", "--memory"
    first = await site.submit(*flags, "100M", "--", "./try.sh", "{name}", site.workdir, "{needs}")
    _, b, _, d = await site.reach(first, "completed", "failed", "completed", "failed")

    plan = await site.cli("rerun", first, "--memory", "2x", "--dry-run")
    assert f"{b.job} would be rerun with --memory 200M\n" in plan.stdout and not list(site.files.glob("*.try1"))
    both = await asyncio.gather(*(site.cli("rerun", first, "--memory", "2x") for _ in range(2)))
    assert sorted(done.code for done in both) == [0, 1], both
    [second] = (both[0].stdout + both[1].stdout).split()

    new_b, new_d = await site.reach(second, "completed", "failed")
    assert [job.rerun_as for job in await site.jobs(first)] == [None, new_b.job, None, new_d.job]
    assert (new_b.rerun_of, new_b.batch, new_b.params, new_b.command) == (b.job, "again", b.params, b.command)
    assert new_b.request.memory_bytes == 200 * MB
    assert await site.output(new_b) == b"b's $x index 1 x 2 run 2\n"
    assert await site.output(b) == (site.files / "out2.try1").read_bytes() == b"b's $x index 1 x 2 run 1\n"

    [last] = await site.reach(await rerun(site, "--batch", "again"), "completed")
    assert (last.rerun_of, last.params, last.request.memory_bytes) == (new_d.job, d.params, 200 * MB)
    kept = [(site.files / name).read_text() for name in ("out3.try1", "out3.try2", "out3")]
    assert kept == [f"d index 3 x 3 run {number}\n" for number in (1, 2, 3)]
    assert await site.output(new_d, "stderr") == b"complaint 2\n"
    fetched = await site.client.fetch(d.job, to=site.laptop / "got")
    assert fetched.success and next((site.laptop / "got").rglob("out3")).read_text() == kept[0]
    assert runs(site) == {"0": ["a"], "1": ["b's $x"] * 2, "2": ["c"], "3": ["d"] * 3}


async def test_tasks_go_into_a_new_pack_with_their_rows_and_blockers(site):
    await site.program("try.sh", TRY_AGAIN)
    (site.laptop / "rows.csv").write_text("name,needs,after\na,1,\nb,1,a c\nc,3,a\n")
    flags = "--each", "rows.csv", "--pack", "3", "--depends-column", "after", "--task-memory", "50M"
    first = await site.submit(*flags, "--stdout", "{name}.out", "--", "./try.sh", "{name}", site.workdir, "{needs}")
    _, b, c = await site.reach(first, "completed", "removed", "failed")

    alone = await site.cli("rerun", b.job)
    assert (alone.code, alone.stdout) == (1, "") and f"it waits for {c.job}, which has not succeeded" in alone.stderr
    second = await rerun(site, first, "--memory", "2x")
    new_b, new_c = await site.reach(second, "removed", "failed")
    assert (new_b.rerun_of, new_c.params, new_c.request.memory_bytes) == (b.job, c.params, 100 * MB)

    await site.reach(await rerun(site, new_c.job), "completed")
    await site.reach(await rerun(site, second), "completed")
    assert runs(site) == {"0": ["a"], "1": ["b"], "2": ["c"] * 3}
    assert (await site.output(c), await site.output(new_c)) == (b"c index 2  run 1\n", b"c index 2  run 2\n")
    assert await site.output(c, "stderr") == b"complaint 1\n"


async def test_a_release_multiplies_the_request_of_each_job(site):
    ids = [await site.submit("--memory", size, "--", "sleep", "600") for size in ("100M", "60M")]
    await site.reach(ids, "running", "running")
    assert (await site.cli("hold", *ids)).code == 0
    await site.reach(ids, "held", "held")

    done = await site.cli("release", *ids, "--memory", "1.5x")

    async def are_raised():
        return [job.request.memory_bytes for job in await site.jobs(ids)] == [150 * MB, 90 * MB]

    assert done.code == 0, done
    await eventually(are_raised, 120, 0.2)
