"""`monitor.BlockingClient`, and what both clients take and give."""

import asyncio
import csv
import inspect
import io
import json
import os
import signal
import threading
import time
import typing
from datetime import UTC, date, datetime, timedelta

import msgspec
import numpy
import pytest

from monitor import BlockingClient, Client
from monitor.client.arguments import read_keywords
from monitor.client.query import query_pairs
from tests.support.api import lives
from tests.support.daemon import eventually
from tests.support.logs import append, submit, whole_life

METHODS = [name for name in dir(Client) if not name.startswith("_")]


def client_threads():
    return [thread for thread in threading.enumerate() if thread.name == "jobtrail client"]


def test_it_has_each_method_of_the_async_client_with_the_same_parameters():
    for name in METHODS:
        blocking, awaited = (inspect.signature(getattr(kind, name)) for kind in (BlockingClient, Client))
        assert blocking.parameters == awaited.parameters, name


def structs_in(kind):
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return {kind}.union(*(structs_in(field.type) for field in msgspec.structs.fields(kind)))
    return set().union(*map(structs_in, typing.get_args(kind)))


def test_every_record_that_a_method_gives_has_to_dict():
    returned = [typing.get_type_hints(getattr(Client, name))["return"] for name in METHODS]
    records = {kind for each in returned for kind in structs_in(each) if not kind.__struct_config__.array_like}
    assert len(records) > 30 and [kind for kind in records if not hasattr(kind, "to_dict")] == []


async def test_it_answers_inside_a_running_loop_and_leaves_no_thread(daemon, log):
    append(log, lives(300))
    await daemon.follow(log)
    client = BlockingClient(daemon.socket)

    assert len(list(client.jobs(since=date(2000, 1, 1)))) == 300 and client.wait(1, timeout=timedelta(hours=1)).success
    assert next(client.jobs()).to_dict() == (await daemon.cli("jobs", "1.0", "--json")).records[0]
    assert next(client.subscribe()).to_dict() == (await daemon.cli("events", "1.0", "--json")).records[0]
    assert list(client.events(after="now")) == [] and client.summary(since=timedelta(0)).total == 0
    assert list(client.events(after=timedelta(0))) == [] and next(client.subscribe(after=date(2000, 1, 1))).seq == 1
    assert client.refresh(ids="1.0").sources
    with pytest.raises(LookupError, match=r"no job 5\.0"):
        client.job("5.0")
    assert client_threads() == []


async def test_ctrl_c_and_close_each_end_a_wait(daemon, log):
    append(log, submit())
    await daemon.follow(log)
    client = BlockingClient(daemon.socket)

    def interrupt_once_it_waits():
        asyncio.run(eventually(lambda: client._under_way))
        os.kill(os.getpid(), signal.SIGINT)

    # asyncio has put a handler of its own in place of Python's.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt_once_it_waits).start()
            client.wait("1.0")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert client_threads() == []

    waiting = asyncio.create_task(asyncio.to_thread(client.wait, "1.0"))
    await eventually(lambda: client._under_way)
    client.close()
    with pytest.raises(ConnectionError, match="closed"):
        await waiting


async def test_rows_have_the_columns_of_the_csv_as_plain_values(embedded, log, monkeypatch):
    append(log, whole_life())
    await embedded.follow(log)
    monkeypatch.chdir(log.parent)

    [row] = await embedded.client.rows(log=log.name)

    [written] = csv.DictReader(io.StringIO((await embedded.cli("report", "--csv")).stdout))
    assert list(row) == list(written) and {type(value) for value in row.values()} <= {
        str,
        int,
        float,
        datetime,
        type(None),
    }
    assert (row["status"], row["exit_code"], row["ended_at"].tzinfo) == ("completed", 0, UTC)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"memory": "4G", "disk": "10", "task_memory_bytes": 10}, [4 << 30, 10 << 20, 10]),
        ({"time": timedelta(days=2), "pack_time": "1.5h", "wall_seconds": None}, [172800, 5400]),
        ({"cpus": "2", "count": numpy.int64(3), "pack": numpy.float64(4), "nodes": "5"}, [2, 3, 4, 5]),
        ({"nodes": "idle", "batch": 2026, "smt": False, "sample": timedelta(0)}, ["idle", "2026", False, 0]),
        ({"sample": "off", "estimate": timedelta(minutes=1)}, [0, "60.0"]),
        ({"env": ["A=1=2", "TZ"], "after_ok": 12, "extra": "a b"}, [{"A": "1=2", "TZ": "UTC"}, ["12"], ["a b"]]),
    ],
)
def test_keywords_are_read_as_the_command_lines_flags_are(given, meant):
    assert json.dumps(list(read_keywords(given).values())) == json.dumps(meant)


def test_a_request_that_is_given_twice_or_badly_is_refused():
    with pytest.raises(TypeError, match="--memory is given twice"):
        read_keywords({"memory": "1G", "memory_bytes": 5})
    with pytest.raises(ValueError, match="not a duration"):
        read_keywords({"time": timedelta(hours=-1)})
    with pytest.raises(ValueError, match=r'--cpus takes a whole number, not "1\.5"'):
        read_keywords({"cpus": 1.5})


async def test_what_could_mean_other_jobs_than_were_meant_is_refused(folder):
    async with Client(folder / "none") as client:
        for ids, filters in [([12.10], {}), ([numpy.array([12.10])], {}), ([], {"dag": 12.10})]:
            with pytest.raises(ValueError, match="as text"):
                await client.remove(*ids, **filters)
        for act in (client.remove, client.release, client.rerun):
            with pytest.raises(ValueError, match="`batch` is empty"):
                await act(owner="al", batch=[])


async def test_a_mistake_in_a_call_is_named_and_not_blamed_on_the_daemon(embedded, log):
    append(log, whole_life())
    client = (await embedded.follow(log)).client
    await client.refresh(ids=numpy.int64(1))

    with pytest.raises(ValueError, match='t be "err"'):
        await client.last_lines("1.0", "err")
    with pytest.raises(ValueError, match='t be "err"'):
        await anext(client.output("1.0", "err"))
    for call in (client.resend, client.discard):
        with pytest.raises(LookupError, match="There is no sink"):
            await call("a/b")
    for id in (3, ["local/3"]):
        with pytest.raises(ValueError, match="3 is not the id of a pack"):
            await client.pack(id)


def test_a_local_time_in_the_hour_that_comes_twice_keeps_its_meaning(monkeypatch):
    twice = datetime.fromisoformat("2026-10-25T02:30")
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "Europe/Berlin")
            time.tzset()
            pairs = query_pairs((), {"since": [twice, twice.replace(fold=1)]})
    finally:
        time.tzset()

    assert [value for _, value in pairs] == ["2026-10-25T00:30:00+00:00", "2026-10-25T01:30:00+00:00"]


async def test_a_column_has_one_type_also_with_a_packs_tasks_among_the_jobs(embedded, follow_pack):
    pack = await follow_pack(2)
    await pack.tell(submit("99.0"))

    assert {row["cluster"] for row in await embedded.client.rows("99")} == {99}
    assert {row["cluster"] for row in await embedded.client.rows("99", "p1")} == {"99", "p1"}


@pytest.mark.slow
async def test_a_path_on_this_machine_can_begin_with_a_tilde(local_site, folder):
    client = local_site.client
    (folder / "rows.csv").write_text("name\nsent.txt\n")
    (folder / "sent.txt").write_text("hello\n")

    submitted = await client.submit("cat", "{name}", each="~/rows.csv", send="~/sent.txt", workdir=local_site.workdir)
    await client.wait(submitted.ids, timeout=60)
    await client.fetch(submitted.ids, to="~/results")

    assert "hello\n" in [path.read_text() for path in (folder / "results").rglob("*") if path.is_file()]
