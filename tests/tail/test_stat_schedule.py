"""Which logs are checked and read first, when there are many."""

from collections import Counter

from monitor.tail import stat_schedule
from monitor.tail.followed_log import FollowedLog, new_position
from monitor.tail.read_plan import CHUNK_BYTES
from monitor.tail.stat_schedule import StatSchedule
from tests.support import logs
from tests.support.following import Following


def read_long_ago(path):
    log = FollowedLog(path, new_position(0))
    log.position.parse.events = 3
    return log


def rounds(followed, in_use, count):
    plan = StatSchedule(lambda: followed, lambda: (set(in_use), set()))
    return [plan.next_round() for _ in range(count)]


def test_a_log_whose_jobs_have_ended_is_checked_less_often_than_one_in_use_or_yet_to_begin():
    followed = [read_long_ago("/live.log"), read_long_ago("/ended.log"), FollowedLog("/empty.log", new_position(0))]
    seen = Counter(path for paths in rounds(followed, ["/live.log"], 6) for path in paths)
    assert seen == {"/live.log": 6, "/empty.log": 6, "/ended.log": 2}


def test_a_round_takes_a_bounded_share_of_many_logs_and_misses_none():
    followed = [read_long_ago(f"/{number}.log") for number in range(20_000)]
    taken = rounds(followed, [log.path for log in followed[:10_000]], 120)
    assert max(map(len, taken)) < 1000
    assert set().union(*taken[:34]) >= {log.path for log in followed[:10_000]}
    assert len(set().union(*taken)) == 20_000


def test_the_parts_of_one_log_come_up_together_though_only_one_is_in_use():
    followed = [read_long_ago(f"/{number}.log{suffix}") for number in range(3000) for suffix in ("", ".old")]
    for paths in rounds(followed, [log.path for log in followed[::2]], 30):
        assert all(path.removesuffix(".old") in paths for path in paths)


async def test_a_log_is_live_again_from_the_moment_that_a_new_job_is_read_in_it(folder, monkeypatch):
    logs.append(log := folder / "job.log", logs.whole_life())
    async with Following(log) as following:
        await following.catch_up()
        plan = StatSchedule(following.follower.logs, lambda: (set(), set()))
        next(following.follower.logs()).read_at -= stat_schedule._JUST_READ_SECONDS
        assert sum(len(plan.next_round()) for _ in range(3)) == 1
        logs.append(log, logs.submit("2.0"))
        await following.read_batch()
        plan.is_outdated = True
        assert sum(len(plan.next_round()) for _ in range(3)) == 3


async def test_an_eviction_is_not_settled_by_a_round_that_passed_its_log_over(folder):
    logs.append(log := folder / "job.log", logs.submit(), logs.execute(), logs.evicted())
    async with Following(log) as following:
        await following.catch_up()
        assert following.follower.unfinished_files({str(log)}) == set()
        assert len(following.follower.unfinished_files(set())) == 1


async def test_a_live_log_gets_a_batch_of_its_own_beside_a_backlog_but_never_two_in_a_row(folder):
    logs.append(folder / "old.log", *(logs.whole_life(f"{job}.0") for job in range(100, 100 + CHUNK_BYTES // 100)))
    async with Following(folder) as following:
        batches = []
        for proc in range(4):
            logs.append(folder / "live.log", logs.submit(f"1.{proc}"))
            before = len(following.transitions)
            await following.read_batch()
            batches.append([job for job, _ in following.transitions[before:]])
    assert (batches[0], batches[2]) == (["1.0"], ["1.2"])
    assert batches[1][0] == "1.1" and len(batches[1]) > 1000
