"""Scripts, on this machine and over each transport."""

import asyncio
import contextlib
import os
import random
import sys
from pathlib import Path

import pytest

from monitor.hosts.files import ByteRange, FileSearch, ShellFiles, find
from monitor.hosts.host import Host
from monitor.hosts.shell import HostLost, TooMuchOutput
from monitor.model.backoff import Backoff
from monitor.model.errors import SourceError
from tests.support.daemon import eventually
from tests.support.programs import need


@pytest.fixture(params=["local", "asyncssh", "openssh"])
def shell(request, connect, ssh_server):
    if request.param == "local":
        return connect().for_files
    if request.param == "openssh":
        need("ssh")
    return connect("box", ssh_server.ssh_config, request.param).for_files


def is_running(pid_file):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path("/proc", pid_file.read_text().strip(), "stat").read_text().split()[2] != "Z"


def has_pid(pid_file):
    return pid_file.exists() and pid_file.read_text().endswith("\n")


async def test_output_errors_and_exit_code_arrive_apart(shell):
    assert await shell.run(r"printf 'a\0b'; echo oops >&2; exit 7", doing="a test") == (7, b"a\0b", "oops")


@pytest.mark.parametrize("text", ["...", ":", "0 ", ""])
async def test_no_output_is_taken_for_the_end_of_the_answer(shell, text):
    assert await shell.run(f"printf '{text}'; sleep 0.1; printf '{text}' >&2", doing="a test") == (
        0,
        text.encode(),
        text.strip(),
    )


async def test_a_script_can_neither_read_nor_spoil_the_next(shell):
    assert (await shell.run("cat; cd /dev; x=1", doing="a test")).output == b""
    assert (await shell.run("if then", doing="a test")).code == 2
    assert (await shell.run('echo "[$x]"', doing="a test")).output == b"[]\n"


async def test_a_killed_script_is_not_taken_for_a_slow_one(shell):
    assert (await shell.run("kill -KILL $$", doing="a test")).code == 137


async def test_a_script_that_is_too_slow_is_killed_with_its_children(shell, folder):
    with pytest.raises(SourceError, match="No answer from a nap within 1 s"):
        await shell.run(f"trap '' TERM; sleep 600 & echo $! >{folder}/pid; wait", doing="a nap", timeout=1)
    await eventually(lambda: not is_running(folder / "pid"))
    assert (await shell.run("echo next", doing="a test")).output == b"next\n"


async def test_what_a_script_leaves_in_the_background_ends_with_it(shell, folder):
    assert (await shell.run(f"sleep 600 & echo $! >{folder}/pid", doing="a test", timeout=600)).code == 0
    await eventually(lambda: not is_running(folder / "pid"))


async def test_a_script_that_nobody_waits_for_any_more_is_killed(shell, folder):
    waiting = asyncio.create_task(shell.run(f"sleep 600 & echo $! >{folder}/pid; wait", doing="a nap", timeout=600))
    await eventually(lambda: has_pid(folder / "pid"))
    waiting.cancel()
    await eventually(lambda: not is_running(folder / "pid"))
    assert (await shell.run("echo next", doing="a test")).output == b"next\n"


async def test_a_local_script_ends_when_the_process_that_ran_it_is_killed(folder):
    script = f"sleep 60 & echo $! >{folder}/pid; wait"
    program = f"import asyncio, monitor.hosts.local_scripts as m; asyncio.run(m.run_here({script!r}, doing=''))"
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program)
    await eventually(lambda: has_pid(folder / "pid"))
    process.kill()
    await process.wait()
    await eventually(lambda: not is_running(folder / "pid"), timeout=10)


@pytest.mark.parametrize("program", ["dash", "bash"])
async def test_scripts_of_many_sources_run_side_by_side_in_one_session(connect, ssh_server, folder, program):
    need(program)
    (folder / "sh").symlink_to(f"/bin/{program}")
    ssh_server.env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    first = connect("box", ssh_server.ssh_config)
    hung = asyncio.create_task(first.for_control.run(f"echo $$ >{folder}/pid; sleep 600", doing="a submit"))
    await eventually(lambda: has_pid(folder / "pid"))
    contents = [random.Random(number).randbytes(300_000) for number in range(6)]
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content)
    reads = [Host(first.connection).for_scheduler.run(f"cat {folder}/{number}", doing="cat") for number in range(6)]
    assert [result.output for result in await asyncio.gather(*reads)] == contents
    assert not hung.done() and ssh_server.sessions == 1
    await first.connection.close()
    with pytest.raises(HostLost):
        await hung
    await eventually(lambda: not is_running(folder / "pid"))


async def test_a_search_on_this_machine_finds_what_find_does_on_another(connect, ssh_server, folder):
    top = folder / "top"
    (top / "a/b.log").mkdir(parents=True)
    for name in ("1.log", ".2.log", "3.txt", "back\\slash.log", "a/4.log", "a/b.log/5.log"):
        (top / name).touch()
    for name, target in {"link": "a", "file.log": "3.txt", "broken.log": "none", "loop.log": "loop.log"}.items():
        (top / name).symlink_to(target)
    here, there = connect().for_searches, connect("box", ssh_server.ssh_config).for_searches
    for name, depth in [("*.log", 1), ("*.log", 2), ("*.log", None), ("[!1].*", 3), ("back\\\\*", 1)]:
        searches = [FileSearch(str(top), name, depth), FileSearch(f"{folder}/absent")]
        assert set(await find(here, searches)) == set(await find(there, searches)) != set()


async def test_endless_output_is_refused_and_its_writer_stopped(shell, folder):
    with pytest.raises(TooMuchOutput, match="Over 1 MiB of output from yes"):
        await shell.run(f"trap '' PIPE; yes & echo $! >{folder}/pid; wait", doing="yes", timeout=600, limit=1 << 20)
    await eventually(lambda: not is_running(folder / "pid"))
    assert (await shell.run("echo next", doing="a test")).output == b"next\n"


async def test_an_answer_that_a_cut_connection_ends_early_is_no_answer(connect, ssh_server, transport, folder):
    shell = connect("box", ssh_server.ssh_config, transport).for_files
    waiting = asyncio.create_task(shell.run(f"echo half; sleep 600 & echo $! >{folder}/pid; wait", doing="a test"))
    await eventually(lambda: has_pid(folder / "pid"))
    ssh_server.connections[0].abort()
    with pytest.raises(HostLost):
        await waiting
    await eventually(lambda: not is_running(folder / "pid"))


async def test_any_path_reaches_the_shell_as_data(shell, folder):
    chance, logs = random.Random(1), folder / "a 'b' $(c) *"
    pieces = [*"'\"\\ \t\n$`!*?[]{}();&|<>#~%-=", "$(touch ran)", "`touch ran`", "%s", "{mark}", "é"]
    pieces += [os.fsdecode(bytes([byte])) for byte in (1, 0x7F, 0x81, 0x82, 0x88, 0xFF)]
    paths = sorted({f"{logs}/{''.join(chance.choices(pieces, k=chance.randint(1, 8)))}" for _ in range(200)})
    logs.mkdir()
    for path in paths:
        Path(path).write_bytes(os.fsencode(path))
    files = ShellFiles(shell)
    assert sorted(await files.stat(paths)) == paths
    assert sorted(await find(shell, [FileSearch(str(logs))])) == paths
    assert await files.read([ByteRange(path, 0, 1000) for path in paths]) == list(map(os.fsencode, paths))
    assert (await shell.run("test -e ran", doing="a test")).code == 1


@pytest.mark.parametrize("body", ["exit 255", r"printf 'other words\0'"])
async def test_tools_that_are_not_gnus_are_named(connect, ssh_server, folder, body):
    for tool in ("stat", "find"):
        (folder / tool).write_text(f"#!/bin/sh\n{body}\n")
        (folder / tool).chmod(0o755)
    ssh_server.env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    host = connect("box", ssh_server.ssh_config)
    with pytest.raises(SourceError, match="needs GNU stat"):
        await host.files.stat(["/"])
    with pytest.raises(SourceError, match="needs GNU find"):
        await find(host.for_searches, [FileSearch("/")])


def test_delays_double_up_to_a_ceiling_with_jitter_and_start_over():
    backoff = Backoff(first=1, ceiling=8)
    delays = [backoff.delay() for _ in range(20)]
    assert all(most / 2 <= delay <= most for delay, most in zip(delays, [1, 2, 4] + [8] * 17, strict=True))
    assert len(set(delays)) == 20
    backoff.reset()
    assert backoff.delay() <= 1
