"""Help for every command, and completion in real shells."""

import os
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from monitor.cli import main
from tests.support.daemon import JOBTRAIL, jobtrail
from tests.support.logs import append, submit
from tests.support.packages import TOP
from tests.support.programs import need
from tests.support.recorded_schedd import ad


def commands(group=main, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else [(*path, name)]


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_every_command_has_an_example_with_its_own_flags_and_is_in_the_manual(words):
    shown = CliRunner().invoke(main, [*words, "--help"], prog_name="jobtrail", terminal_width=200)
    usage, _, example = shown.output.partition("Example")
    name = " ".join(words)

    assert shown.exit_code == 0 and f"jobtrail {name}" in example
    typed = example.partition(f"jobtrail {name}")[2].splitlines()[0].partition(" -- ")[0]
    assert all(word.partition("=")[0] in usage for word in typed.split() if word.startswith("--"))
    assert f"`{name}" in (TOP / "docs" / "cli.md").read_text()


async def offered(line, socket):
    words = ["jobtrail", *line.split(" ")]
    asked = {"_JOBTRAIL_COMPLETE": "bash_complete", "COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
    finished = await jobtrail(env=os.environ | asked | {"JOBTRAIL_SOCKET": str(socket)})
    assert (finished.code, finished.stderr) == (0, "")
    return [each.partition(",")[2] for each in finished.stdout.split()]


@pytest.mark.slow
async def test_the_daemon_offers_ids_batches_and_sources_but_nothing_that_a_shell_could_run(daemon, schedd):
    assert await offered("wait 1", daemon.socket) == []
    names = {"12.0": "scan", "12.1": "scan", "13.0": "s$(touch x)", "20.0": "other"}
    schedd.answer(queue=[ad(job, JobBatchName=name) for job, name in names.items()])
    await daemon.start()
    await daemon.client.refresh()
    expected = {
        "wait 1": ["12", "13"],
        "show 12.": ["12.0", "12.1"],
        "jobs local/2": ["local/20"],
        "watch --batch s": ["scan"],
        "report --source l": ["local"],
        "jobs --status held,fa": ["held,failed"],
    }
    assert {line: await offered(line, daemon.socket) for line in expected} == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shell", "set_up"),
    [
        ("bash --norc", 'eval "$(jobtrail completion bash)"'),
        ("zsh -f", 'autoload -U compinit; compinit -uD; eval "$(jobtrail completion zsh)"'),
        ("fish --no-config", "jobtrail completion fish | source"),
    ],
)
async def test_tab_completes_a_command_and_an_id(embedded, log, terminal, monkeypatch, shell, set_up):
    need(shell.split()[0])
    append(log, submit("4711.0"))
    await embedded.follow(log)
    monkeypatch.setenv("JOBTRAIL_SOCKET", str(embedded.socket))
    monkeypatch.setenv("PATH", f"{Path(JOBTRAIL).parent}:{os.environ['PATH']}")
    await terminal.tmux("new-session", "-d", "-x", 200, *shlex.split(shell))
    await terminal.tmux("send-keys", f"{set_up}; echo is set", "Enter")
    await terminal.has("^is set$")

    await terminal.tmux("send-keys", "jobtrail rep", "o", "Tab")
    await terminal.has("jobtrail report")
    await terminal.tmux("send-keys", "C-u", "jobtrail show 47", "Tab")
    await terminal.has("jobtrail show 4711")
