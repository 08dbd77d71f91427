"""Scripts that are given data, and scripts whose output is streamed, on this machine and over SSH."""

import asyncio
import contextlib
import hashlib
import os
import shutil

import psutil
import pytest

from monitor.hosts.scripts import ScriptFailed
from tests.support.daemon import eventually
from tests.support.programs import need

pytestmark = pytest.mark.slow


@pytest.fixture(params=["here", "asyncssh dash", "asyncssh bash", "openssh dash"])
def host(request, connect, ssh_server, folder):
    if request.param == "here":
        return connect()
    transport, sh = request.param.split()
    need("ssh", sh)
    (folder / "bin").mkdir()
    (folder / "bin" / "sh").symlink_to(shutil.which(sh))
    ssh_server.env["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
    return connect("box", ssh_server.ssh_config, transport)


async def test_scripts_side_by_side_each_get_their_own_data(host):
    inputs = [b"", b"\n", *(os.urandom(size) for size in (1, 8192, 20_000, 1_000_000))]
    runs = [host.new_shell().run("sha256sum", doing="sha256sum", data=data) for data in inputs]
    *sums, plain = await asyncio.gather(*runs, host.new_shell().run("cat; echo plain", doing="echo"))
    assert [each.output.split()[0].decode() for each in sums] == [hashlib.sha256(data).hexdigest() for data in inputs]
    assert plain.output == b"plain\n"


async def test_a_stream_waits_for_its_reader_and_holds_up_no_other_script(host, folder):
    size = 400_000_000
    script = f"sh -c 'echo $$ >{folder}/pid; exec head -c {size} /dev/zero'"
    async with contextlib.aclosing(host.new_shell().stream(script, doing="head")) as pieces:
        received = len(await anext(pieces))
        writer = psutil.Process(int((folder / "pid").read_text()))
        if not host.is_local:
            await eventually(lambda: writer.status() == psutil.STATUS_STOPPED)
        assert (await host.for_scheduler.run("echo polled", doing="echo")).output == b"polled\n"
        written = writer.io_counters().write_chars
        assert written < size / 2
        while received <= written + 1_000_000:
            received += len(await anext(pieces))
    await eventually(lambda: not writer.is_running() or writer.status() == psutil.STATUS_ZOMBIE)


async def test_a_live_stream_gives_a_few_bytes_at_once_and_then_the_error(host, folder):
    script = f"printf 'a\\0'; until [ -e {folder}/go ]; do sleep .05; done; printf b; echo 'it {{broke}}' >&2; exit 3"
    async with contextlib.aclosing(host.new_shell().stream(script, doing="it", is_live=True)) as pieces:
        assert await anext(pieces) == b"a\0"
        (folder / "go").touch()
        assert await anext(pieces) == b"b"
        with pytest.raises(ScriptFailed, match=r"it \{broke\}"):
            await anext(pieces)
