"""A real ssh-agent, and keys to put in it."""

import asyncio
import contextlib

import asyncssh

from tests.support.programs import need


@contextlib.asynccontextmanager
async def running_agent(socket, keys=()):
    """Runs an agent at this path that holds these keys, in this order."""
    need("ssh-agent", "ssh-add")
    process = await asyncio.create_subprocess_exec("ssh-agent", "-D", "-a", socket, stdout=asyncio.subprocess.PIPE)
    try:
        # The socket exists a moment before it takes connections. The agent prints its variables after both.
        await process.stdout.readline()
        async with asyncssh.connect_agent(str(socket)) as agent:
            for key in keys:
                await agent.add_keys([key])
        yield
    finally:
        process.terminate()
        await process.wait()


def new_key():
    return asyncssh.generate_private_key("ssh-ed25519")
