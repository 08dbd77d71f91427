"""The samples of real jobs, on each back end."""

import pytest

from tests.support.daemon import eventually

WAIT_FOR_GO = "until [ -e {}/go ]; do sleep 1; done"


async def test_samples_outlast_a_stopped_daemon_and_the_cleaning_of_their_files(site):
    script = WAIT_FOR_GO.format(site.workdir)
    id = await site.submit("--sample", "1s", "--stdout", "out.txt", "--", "sh", "-c", script)
    await site.reach(id, "running")
    await site.daemon.kill()

    def written():
        return sum(path.read_bytes().count(b'"sample"') for path in site.files.rglob("*.journal"))

    await eventually(lambda: written() >= 3, 120)
    await site.run("touch go")
    await site.daemon.start()
    assert (await site.cli("wait", id)).code == 0

    found = await site.client.samples(id)
    times = [each.time for each in found.samples]
    assert (len(times), found.note) == (written(), None)
    assert times == sorted(set(times))
    assert (await site.cli("remove", "--clean", "--yes", id)).code == 0
    assert written() == 0
    assert await site.client.samples(id) == found


@pytest.mark.parametrize("scheduler", ["slurm"])
async def test_slurm_is_asked_about_a_running_job_that_is_not_sampled(site):
    id = await site.submit("--", "sh", "-c", WAIT_FOR_GO.format(site.workdir))
    await site.reach(id, "running")

    async def answered():
        found = await site.client.samples(id)
        return found.samples and found

    found = await eventually(answered, 120, 1)

    assert found.samples[-1].partial
    assert found.note.startswith("This is what its scheduler says that it is using now.")
    assert (await site.jobs(id))[0].sample_count == 0
