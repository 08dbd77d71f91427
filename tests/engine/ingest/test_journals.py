"""The daemon follows the journals of sampled jobs, here and over SSH."""

import json

import pytest

from monitor.engine.ingest import journal_reader
from monitor.hosts.files import LocalFiles
from monitor.model.locations import STORE_NAME
from monitor.model.privacy import json_without_private
from monitor.rules.samples.thinning import MOST_KEPT
from tests.support.api import logs_only, sql
from tests.support.daemon import eventually, jobtrail
from tests.support.journals import MB, header, record_sampled_submit, sample_line
from tests.support.logs import START, append, execute, now, submit, terminated


@pytest.fixture
def journals(folder):
    path = folder / "journals"
    path.mkdir()
    return path


async def counts(daemon):
    """Returns how many samples each job has, without making the daemon read for them."""
    return {id: job.sample_count for id, job in (await daemon.jobs()).items()}


async def reaches_counts(daemon, expected):
    async def is_so():
        return await counts(daemon) == expected

    await eventually(is_so, timeout=90)


@pytest.mark.slow
async def test_samples_are_followed_once_across_a_restart_and_a_replaced_file(embedded, log, journals):
    at, journal = now() - 30, journals / "1.0.journal"
    lines = [header(START + at), *(sample_line(START + at + n, megabytes=n) for n in range(1, 6))]
    await record_sampled_submit(embedded, journals, [1], START + at)
    await embedded.follow(log)
    append(log, submit(at=at), execute(at=at), submit("1.1", at))
    journal.write_bytes(b"".join(lines[:3]) + lines[3][:20])
    await reaches_counts(embedded, {"1.0": 2, "1.1": 0})

    await embedded.stop()
    journal.write_bytes(b"".join([*lines[:2], *lines[3:]]))
    append(log, terminated(at=at + 6))
    await embedded.start()

    await reaches_counts(embedded, {"1.0": 5, "1.1": 0})
    found, job, health = await embedded.client.samples("1.0"), await embedded.client.job("1.0"), await embedded.source()
    assert ([each.memory_bytes // MB for each in found.samples], found.note) == ([1, 2, 3, 4, 5], None)
    assert (job.samples, job.usage.memory_bytes) == (found.samples, 5 * MB)
    assert (await embedded.client.job("1.1")).samples_note == "It has no samples, as it has not started."
    assert (health.logs, health.problems) == (1, [])


async def test_a_journal_that_comes_long_after_its_job_is_read_when_asked_for(embedded, log, journals):
    await record_sampled_submit(embedded, journals, [1], START)
    append(log, submit(), execute(), terminated(at=30))
    await embedded.follow(log)
    assert (await embedded.client.samples("1.0")).note.startswith("No journal of samples has arrived.")

    (journals / "1.0.journal").write_bytes(header(START + 1) + sample_line(START + 11, megabytes=300))

    job = await embedded.client.job("1.0")
    assert (len(job.samples), job.samples_note, job.usage.memory_bytes) == (1, None, 300 * MB)


async def test_a_later_job_with_the_same_id_gets_none_of_the_samples(embedded, log, journals):
    await record_sampled_submit(embedded, journals, [1], START)
    (journals / "1.0.journal").write_bytes(header(START + 1) + sample_line(START + 5))
    append(log, submit(), execute(), terminated(), submit(at=5000), execute(at=5001))
    await embedded.follow(log)

    job = await embedded.client.job("1.0")

    assert (job.status, job.samples, job.samples_note, job.usage.memory_bytes) == ("running", [], None, None)


async def test_a_report_has_the_samples_of_many_jobs_from_one_read(embedded, log, journals, monkeypatch):
    stats, stat = [], LocalFiles.stat

    async def counted_stat(self, paths):
        stats.extend([len(paths)] if any(path.endswith(".journal") for path in paths) else [])
        return await stat(self, paths)

    monkeypatch.setattr(LocalFiles, "stat", counted_stat)
    await record_sampled_submit(embedded, journals, [1], START)
    ran = [f"1.{proc}" for proc in range(40)]
    append(log, *(submit(f"1.{proc}") for proc in range(100)), submit("2.0"), execute("2.0"))
    append(log, *map(execute, ran), *map(terminated, ran))
    for job in ran:
        (journals / f"{job}.journal").write_bytes(header(START + 1) + sample_line(START + 5, megabytes=300))
    await embedded.follow(log)

    used = (await embedded.client.report("1")).resources.memory_bytes.used

    assert (used.jobs, used.max) == (40, 300 * MB)
    assert stats == [40]


@pytest.mark.slow
async def test_long_journals_are_thinned_and_go_with_their_jobs(embedded, log, journals, monkeypatch):
    monkeypatch.setattr(journal_reader, "_BYTES_PER_TURN", 1000)
    await record_sampled_submit(embedded, journals, [1], START)
    lines = [sample_line(START + n, 900 if n == 1234 else 100, 8.0 if n == 4321 else 1.0) for n in range(1, 9001)]
    for job in ("1.0", "1.1"):
        (journals / f"{job}.journal").write_bytes(b"".join([header(START), b"x" * 600_000, b"\n", *lines]))
        append(log, submit(job), execute(job), terminated(job, at=9000))
    await embedded.follow(log)
    await reaches_counts(embedded, {"1.0": 9000, "1.1": 9000})

    for series in (await embedded.client.samples("1.1")).samples, (await embedded.client.job("1.1")).samples:
        assert 50 < len(series) <= MOST_KEPT
        assert {1, 1234, 4321, 9000} <= {each.time.timestamp() - START for each in series}
    store = embedded.state_dir / STORE_NAME
    assert sql(store, "SELECT count(*) FROM samples")[0][0] <= 2 * MOST_KEPT
    assert (await jobtrail("backup", journals / "copy.db", "--state-dir", embedded.state_dir)).code == 0
    assert sql(journals / "copy.db", "SELECT * FROM samples") == sql(store, "SELECT * FROM samples")

    await embedded.stop()
    await embedded.follow(log, more='[daemon]\nretention = "1s"\n')
    left = "SELECT 1 FROM samples UNION ALL SELECT 1 FROM journals"
    await eventually(lambda: not sql(store, left), timeout=90)


@pytest.mark.slow
async def test_a_job_that_does_nothing_on_another_host_is_announced_once(daemon, ssh_server, log, journals):
    at, journal = now() - 100, journals / "1.0.journal"
    await record_sampled_submit(daemon, journals, [1, 2], START + at)
    append(log, submit(at=at), execute(at=at))
    idle = [header(START + at), *(sample_line(START + at + n, cpu_cores=0) for n in range(10, 101, 10))]
    journal.write_bytes(b"".join(idle[:-1]))
    login = f'ssh = "box"\nssh_config = "{ssh_server.ssh_config}"\n'
    await daemon.start_with(f'{logs_only(log)}{login}[alerts]\nno_cpu_use = "1m"\n')
    [alert] = await eventually(daemon.announced, timeout=90)
    assert alert.reason == (
        "Has used almost no CPU for over 1 min. It may be stuck, or waiting for something. See: jobtrail show local/1.0"
    )

    await daemon.kill()
    append(journal, idle[-1])
    await daemon.start()
    await reaches_counts(daemon, {"1.0": 10})
    (journals / "2.0.journal").write_bytes(b"".join(idle))
    append(log, submit("2.0", at), execute("2.0", at))

    await eventually(lambda: daemon.announced("2.0"), timeout=90)
    assert [(each.job, each.alert) for each in await daemon.announced()] == [
        ("1.0", "no_cpu_use"),
        ("2.0", "no_cpu_use"),
    ]


def test_other_users_are_not_told_the_names_of_processes():
    processes = [{"pid": 1, "name": 'a"]},\\', "cpu_cores": 1.0}, {"pid": 2, "name": "secret", "cpu_cores": 0.0}]
    answer = {"samples": [{"processes": processes, "memory_bytes": 5}], "note": '"processes":[1]'}

    shown = json_without_private(json.dumps(answer, separators=(",", ":")).encode())

    assert json.loads(shown) == answer | {"samples": [{"processes": [], "memory_bytes": 5}]}
