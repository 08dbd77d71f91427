"""Batches, trust and limits, with the follower in this process."""

import getpass
import os
import time

import pytest

from monitor.tail import log_set
from monitor.tail.read_plan import CHUNK_BYTES
from monitor.tail.stat_schedule import StatSchedule
from tests.support import file_faults
from tests.support.following import Following
from tests.support.logs import append, execute, held, released, submit, terminated


async def test_a_long_backlog_does_not_delay_a_live_log(folder):
    for n in range(4):
        append(folder / f"big{n}.log", file_faults.padding(1000) * 3000, submit(f"{n + 2}.0"))
    append(folder / "live.log", submit())
    async with Following(folder) as following:
        await following.read_batch()
        assert following.transitions == [("1.0", "idle")]
        assert following.bytes_parsed < 3 * CHUNK_BYTES < following.follower.unread_bytes()
        await following.catch_up()
        assert (len(following.transitions), following.follower.unread_bytes()) == (5, 0)


async def test_a_rotated_log_is_read_on_and_not_again(folder):
    log = folder / "job.log"
    append(log, submit(), file_faults.padding(9000))
    async with Following(log) as following:
        for piece in (execute(), held(), released(), terminated()):
            await following.catch_up()
            append(log, piece)
            file_faults.rotate(log)
            log.touch()
        await following.catch_up()
        assert len(following.transitions) == 5
        assert following.bytes_parsed == sum(part.stat().st_size for part in folder.iterdir())


async def test_a_part_that_was_rotated_before_we_watched_is_left_alone(folder):
    log = folder / "job.log"
    append(f"{log}.1", submit("9.0"))
    os.utime(f"{log}.1", (0, time.time() - 3600))
    append(log, submit())
    async with Following(log) as following:
        await following.catch_up()
        file_faults.rotate(log)
        append(log, execute())
        await following.catch_up()
        assert following.transitions == [("1.0", "idle"), ("1.0", "running")]


async def test_logs_that_are_numbered_by_cluster_are_not_taken_for_parts_of_one_another(folder):
    append(folder / "log.5", submit("5.0"))
    async with Following(folder / "log.5") as following:
        await following.catch_up()
        append(folder / "log.6", submit("6.0"))
        (folder / "log.5").unlink()
        await following.catch_up()
        assert following.transitions == [("5.0", "idle")]


async def test_a_renamed_log_goes_first_though_its_writer_wrote_last(folder):
    log = folder / "job.log"
    append(log, submit())
    async with Following(log) as following:
        await following.catch_up()
        append(log, execute())
        renamed = log.rename(folder / "before")
        append(log, held())
        os.utime(renamed, (0, time.time() + 60))
        await following.catch_up()
        assert [status for _, status in following.transitions] == ["idle", "running", "held"]


async def test_the_rotated_part_of_a_log_from_an_ad_speaks_only_for_that_owner(folder):
    others, mine = folder / "other.log", folder / "mine.log"
    append(others, submit("1.0"))
    append(mine, submit("2.0"))
    async with Following(others) as following:
        following.follower.follow_named({str(mine): {getpass.getuser()}}, 0)
        await following.catch_up()
        following.source_jobs.jobs["1.0"][0].owner = "somebody else"
        append(mine, terminated("1.0"), terminated("2.0"))
        mine.rename(f"{mine}.old")
        following.restart()
        await following.catch_up()
        assert sorted(following.transitions) == [("1.0", "idle"), ("2.0", "completed"), ("2.0", "idle")]


@pytest.mark.parametrize(
    ("mode", "owner", "transitions_seen"), [(0o644, None, 1), (0o666, None, 0), (0o644, "somebody else", 0)]
)
async def test_a_log_from_an_ad_starts_a_job_only_if_nobody_but_that_owner_can_write_to_it(
    folder, mode, owner, transitions_seen
):
    append(folder / "job.log", submit())
    (folder / "job.log").chmod(mode)
    async with Following() as following:
        following.follower.follow_named({str(folder / "job.log"): {owner or getpass.getuser()}}, 0)
        await following.catch_up()
        assert len(following.transitions) == transitions_seen


async def test_a_log_that_is_no_longer_asked_for_is_not_read(folder):
    append(folder / "job.log", submit())
    async with Following(folder) as following:
        await following.catch_up()
        append(folder / "job.log", execute())
        following.patterns = []
        following.restart()
        await following.catch_up()
        assert following.transitions == [("1.0", "idle")]


async def test_deleted_logs_and_parts_stop_being_checked(folder):
    log = folder / "job.log"
    append(log, submit())
    async with Following(folder) as following:
        await following.catch_up()
        part = log.rename(f"{log}.old")
        await following.catch_up()
        assert str(part) in following.follower.paths
        part.unlink()
        await following.catch_up()
        await following.search()
        assert following.follower.paths == set()


@pytest.mark.slow
async def test_a_huge_file_that_is_no_log_is_given_up_until_it_becomes_one(folder):
    text, hole = folder / "text.log", folder / "hole.log"
    text.write_bytes(b"step 1 of many\n" * 1_000_000)
    with open(hole, "wb") as file:
        file.truncate(2**40)
    async with Following(text, hole) as following:
        await following.catch_up()
        assert following.follower.problems() == dict.fromkeys([str(text), str(hole)], "not a user log")
        assert following.bytes_parsed < 260 * CHUNK_BYTES
        text.write_bytes(submit())
        await following.catch_up()
        assert following.transitions == [("1.0", "idle")]


@pytest.mark.slow
async def test_thousands_of_logs_are_each_read_once_while_hundreds_rotate(folder):
    logs = {f"{n}.0": folder / f"run{n % 40}" / f"{n}.log" for n in range(1, 2001)}
    for job, log in logs.items():
        log.parent.mkdir(exist_ok=True)
        append(log, submit(job))
    async with Following(*folder.iterdir()) as following:
        await following.catch_up()
        for job, log in list(logs.items())[:200]:
            append(log, execute(job))
            log.rename(f"{log}.old")
            append(log, terminated(job))
        await following.catch_up()
        assert (len(following.transitions), following.follower.count()) == (2400, 2200)
        assert following.bytes_parsed == sum(part.stat().st_size for part in folder.glob("*/*"))


async def test_past_the_limit_on_logs_the_rest_are_refused_and_status_says_so(folder, monkeypatch):
    monkeypatch.setattr(log_set, "MAX_LOGS", 1000)
    log = folder / "job.log"
    append(log, submit())
    async with Following(folder) as following:
        await following.catch_up()
        following.follower.follow_named({f"{folder}/{n}": {"bob"} for n in range(1005)}, 0)
        append(log, execute())
        append(folder / "one too many.log", submit("2.0"))
        await following.catch_up()
        assert len(following.follower.paths) == 1000
        assert next(iter(following.follower.problems().values())) == "over 1,000 logs; the rest are not read"
        assert len(following.transitions) == 2

        following.follower.drop_quiet(set(), set(), 0)
        following.follower.follow_named({}, 0)
        await following.catch_up()
        assert (following.follower.problems(), following.transitions[2:]) == ({}, [("2.0", "idle")])


def name_by_ads(following, *logs):
    following.follower.follow_named({str(log): {getpass.getuser()} for log in logs}, 0)


def families(following):
    return {os.path.basename(log.path): os.path.basename(log.family) for log in following.follower.logs()}


@pytest.mark.parametrize("is_matched_too", [False, True])
async def test_logs_that_ads_name_are_each_a_family_with_their_own_rotated_parts_only(folder, is_matched_too):
    logs = [folder / name for name in ("log", "log.0", "log.1", "log.2")]
    for proc, log in enumerate(logs):
        append(log, submit(f"1.{proc}"))
    async with Following(*(logs if is_matched_too else [])) as following:
        await following.search()
        name_by_ads(following, *logs)
        await following.catch_up()
        for proc in (0, 2):
            append(logs[proc], execute(f"1.{proc}"))
            logs[proc].rename(f"{logs[proc]}.old")
            append(logs[proc], terminated(f"1.{proc}"))
        await following.catch_up()
        following.restart()
        await following.catch_up()

        assert families(following) == {log.name: log.name for log in logs} | {"log.old": "log", "log.1.old": "log.1"}
        assert [status for job, status in following.transitions if job == "1.2"] == ["idle", "running", "completed"]
        assert [following.source_jobs.jobs[f"1.{proc}"][0].log for proc in range(4)] == list(map(str, logs))


async def test_a_file_that_was_taken_for_a_rotated_part_is_its_own_log_once_an_ad_names_it(folder):
    append(folder / "log", submit("1.0"))
    append(folder / "log.1", submit("1.1"))
    async with Following(folder / "log") as following:
        await following.catch_up()
        assert families(following) == {"log": "log", "log.1": "log"}

        name_by_ads(following, folder / "log.1")

        assert families(following) == {"log": "log", "log.1": "log.1"}


async def test_logs_that_ads_number_by_process_are_spread_over_the_rounds(folder):
    async with Following() as following:
        name_by_ads(following, *(folder / f"log.{proc}" for proc in range(3000)))
        schedule = StatSchedule(following.follower.logs, lambda: (set(), set()))

        assert max(len(schedule.next_round()) for _ in range(10)) < 500
