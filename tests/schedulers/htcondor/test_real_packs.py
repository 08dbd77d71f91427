"""Packs on a real HTCondor pool whose nodes are made to do without the shared folder."""

from collections import Counter

import pytest

from tests.support.daemon import eventually

pytestmark = pytest.mark.parametrize("scheduler", ["htcondor"])

SENDS_FILES = ["--extra", "should_transfer_files = YES"]
MODES = {
    "always": SENDS_FILES,
    "if needed": ["--extra", 'MY.FileSystemDomain = "elsewhere"'],
    "spool": ["--spool"],
}
# Its record of runs is outside the sandbox. Row 0 lasts until a checkpoint is due, and the others wait for `go`.
TASK = """echo $JOBTRAIL_INDEX >>"$1/runs"
if [ $JOBTRAIL_INDEX = 0 ]; then sleep 11; else until [ -e "$1/go" ]; do sleep 0.2; done; fi
cat input.txt made-0 2>/dev/null; echo "row $JOBTRAIL_INDEX" | tee made-$JOBTRAIL_INDEX >&2"""


async def submit_with_first_checkpoint(site, *flags):
    """Submits two tasks, and returns the pack and its allocation once the first is shown as completed."""
    await site.run("mkdir bin")
    await site.program("bin/task.sh", TASK)
    (site.laptop / "input.txt").write_text("sent\n")
    flags = "--each", "-", "--pack", "2", "--send", "input.txt", "--stderr", "logs/{name}.err", *flags
    pack = await site.submit(*flags, "--", "bin/task.sh", site.workdir, stdin=b"name\na\nb\n")
    first, _ = await site.reach(pack, "completed", "idle")
    await eventually(lambda: runs(site)[1], 120)
    return pack, first.allocation


def runs(site):
    return Counter(map(int, (site.files / "runs").read_text().split()))


@pytest.mark.parametrize("mode", MODES)
async def test_an_evicted_allocation_resumes_from_its_checkpoint(site, mode):
    pack, allocation = await submit_with_first_checkpoint(site, *MODES[mode])

    await site.run(f"condor_vacate_job {allocation}")
    await eventually(lambda: runs(site)[1] == 2, 120)
    await site.run("touch go")

    tasks = await site.reach(pack, "completed", "completed")
    assert runs(site) == {0: 1, 1: 2}
    assert [await site.output(task) for task in tasks] == [b"sent\n", b"sent\nrow 0\n"]
    assert [await site.output(task, "stderr") for task in tasks] == [b"row 0\n", b"row 1\n"]
    assert await site.run("cat made-0 made-1 logs/b.err") == "row 0\nrow 1\nrow 1"
    assert set((await site.run("ls -A")).split()) == {
        *("work.sh", "bin", "input.txt", "runs", "go", ".jobtrail"),
        *("made-0", "made-1", "logs"),
    }


async def test_what_a_completed_task_made_outlasts_condor_rm(site):
    pack, allocation = await submit_with_first_checkpoint(site, *SENDS_FILES)

    await site.run(f"condor_rm {allocation}")

    first, _ = await site.reach(pack, "completed", "removed")
    assert await site.output(first) == b"sent\n"
    assert await site.run("cat made-0 logs/a.err") == "row 0\nrow 0"


async def test_listed_outputs_come_back_to_a_work_folder_with_an_odd_name(site):
    folder = "a, it's {b} $c;d=e"
    (site.files / folder).mkdir()
    (site.files / folder).chmod(0o777)
    flags = "--workdir", f"{site.workdir}/{folder}", *SENDS_FILES, "--extra", "transfer_output_files = results"

    pack = await site.submit(*flags, "--commands", "-", "--pack", "1", stdin=b"mkdir results; echo 1 | tee results/a b")

    [task] = await site.reach(pack, "completed")
    assert await site.output(task) == b"1\n"
    assert (site.files / folder / "results/a").read_text() == "1\n"
    assert not (site.files / folder / "b").exists()


async def test_tasks_say_that_the_nodes_have_no_python_unless_it_is_on_their_path(site, testbed):
    flags = "--count", "1", "--pack", "1", *SENDS_FILES
    await site.run('mkdir bin; ln -s "$(readlink -f /usr/bin/python3)" bin/python3')
    await testbed.as_root("mv /usr/bin/python3 /usr/bin/python3.away")
    try:
        without = await site.submit(*flags, "--", "true")
        with_path = await site.submit(*flags, "--env", f"PATH={site.workdir}/bin", "--", "true")
        [task] = await site.reach(without, "failed")
        await site.reach(with_path, "completed")
    finally:
        await testbed.as_root("mv /usr/bin/python3.away /usr/bin/python3")

    assert task.problem.kind == "cannot_start"
    assert "no Python 3.6" in task.problem.summary
