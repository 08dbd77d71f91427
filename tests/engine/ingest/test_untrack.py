"""`jobtrail untrack` stops following a log, however it came to be followed."""

import getpass

import pytest

from tests.support import logs
from tests.support.daemon import eventually
from tests.support.recorded_schedd import RecordedSchedd, ad
from tests.support.sources import source


async def known_jobs(daemon):
    await daemon.client.refresh()
    return [job.job async for job in daemon.client.jobs()]


async def test_an_untracked_log_stays_unread_after_a_restart_until_it_is_tracked_again(embedded, folder, log):
    (runs := folder / "runs").mkdir()
    logs.append(runs / "a.log", logs.submit("1.0"))
    logs.append(runs / "b.log", logs.submit("2.0"))
    await embedded.follow(log)
    await embedded.client.track(runs)
    done = await embedded.cli("untrack", runs / "a.log")
    assert (done.code, done.stdout) == (0, f"No longer following {runs}/a.log\n")
    logs.append(runs / "a.log", logs.submit("3.0"))
    logs.append(runs / "b.log", logs.submit("4.0"))
    await embedded.stop()
    await embedded.start()
    assert await known_jobs(embedded) == ["1.0", "2.0", "4.0"]
    await embedded.client.track(runs / "a.log")
    assert await known_jobs(embedded) == ["1.0", "2.0", "3.0", "4.0"]


async def test_an_untracked_folder_is_not_searched_and_a_mistyped_path_changes_nothing(embedded, folder, log):
    (runs := folder / "runs").mkdir()
    await embedded.follow(log)
    await embedded.client.track(runs)
    refused = await embedded.cli("untrack", log, folder / "rnus")
    assert refused.code and f"follows no log at {folder}/rnus" in refused.stderr
    assert await embedded.client.untrack(runs) == [str(runs)]
    logs.append(runs / "a.log", logs.submit("1.0"))
    logs.append(log, logs.submit("2.0"))
    assert await known_jobs(embedded) == ["2.0"]


@pytest.mark.slow
async def test_a_job_ad_does_not_bring_an_untracked_log_back(embedded, folder, log):
    schedd = RecordedSchedd(folder / "schedd")
    schedd.answer(queue=[ad("1.0", UserLog=str(log), Owner=getpass.getuser())])
    await embedded.start_with(source("ap", "1h", setup=f"PATH={schedd.env['PATH']}"))
    assert await embedded.client.untrack(log) == [str(log)]
    assert [health.logs for health in (await embedded.client.refresh()).sources] == [0]


async def test_a_folder_that_the_login_cannot_read_is_named_by_jobs(pool, daemon):
    home = await pool.workdir()
    await pool.run(f"cd {home}; mkdir -p searched named/below; touch searched/a.log named/below/b.log")
    await daemon.start(f"{home}/searched", f"{home}/named/below/b.log", *pool.ssh_arguments, "--poll-interval", "off")
    await daemon.client.refresh()
    assert (await daemon.cli("jobs")).stderr.count(home) == 0
    await pool.run(f"cd {home}; chmod 0 searched named")

    async def unreadable():
        [health] = (await daemon.client.refresh()).sources
        return {each.path for each in health.problems if each.problem.startswith("unreadable")}

    await eventually(lambda: _is(unreadable, {f"{home}/searched", f"{home}/named"}))
    assert "may be behind" in (await daemon.cli("jobs")).stderr
    await pool.run(f"cd {home}; chmod 755 searched named")
    await eventually(lambda: _is(unreadable, set()))


async def _is(find, expected):
    return await find() == expected
