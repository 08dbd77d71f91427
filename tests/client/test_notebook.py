"""The examples of docs/python.md in a real Jupyter kernel."""

import re
import signal

import pytest
from jupyter_client.manager import AsyncKernelManager

from tests.support.packages import TOP

pytestmark = pytest.mark.slow


@pytest.fixture
async def notebook(daemon, folder):
    """A kernel whose environment names a daemon on `local`, and a function that runs a cell in it."""
    await daemon.start("--scheduler", "local")
    kernel = AsyncKernelManager(transport="ipc", ip=str(folder / "kernel"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JOBTRAIL_SOCKET", str(daemon.socket))
        await kernel.start_kernel(cwd=folder)
    channel = kernel.client()
    channel.start_channels()

    async def run(code, on_output=lambda: None):
        printed = []

        def keep(message):
            if message["msg_type"] in ("stream", "error"):
                printed.append(message["content"].get("text") or message["content"]["ename"])
                on_output()

        await channel.execute_interactive(code, output_hook=keep, timeout=100)
        return "".join(printed)

    try:
        await channel.wait_for_ready(100)
        yield kernel, run
    finally:
        channel.stop_channels()
        await kernel.shutdown_kernel(now=True)


async def test_each_example_prints_what_the_page_says_and_the_stop_button_ends_a_subscription(notebook):
    kernel, run = notebook
    page = (TOP / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(examples) == page.count("```python") > 3

    for code, printed in examples:
        assert await run(code) == printed

    kinds = await run("print(*(table[name].dtype.kind for name in ['exit_code', 'run_seconds', 'ended_at']))")
    assert kinds == "i i M\n"
    endless = "for event in client.subscribe(status='failed'): print(event.to, end='', flush=True)"
    stops = [lambda: None, lambda: kernel.provisioner.process.send_signal(signal.SIGINT)]
    assert await run(endless, lambda: stops.pop()()) == "failedKeyboardInterrupt"
    assert await run("print(client.summary().total)") == "3\n"
