"""The forked `jobtrail` that most tests run behaves as the installed script does."""

import os
import signal

import pytest

from tests.support.daemon import JOBTRAIL, jobtrail, run_command
from tests.support.forked import ForkedProcess
from tests.support.logs import append, held, submit


@pytest.mark.parametrize(
    ("command", "code"), [("replay job.log", 0), ("replay --json /dev/stdin", 0), ("jobs --wrong", 2)]
)
async def test_both_give_the_same_output_and_exit_code(log, command, code):
    append(log, submit(), held(reason="größe"))
    options = {"cwd": log.parent, "env": os.environ | {"TZ": "Asia/Kathmandu"}, "stdin": log.read_bytes()}

    forked = await jobtrail(*command.split(), **options)

    assert forked == await run_command(JOBTRAIL, *command.split(), **options)
    assert forked.code == code


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
async def test_a_forked_daemon_takes_signals_and_is_gone_when_its_exit_code_is_known(daemon, log, number, code):
    await daemon.follow(log)

    assert isinstance(daemon.process, ForkedProcess)
    assert await daemon.stop(number) == code
    assert not os.path.exists(f"/proc/{daemon.process.pid}")


async def test_a_variable_that_python_reads_at_startup_gets_a_new_interpreter():
    finished = await jobtrail("--version", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})

    assert finished.code == 0 and "monitor.cli" in finished.stderr
