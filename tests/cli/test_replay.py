"""`jobtrail replay`, as a process."""

import gzip
import random

import pytest

from tests.support.daemon import JOBTRAIL, jobtrail, run_command
from tests.support.logs import CORPUS, append, evicted, execute, held, submit, terminated, whole_life


def outcomes(finished):
    assert finished.code == 0, finished
    return [(job["job"], job["status"]) for job in finished.records]


def assert_refused(finished, words):
    assert (finished.code, finished.stdout, finished.stderr.count("\n")) == (2, "", 1), finished
    assert words in finished.stderr


async def test_a_compressed_log_gives_the_same_events(folder):
    data = (CORPUS / "format_mixed" / "job.log").read_bytes()
    (folder / "job.log").write_bytes(data)
    (folder / "job.log.gz").write_bytes(gzip.compress(data[:1000]) + gzip.compress(data[1000:]))
    plain, packed = [
        await jobtrail("replay", "--events", "--json", folder / name) for name in ("job.log", "job.log.gz")
    ]
    assert packed == plain
    assert len(plain.records) > 3


async def test_the_parts_of_a_log_and_its_copies_give_each_event_once(folder):
    parts = {"a.old": submit() + execute() + evicted(), "a": held() + whole_life("2.0"), "copy": submit() + execute()}
    for name, data in parts.items():
        append(folder / name, data)
    finished = await jobtrail("replay", "--events", "--json", *parts, "a", cwd=folder)
    assert [event["to"] for event in finished.records if event["job"] == "1.0"] == ["idle", "running", "held"]
    assert [event["seq"] for event in finished.records] == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
async def test_a_log_of_several_chunks_can_come_through_a_pipe():
    log = b"".join(whole_life(f"{n}.0") for n in range(1, 4001))
    assert outcomes(await jobtrail("replay", "--json", "/dev/stdin", stdin=log)) == [
        (f"{n}.0", "completed") for n in range(1, 4001)
    ]


@pytest.mark.slow
async def test_a_reader_that_leaves_early_causes_no_error(folder):
    append(folder / "job.log", *(whole_life(f"{n}.0") for n in range(1, 1001)))
    finished = await run_command("sh", "-c", '"$0" replay --events --json job.log | head -1', JOBTRAIL, cwd=folder)
    assert (len(finished.records), finished.stderr) == (1, "")


async def test_an_empty_file_is_a_log_with_no_jobs_yet(folder):
    (folder / "job.log").touch()
    assert await jobtrail("replay", "--json", folder / "job.log") == (0, "", "")


async def test_damage_and_an_unfinished_event_are_warned_of(folder):
    append(folder / "job.log", submit(), b"\0\0\0", execute(), terminated()[:-9])
    finished = await jobtrail("replay", "--json", "job.log", cwd=folder)
    assert outcomes(finished) == [("1.0", "running")]
    assert f"job.log, byte {len(submit())}" in finished.stderr
    assert "ends in the middle of an event" in finished.stderr


async def test_a_log_from_another_zone_is_warned_of_until_its_zone_is_named():
    log = CORPUS / "timezone_chicago" / "job.log"
    unnamed = await jobtrail("replay", "--json", log)
    named = await jobtrail("replay", "--json", log, "--timezone", "America/Chicago")
    assert "UTC-6" in unnamed.stderr
    assert named.stderr == ""
    assert f"of its own accord at {named.records[0]['ended_at']}" in log.read_text()


async def test_a_missing_file_is_refused_before_anything_is_printed(folder):
    append(folder / "job.log", whole_life())
    assert_refused(await jobtrail("replay", "--events", "job.log", "jbo.log", cwd=folder), "Can't read jbo.log")


async def test_a_folder_is_refused(folder):
    assert_refused(await jobtrail("replay", folder), "is a folder")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("job.sub", b"executable = x\nqueue\n", "not an HTCondor user log"),
        ("job.out", b"42", "not an HTCondor user log"),
        ("one.json", b'{"a": 1}', "not an HTCondor user log"),
        ("queue.json", (CORPUS / "left_idle" / "queue.json").read_bytes(), "not an HTCondor user log"),
        ("mac.log", whole_life().replace(b"\n", b"\r"), "not an HTCondor user log"),
        ("core", random.Random(1).randbytes(2_000_000), "not an HTCondor user log"),
        ("plain.gz", whole_life(), "Can't read plain.gz"),
        ("cut.gz", gzip.compress(whole_life())[:-20], "Can't read cut.gz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_file_that_is_no_user_log_is_refused_in_one_line(folder, name, content, words):
    append(folder / name, content)
    assert_refused(await jobtrail("replay", name, cwd=folder), words)


@pytest.mark.slow
async def test_an_endless_device_is_refused():
    assert_refused(await jobtrail("replay", "/dev/zero"), "not an HTCondor user log")
