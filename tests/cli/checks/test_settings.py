"""`config check`: the flags of `run`, and values that are taken literally."""

import pytest

from monitor.daemon.config import load
from monitor.daemon.config.mistakes import find_mistakes
from tests.support.config_check import check_flags, said
from tests.support.daemon import jobtrail
from tests.support.logs import append, whole_life
from tests.support.sources import source


def mistakes(folder, text):
    (folder / "c.toml").write_text(text)
    return find_mistakes(load(folder / "c.toml"))


@pytest.mark.parametrize("login", [{}, {"ssh": "ap"}])
def test_each_log_that_only_a_shell_would_understand_is_named_with_its_cure(folder, login):
    cures = {
        "Write ~": ["$HOME/runs/*.log", "/scratch/${USER}/a.log", "`pwd`/a.log", "$(pwd)/a.log"],
        "Write *": ["job.$(Cluster).log", "slurm-%j.log"],
        "Braces": ["runs/{a,b}/*.log", "run{1..9}.log"],
        "one path": ["a.log, b.log", "a.log b.log", "~/a ~/b", "/a,/b", "a.log:b.log"],
        "Only a ~/": ["~nobody-at-all/a.log", "/home/me/~/a.log"],
        "space": [" ~/a.log", "a.log "],
        "quotes": ["'runs/*.log'"],
        "name a host": ["me@ap:/home/me/a.log", "ap:~/a.log"],
        "It is a glob": [r"runs/.*\.log", r"my\ runs/a.log", "@(a|b).log", "[^a]*.log"],
    }
    for cure, logs in cures.items():
        found = mistakes(folder, source(logs=logs, **login))
        assert [cure in each for each in found] == [True] * len(logs), found


def test_unusual_names_that_can_be_meant_pass(folder):
    logs = ["~/runs/**/*.log", "~", "my runs/a.log", "m=1,n=2/job.log", "12:30/a.log", "[$]x/a.log", "a[0-9].log", "a~"]
    (real := folder / "$real").mkdir()
    text = source("far", ssh="ap", logs=logs, owners=["*", "a.b-c", "me@example.org"])
    assert mistakes(folder, text + source("here", logs=[*logs, real / "later/*.log"])) == []


def test_owners_folders_and_the_filters_of_sinks_are_checked_too(folder):
    owners = ["alice, bob", "alice bob", "ali*", "$USER", "", " alice"]
    assert len(mistakes(folder, source(owners=owners))) == len(owners)
    text = '[daemon]\nstate_dir = "$HOME/s"\n[sources.ap.submit]\nworkdir = "$SCRATCH"\n'
    text += '[sinks.a]\ntype = "jsonl"\npath = "$HOME/a"\nowner = "a,b"\nlog = "runs/*.log"\nbatch = "$NAME"\n'
    keys = [each.split()[1] for each in mistakes(folder, text)]
    assert keys == ["state_dir", "workdir", "owner", "batch", "log", "path"]


@pytest.mark.slow
async def test_a_mistake_fails_the_check_and_is_logged_by_a_daemon_that_still_runs(daemon, folder):
    await daemon.start_with(source(poll_interval="off", logs=["$HOME/runs/*.log"], owners=["alice, bob"]))
    result = await jobtrail("config", "check", folder / "jobtrail.toml")
    assert result.code == 1
    for text in (result.stdout, daemon.output):
        assert "Write ~ for the home folder" in text and "It is read as one name" in text


@pytest.mark.slow
async def test_the_flags_of_run_need_no_file_and_nothing_is_left_behind(folder, log):
    append(log, whole_life())
    before = set(folder.rglob("*"))
    code, lines = await check_flags(log, "--poll-interval", "off", "--state-dir", folder / "new/state")
    assert (code, said(lines, "logs")) == (0, "ok: 1 file readable")
    assert said(lines, "store") and set(folder.rglob("*")) == before


@pytest.mark.slow
async def test_flags_add_to_a_file_and_a_short_poll_interval_is_a_warning(folder):
    (folder / "c.toml").write_text(source(ssh="ap", poll_interval="1m"))
    result = await jobtrail(
        "config", "check", folder / "c.toml", "b.log", "--ssh=ap", "--schedd=*", "--poll-interval=2"
    )
    assert result.code == 0
    assert [line.split() for line in result.stdout.splitlines()[4:6]] == [["schedd", "*"], ["log", "b.log"]]
    assert "poll_interval is 2 s, which is too short" in result.stdout
