"""The end of a failed job's stderr is read once and kept."""

import asyncio
import os
import time

import pytest

from monitor.hosts.files import ShellFiles
from monitor.model.errors import SourceError
from monitor.store.stderr_tails import StderrStore
from tests.support.api import sql
from tests.support.daemon import eventually, jobtrail
from tests.support.failing_jobs import KEY_ERROR
from tests.support.logs import START, append, now, whole_life


@pytest.mark.slow
async def test_what_a_job_wrote_outlasts_the_next_run_and_a_restart(failures):
    daemon, path = failures.daemon, failures.add("1.0", f"{'x' * 5000}\n{KEY_ERROR}\n")
    await failures.poll()
    assert await failures.kept("1.0") == ["x" * (4096 - len(KEY_ERROR) - 2), KEY_ERROR]
    assert len((await daemon.cli("output", "1.0", "--stderr")).stdout) > 5000

    path.write_text("")
    await failures.restart()
    assert (await daemon.client.job("1.0")).stderr_line == KEY_ERROR
    assert KEY_ERROR in (await daemon.cli("show", "1.0")).stdout
    printed = await daemon.cli("output", "1.0", "--stderr")
    assert (printed.code, len(printed.stdout)) == (0, 4096)
    assert "overwritten" in printed.stderr


@pytest.mark.slow
async def test_only_a_new_failure_of_the_login_is_read_and_only_from_its_own_regular_file(failures):
    failures.add("1.0", "old", ended=int(time.time()) - 60).touch()
    failures.add("2.0", "not ours", Owner="bob")
    failures.add("3.0", "it went well", ExitCode=0)
    os.mkfifo(failures.add("4.0"))
    failures.add("5.0").symlink_to("/dev/zero")
    failures.add("6.0")
    os.utime(failures.add("7.0", "of a later run"), (0, time.time() + 60))
    failures.add("8.0", KEY_ERROR)
    await failures.poll()
    assert await failures.kept("8.0") == [KEY_ERROR]
    assert len(await failures.daemon.jobs()) == 8
    assert sql(failures.daemon.state_dir / "jobtrail.db", "SELECT line FROM stderr_tails") == [(KEY_ERROR,)]


@pytest.mark.slow
async def test_many_failures_are_read_together_and_once(failures, monkeypatch):
    reads, read = [], ShellFiles.read
    monkeypatch.setattr(ShellFiles, "read", lambda files, ranges: reads.append(len(ranges)) or read(files, ranges))
    for proc in range(40):
        failures.add(f"1.{proc}", f"no event {proc}")
    await failures.poll()
    assert await failures.kept("1.39") == ["no event 39"]
    await failures.restart()
    failures.add("2.0", KEY_ERROR)
    await failures.poll()
    await failures.kept("2.0")
    assert reads == [40, 1]


@pytest.mark.slow
async def test_a_failure_in_a_log_waits_for_the_ad_with_its_path_even_over_a_restart(failures, log, monkeypatch):
    looked_up, jobs = [], StderrStore.jobs
    monkeypatch.setattr(StderrStore, "jobs", lambda store, some: looked_up.append(some) or jobs(store, some))
    append(log, whole_life(at=now(), code=1))
    job = await failures.daemon.reaches("1.0", "failed")
    await eventually(lambda: looked_up)
    await failures.daemon.stop()

    failures.add("1.0", KEY_ERROR, ended=int(job.ended_at.timestamp()), QDate=int(job.submitted_at.timestamp()))
    failures.publish()
    await failures.daemon.start()
    assert await failures.kept("1.0") == [KEY_ERROR]


@pytest.mark.slow
async def test_a_failure_that_no_poll_has_seen_brings_one_poll_forward(failures, log):
    await failures.poll()
    at = now() + 2
    failures.add("1.0", KEY_ERROR, ended=START + at + 2, QDate=START + at)
    failures.publish()

    append(log, whole_life(at=at, code=1))

    await failures.daemon.reaches("1.0", "failed")
    assert await failures.kept("1.0") == [KEY_ERROR]


@pytest.mark.slow
async def test_a_read_that_fails_is_tried_again(failures, monkeypatch):
    errors, read = [SourceError("The connection ended.")] * 2, ShellFiles.read

    async def read_when_back(files, ranges):
        if errors:
            raise errors.pop()
        return await read(files, ranges)

    monkeypatch.setattr(ShellFiles, "read", read_when_back)
    failures.add("1.0", KEY_ERROR)
    await failures.poll()
    assert await failures.kept("1.0") == [KEY_ERROR]
    assert not errors


@pytest.mark.slow
async def test_a_backup_has_what_was_kept(failures, folder):
    failures.add("1.0", KEY_ERROR)
    await failures.poll()
    await failures.kept("1.0")
    assert (await jobtrail("backup", folder / "copy.db", "--state-dir", failures.daemon.state_dir)).code == 0
    assert sql(folder / "copy.db", "SELECT line FROM stderr_tails") == [(KEY_ERROR,)]


async def test_a_file_that_was_emptied_before_it_could_be_read_does_not_pass_for_silence(failures):
    failures.add("1.0", "", ended=int(time.time()) - 60)
    await failures.poll()
    shown = (await failures.daemon.cli("show", "1.0")).stdout
    assert "changed after the job ended" in shown
    assert "Its stderr is empty" not in shown


@pytest.mark.slow
async def test_it_is_pruned_with_its_job(failures, monkeypatch):
    monkeypatch.setattr("monitor.daemon.wiring._PRUNE_SECONDS", 0.05)
    failures.add("1.0", KEY_ERROR)
    await failures.poll()
    await failures.kept("1.0")
    await failures.restart('[daemon]\nretention = "1s"\n')
    await eventually(lambda: not sql(failures.daemon.state_dir / "jobtrail.db", "SELECT 1 FROM stderr_tails"))


@pytest.mark.slow
async def test_a_wait_ends_only_when_the_next_run_can_do_no_harm(failures, monkeypatch):
    stat = ShellFiles.stat

    async def slow_stat(files, paths):
        await asyncio.sleep(0.3)
        return await stat(files, paths)

    monkeypatch.setattr(ShellFiles, "stat", slow_stat)
    path = failures.add("1.0", KEY_ERROR)
    await failures.poll()
    assert not (await failures.daemon.client.wait("1.0")).success
    path.write_text("")
    assert await failures.lines("1.0") == [KEY_ERROR]
