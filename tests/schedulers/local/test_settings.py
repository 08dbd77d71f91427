"""The local back end's config key, its source's name, and `config check`."""

import os

import pytest

from monitor.daemon import config
from monitor.engine.ingest import poll_schedule
from monitor.model.errors import UsageError
from monitor.schedulers.local.backend import BACKEND
from tests.support.config_check import check, said


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('scheduler = "local"\ncpus = "8"', "cpus: Expected a whole number above zero"),
        ('scheduler = "local"\ncpus = 0', "cpus: Expected a whole number above zero"),
        ('scheduler = "local"\ncpus = true', "cpus: Expected a whole number above zero"),
        ('scheduler = "local"\ncpu = 2', 'Did you mean "cpus"'),
        ('scheduler = "slurm"\ncpus = 2', "slurm has no cpus"),
    ],
)
def test_a_bad_count_of_cpus_is_refused(folder, keys, message):
    (folder / "c.toml").write_text(f"[sources.lab]\n{keys}")

    with pytest.raises(UsageError, match=message):
        config.load(folder / "c.toml")


@pytest.mark.slow
async def test_the_check_tries_the_machine_and_writes_nothing_there(folder):
    present = len(os.sched_getaffinity(0))

    code, lines = await check(folder, f'[sources.lab]\nscheduler = "local"\ncpus = {present + 1}')

    assert code == 0
    assert f"the machine has {present}" in said(lines, "cpus")
    assert "jobs can outlive the daemon" in said(lines, "runner")
    assert not (folder / ".local/state/jobtrail-local").exists()


@pytest.mark.slow
async def test_with_no_ssh_the_source_is_localhost_and_watching_writes_nothing(daemon, queue):
    await daemon.start("--scheduler", "local")
    await daemon.client.refresh()

    source = await daemon.source()
    assert (source.name, source.status) == ("localhost", "up")
    assert not queue.parent.exists()


def test_clients_wait_less_for_a_poll_of_a_queue_that_nobody_else_uses(monkeypatch):
    monkeypatch.setattr(poll_schedule, "SHORTEST_GAP_SECONDS", 10)

    assert poll_schedule.PollSchedule(30, BACKEND.is_shared).pauses() == (0.5, 0.5, 30)
