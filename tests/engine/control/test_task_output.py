"""The output of tasks comes from the files that their allocation shares among them."""

import pytest

from monitor.engine.control import fetch, job_output
from monitor.hosts.shell import Shell
from monitor.model.pack_journal import TaskStarted
from tests.support.daemon import eventually
from tests.support.logs import START
from tests.support.stored_pack import ended, started

pytestmark = pytest.mark.slow


@pytest.fixture
def scripts(monkeypatch):
    """The scripts that have been run, from now on."""
    seen, run = [], Shell.run
    monkeypatch.setattr(
        Shell, "run", lambda self, script, **options: seen.append(script) or run(self, script, **options)
    )
    return seen


async def output(daemon, id, stream="stdout", **options):
    return b"".join([piece async for piece in daemon.client.output(id, stream, **options)])


async def test_a_task_has_the_bytes_of_its_own_last_run(embedded, follow_pack, monkeypatch):
    monkeypatch.setattr(job_output, "CHUNK_BYTES", 4)
    pack = await follow_pack(12)
    await pack.start()
    pack.print(1, b"an earlier run")
    pack.print(1, b"one\0\xff")
    pack.print(11, b"eleven")
    pack.print(1, b"warning\n", stream="stderr")
    pack.print(1, b" and", b" more", offset=5)
    for row in 1, 2, 11:
        pack.run(row)
    await pack.has(completed=3)

    assert await output(embedded, "p1.11") == b"eleven"
    assert await output(embedded, "p1.1") == b"one\0\xff and more"
    assert await output(embedded, "p1.1", "stderr") == b"warning\n"
    assert await embedded.client.last_lines("p1.1", "stdout") == ["more"]
    assert await output(embedded, "p1.2") == await output(embedded, "p1.0") == b""


async def test_a_running_task_is_followed_to_its_end(embedded, follow_pack):
    pack = await follow_pack(1)
    await pack.start()
    pack.write(started(0))
    pack.print(0, b"first\n")
    pieces = embedded.client.output("p1.0", follow=True)
    assert await anext(pieces) == b"first\n"

    pack.print(0, b"last\n", offset=6)
    pack.run(0)

    assert [piece async for piece in pieces] == [b"last\n"]


async def test_the_stderr_of_many_failed_tasks_is_kept_and_printed_in_few_commands(embedded, follow_pack, scripts):
    pack = await follow_pack(30, 30)
    for number in 0, 1:
        for row in range(30 * number, 30 * number + 30):
            line = b"ValueError: bad mass %d\n" % row if row % 3 else b"KeyError: 'seed'\n"
            pack.print(row, b"noise\n" * 1000, line, stream="stderr", number=number)
            pack.run(row, number, exit_code=1)
        await pack.start(number)
    await pack.has(failed=60)

    await eventually_kept(embedded, "p1.29", "p1.59")
    failures = (await embedded.client.report("p1")).failures
    printed = await embedded.cli("output", "p1", "--stderr")

    assert [(each.jobs, each.stderr_line.partition(":")[0]) for each in failures] == [
        (40, "ValueError"),
        (20, "KeyError"),
    ]
    assert printed.stdout.count("noise") == 60_000 and printed.stdout.endswith("ValueError: bad mass 59\n")
    assert len(scripts) < 20


async def eventually_kept(daemon, *ids):
    async def are_kept():
        return all([(await daemon.client.job(id)).stderr_line for id in ids])

    await eventually(are_kept)


async def test_output_that_is_gone_is_an_error_but_for_the_kept_end_of_a_failure(embedded, follow_pack, folder):
    pack = await follow_pack(1)
    await pack.start()
    pack.print(0, b"result\n")
    pack.print(0, b"Error: no input\n", stream="stderr")
    pack.run(0, exit_code=1)
    await eventually_kept(embedded, "p1.0")

    (pack.folder / "a0.output").write_bytes(b"res")

    with pytest.raises(LookupError, match="cut short"):
        await output(embedded, "p1.0")
    assert await output(embedded, "p1.0", "stderr") == b"Error: no input\n"
    assert not (await embedded.client.fetch("p1", to=folder / "got")).success
    assert not (folder / "got/p1.0/stdout").exists()


async def test_fetch_brings_a_file_for_each_stream_once(embedded, follow_pack, folder, monkeypatch):
    pack, own, got = await follow_pack(3), folder / "own.txt", folder / "got"
    await pack.start()
    large = bytes(range(256)) * 20_000
    pack.print(0, large, b"end")
    pack.print(1, b"warning", stream="stderr")
    own.write_text("its own")
    pack.run(0)
    pack.write(TaskStarted(time=START + 2, row=1, stdout=str(own)), ended(1))
    await pack.has(completed=2)

    fetched = await embedded.client.fetch("p1", to=got)

    files = {str(path.relative_to(got)): path.read_bytes() for path in got.glob("*/*")}
    assert files == {
        "p1.0/stdout": large + b"end",
        "p1.0/stderr": b"",
        "p1.1/own.txt": b"its own",
        "p1.1/stderr": b"warning",
    }
    assert [(note.job, note.kind) for note in fetched.notes if note.kind != "warning"] == [("p1.2", "unended")]
    assert not any(file.is_new for file in (await embedded.client.fetch("p1", to=got)).files)
    assert await output(embedded, "p1.1") == b"its own"
    monkeypatch.setattr(fetch, "MAX_TASKS", 2)
    with pytest.raises(ValueError, match="up to 2 tasks"):
        await embedded.client.fetch("p1", to=got)
