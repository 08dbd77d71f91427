"""The real daemon finds its logs, on this machine and over SSH."""

import os

import pytest

from tests.support.daemon import eventually
from tests.support.logs import CORPUS, append, evicted, execute, submit, terminated, whole_life

ODD_NAMES = [
    "two words",
    "it's",
    'say "x"',
    "line\nbreak",
    "ends in a line break\n",
    "job[1]",
    "*",
    "back\\slash",
    "$(id) `id`;",
    "-rf",
    "100%s",
    "café",
    os.fsdecode(b"caf\xe9"),
]


def write(path, *events):
    path.parent.mkdir(parents=True, exist_ok=True)
    append(path, *events)


@pytest.mark.slow
async def test_files_folders_and_globs_are_followed_also_when_they_appear_later(daemon, folder, host):
    patterns = ["named.txt", "folder", "glob/*/run-?.out", "deep/**/n[0-9].log", "odd[1]/*.log"]
    wanted = ["named.txt", "folder/a/b/x.log", "glob/a/run-1.out", "deep/a/b/n1.log", "deep/n2.log", "odd[1]/x.log"]
    unwanted = ["other.log", "folder/x.out", "glob/run-1.out", "glob/a/b/run-1.out", "deep/a/nx.log"]

    def write_all(root, proc):
        for cluster, name in enumerate(unwanted + wanted, 1):
            write(folder / root / name, whole_life(f"{cluster}.{proc}"))
        return {
            f"{cluster}.{proc}": str(folder / root / name) for cluster, name in enumerate(wanted, len(unwanted) + 1)
        }

    expected = write_all("now", 0)
    await daemon.follow(*host, *(folder / root / pattern for root in ("now", "later") for pattern in patterns))
    waiting = (await daemon.source()).problems
    assert {problem.path for problem in waiting} == {str(folder / "later" / pattern) for pattern in patterns}
    expected |= write_all("later", 1)
    for job in expected:
        await daemon.reaches(job, "completed")
    await daemon.client.refresh()
    assert {job.job: job.log for job in (await daemon.jobs()).values()} == expected
    assert (await daemon.source()).problems == []


@pytest.mark.slow
async def test_logs_and_folders_can_have_any_name(daemon, folder, host):
    in_folder = [folder / "logs" / name / f"{name}.log" for name in ODD_NAMES]
    named = [folder / "named" / name for name in ODD_NAMES]
    logs = {f"{cluster}.0": log for cluster, log in enumerate(in_folder + named, 1)}
    for job, log in logs.items():
        write(log, submit(job))
    # An argument must be UTF-8, so the last name is reached by a glob.
    await daemon.follow(*host, folder / "logs", *named[:-1], folder / "named" / "caf?")
    await daemon.kill()
    for job, log in logs.items():
        append(log, execute(job))
        log.rename(f"{log}.old")
        append(log, terminated(job))
    await daemon.start()
    await daemon.client.refresh()
    for job, log in logs.items():
        assert await daemon.statuses(job) == ["idle", "running", "completed"], log
    assert (await daemon.cli("jobs")).code == (await daemon.cli("status")).code == 0


@pytest.mark.slow
async def test_a_half_written_event_waits_for_its_end_across_a_restart(daemon, folder, host):
    log, end = folder / "job.log", terminated(code=17)
    append(log, submit(), execute(), end[:-7])
    await daemon.follow(*host, log)
    assert await daemon.statuses("1.0") == ["idle", "running"]
    await daemon.kill()
    await daemon.start()
    await daemon.client.refresh()
    append(log, end[-7:])
    assert (await daemon.reaches("1.0", "failed")).exit_code == 17
    assert (await daemon.source()).damaged_events == 0


async def test_each_format_is_followed_as_it_grows(daemon, folder, host):
    recordings = {
        folder / f"{name}.log": (CORPUS / f"format_{name}" / "job.log").read_bytes()
        for name in ("xml", "json", "mixed")
    }
    await daemon.follow(*host, *recordings)
    for start in range(0, max(map(len, recordings.values())), 997):
        for log, data in recordings.items():
            append(log, data[start : start + 997])
        await daemon.client.refresh()
    jobs = (await daemon.jobs()).values()
    assert {job.log for job in jobs} == set(map(str, recordings))
    assert all(job.ended_at for job in jobs)
    assert (await daemon.source()).damaged_events == 0


@pytest.mark.slow
async def test_an_eviction_is_settled_despite_blank_lines_and_a_cut_event_in_a_rotated_part(daemon, folder):
    log = folder / "job.log"
    append(log, submit(), execute(), submit("2.0")[:50])
    await daemon.follow(log)
    log.rename(f"{log}.old")
    append(log, evicted(), b"\r\n\r\n\r\n")
    await eventually(lambda: daemon.jobs(status=["idle"]))
    assert await daemon.statuses("1.0") == ["idle", "running", "idle"]
