"""`output`, on the real pool over SSH."""

import asyncio
import contextlib
import os
import pty

import pytest

from monitor.engine.control.job_output import CHUNK_BYTES
from tests.support.daemon import JOBTRAIL, eventually

TALK = "#!/bin/sh\necho first; echo trouble >&2; until [ -e $1/go ]; do sleep 0.1; done; echo last\n"


@pytest.mark.parametrize("transfer", ["YES", "IF_NEEDED"])
async def test_following_a_job_gives_each_byte_once(pool_user, transfer):
    await pool_user.write("talk.sh", TALK, "755")
    cluster = await pool_user.submit(
        "--extra", f"should_transfer_files = {transfer}", "--", "./talk.sh", pool_user.workdir
    )
    pieces = pool_user.client.output(cluster, follow=True)
    async with asyncio.timeout(120):
        assert await anext(pieces) == b"first\n"
        await eventually(lambda: pool_user.output(cluster, "stderr"))
        assert await pool_user.output(cluster, "stderr") == b"trouble\n"
        await pool_user.run("touch go")
        assert [piece async for piece in pieces] == [b"last\n"]


async def test_a_spooled_job_is_read_in_the_spool_and_then_where_it_was_fetched_to(pool_user):
    await pool_user.write(
        "s.sub", "executable = /bin/echo\narguments = hi\noutput = sub/s.out\nrequest_memory = 32\nqueue"
    )
    job = (await pool_user.run("mkdir sub; condor_submit -terse -spool s.sub")).split()[0]

    async def is_done():
        return await pool_user.queue(job) == ["4"]

    await eventually(is_done, 90, 0.3)
    assert await pool_user.output(job) == b"hi\n"
    with pytest.raises(LookupError, match="keeps no stderr"):
        await pool_user.output(job, "stderr")
    await pool_user.run(f"condor_transfer_data {job}; echo fetched >>sub/s.out")

    async def has_left():
        return not await pool_user.queue(job)

    await pool_user.run(f"condor_rm {job} || true")
    await eventually(has_left, 90, 0.3)
    await pool_user.start()
    assert await pool_user.output(job) == b"hi\nfetched\n"


async def test_a_pipe_gets_every_byte_and_a_terminal_no_escape(pool_user):
    cluster = await pool_user.idle()
    await pool_user.client.remove(cluster)
    job = await pool_user.daemon.reaches(f"{cluster}.0", "removed")
    stdout, stderr = (pool_user.pool.root / path.lstrip("/") for path in (job.stdout, job.stderr))
    stdout.write_bytes(data := os.urandom(2 * CHUNK_BYTES + 5))
    stderr.write_bytes("\x1b]0;x\x07\tü\x9b".encode() + b"\xff\n")
    command = JOBTRAIL, "output", cluster, "--socket", pool_user.daemon.socket
    piped = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    assert (await piped.communicate())[0] == data
    with contextlib.ExitStack() as ends:
        ours, theirs = (ends.enter_context(open(end, "r+b", buffering=0)) for end in pty.openpty())
        await (await asyncio.create_subprocess_exec(*command, "--stderr", stdout=theirs)).wait()
        assert ours.read(1000).decode() == "\\x1b]0;x\\x07\tü\\x9b\\xff\r\n"
    stdout.unlink()
    assert (await pool_user.daemon.cli("output", cluster)).code == 4
