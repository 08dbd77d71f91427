"""The config file, and how flags combine with it."""

import asyncio
import contextlib
import os
import re
from pathlib import Path

import pytest

from monitor import Client
from monitor.daemon import config
from monitor.model.times import parse_duration
from tests.support.api import assert_refused, health_is, jsonl_sink, lines_of, logs_only
from tests.support.daemon import JOBTRAIL, eventually, jobtrail
from tests.support.logs import append, whole_life
from tests.support.packages import TOP

EXAMPLE = TOP / "config" / "jobtrail.toml"


@pytest.fixture
def load(folder):
    def load(text):
        (folder / "c.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return config.load(folder / "c.toml")

    return load


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (90, 90),
        (0.5, 0.5),
        ("90", 90),
        ("90s", 90),
        ("5m", 300),
        ("1.5 H", 5400),
        ("30d", 2592000),
        ("48:01:02", 172862),
    ],
)
def test_a_duration_is_seconds_a_unit_or_a_clock_time(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-5", "5ms", "1h30m", "1,5h", "10:00", "00:61:00", "inf", float("nan"), "9" * 400]
)
def test_anything_else_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_an_empty_file_gives_the_defaults_in_systemds_folders_else_xdgs(load, folder, monkeypatch):
    assert load("").daemon.state_dir == folder / ".local/state/jobtrail"
    monkeypatch.setenv("STATE_DIRECTORY", f"{folder}/lib/jobtrail:{folder}/second")
    monkeypatch.setenv("RUNTIME_DIRECTORY", f"{folder}/run/jobtrail")

    daemon = load("").daemon

    assert (daemon.state_dir, daemon.socket) == (folder / "lib/jobtrail", folder / "run/jobtrail/jobtrail.sock")
    assert daemon.retention_seconds == 30 * 86400


def test_local_paths_start_at_the_file_or_home_and_remote_ones_are_left_to_the_host(load, folder, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    logs = 'logs = ["runs/*.log", "~/a.log"]'

    loaded = load(f'[daemon]\nstate_dir = "~/s"\n[sources.here]\n{logs}\n[sources.there]\nssh = "ap"\n{logs}')

    assert loaded.daemon.state_dir == Path("/home/me/s")
    assert loaded.sources["here"].logs == [f"{folder}/runs/*.log", "/home/me/a.log"]
    assert loaded.sources["there"].logs == ["runs/*.log", "~/a.log"]


def test_a_file_from_a_windows_editor_reads_the_same(load):
    text = '[sources.ap]\nssh = "me@ap"\npoll_interval = "OFF"\n'

    assert load("\ufeff" + text.replace("\n", "\r\n")) == load(text)
    assert load(text).sources["ap"].poll_seconds is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[source.ap]", 'the top level has no key "source". Did you mean "sources"?'),
        ('[daemon]\nretension = "1d"', '[daemon] has no key "retension". Did you mean "retention"?'),
        ("daemon = 5", "[daemon]: Expected a table"),
        ("[daemon]\nretention = 0", "at least 1s"),
        ("[daemon]\nretention = 12:00:00", '[daemon] retention: Expected a duration such as "90s"'),
        ('[daemon]\nstate_dir = ""', "[daemon] state_dir: Expected a path"),
        ('[daemon]\nsocket_group = "no-such-group"', 'no group "no-such-group"'),
        ('[sources]\nssh = "ap"', "such as [sources.main]"),
        ('[[sources]]\nssh = "ap"', "such as [sources.main]"),
        ('[sources."a/b"]', 'name "a/b"'),
        ('[sources.ap.example.org]\nssh = "ap"', 'has no key "example"'),
        ('[sources.ap]\nlogs = "a.log"', "[sources.ap] logs: Expected a list in [brackets], got text in quotes."),
        ('[sources.ap]\nlogs = [""]', "not a path"),
        ('[sources.ap]\nssh = "-oProxyCommand=x"', "not an SSH host"),
        ('[sources.ap]\nssh_config = "absent"', "Can't read the ssh_config"),
        ('[sources.ap]\nscheduler = "condor"', 'Did you mean "htcondor"?'),
        ('[sources.ap]\nshedd = "a"', 'has no key "shedd". Did you mean "schedd"?'),
        ("[sources.ap]\noptions = {}", 'has no key "options"'),
        ("[sources.ap]\nschedd = 10", "[sources.ap] schedd: Expected text in quotes."),
        ('[sources.ap]\nschedd = "a, b"', "schedd can't be 'a, b'. Give one name"),
        ('[sources.ap]\npool = "-debug"', "pool can't be '-debug'"),
        ('[sources.ap]\nscheduler = "slurm"\nschedd = "a"', "slurm has no schedd"),
        ('[sources.ap]\ntransport = "pigeon"', "Choose from: asyncssh, openssh."),
        ('[sources.ap]\ntimezone = "Chicago"', "America/Chicago"),
        ('[sources.ap]\npoll_interval = "1 minute"', '[sources.ap]: "1 minute" is not a duration'),
        ("[sinks.a]", 'needs a key "type"'),
        ('[sinks.a]\ntype = "json"', 'Did you mean "jsonl"?'),
        ('[sinks.a]\ntype = "jsonl"', "[sinks.a]: needs the key `path`."),
        ('[sinks.a]\ntype = "log"\npath = "a"', '[sinks.a] has no key "path"'),
        ('[sinks.a]\ntype = "log"\non = ["fail"]', 'Did you mean "failed"?'),
        ('[sinks]\na = {type = "jsonl", path = "x"}\nb = {type = "jsonl", path = "./x"}', "path of another sink"),
        ("[daemon]\nretention = 30d", "line 2"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("a = " + "9" * 5000, "not valid TOML"),
        ("[daemon]".encode("utf-16"), "Save it as UTF-8"),
        ("#" * (4 * 2**20 + 1), "too large"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_mistake_is_named_with_its_file_in_one_line(load, folder, text, words):
    with pytest.raises(ValueError, match=re.escape(words)) as raised:
        load(text)

    assert str(raised.value).startswith(f"{folder}/c.toml: ") and "\n" not in str(raised.value)


async def test_config_check_passes_the_example_and_says_what_it_sets_up():
    result = await jobtrail("config", "check", EXAMPLE)

    assert (result.code, result.stderr) == (0, "")
    assert "htcondor on this machine, polled every 30 s" in result.stdout


def test_the_example_shows_every_key_and_is_valid_with_all_of_them_on(load, folder):
    (folder / ".ssh").mkdir()
    (folder / ".ssh/config").touch()
    text = re.sub(r"(?m)^#(?=\S)", "", EXAMPLE.read_text())

    assert list(load(text).sinks) == ["problems", "archive", "mail"]
    assert "\n[sources.ap.submit]\n" in text
    source_keys = {*config.SourceConfig.__struct_fields__, "schedd", "pool"} - {"options", "submit"}
    for key in (*config.DaemonConfig.__struct_fields__, *source_keys):
        assert f"\n{key} = " in text


@pytest.mark.slow
async def test_the_units_command_runs_the_example_in_the_folders_that_systemd_gives(schedd, folder):
    [line] = re.findall(r"(?m)^ExecStart=(.*)", (EXAMPLE.parents[1] / "systemd" / "jobtrail.service").read_text())
    installed = {"/opt/jobtrail/bin/jobtrail": JOBTRAIL, "/etc/jobtrail/jobtrail.toml": EXAMPLE}
    command = [installed.get(word, word) for word in line.split()]
    folders = {"STATE_DIRECTORY": f"{folder}/lib/jobtrail", "RUNTIME_DIRECTORY": f"{folder}/run/jobtrail"}

    process = await asyncio.create_subprocess_exec(*command, env=os.environ | schedd.env | folders)
    try:
        async with Client(folder / "run/jobtrail/jobtrail.sock") as client:

            async def answers():
                with contextlib.suppress(ConnectionError):
                    return await client.refresh()

            health = await eventually(answers)
    finally:
        process.terminate()

    assert await process.wait() == 0 and (folder / "lib/jobtrail/jobtrail.db").exists()
    assert [(source.name, source.status) for source in health.sources] == [("ap", "up")]


async def test_flags_override_the_file_and_logs_join_its_local_source(daemon, log, folder):
    append(log, whole_life("1.0"))
    append(folder / "more.log", whole_life("2.0"))
    settings = '[daemon]\nstate_dir = "unused"\nsocket = "unused.sock"\n'
    (folder / "c.toml").write_text(settings + logs_only(log, name="mine").replace('"off"', '"5s"'))

    await daemon.start(folder / "more.log", "--config", folder / "c.toml", "--poll-interval", "off")
    [source] = (await daemon.client.refresh()).sources

    assert (source.name, source.status, source.last_poll) == ("mine", "up", None)
    assert list(await daemon.jobs()) == ["1.0", "2.0"] and not list(folder.glob("unused*"))


async def test_config_check_shows_and_checks_the_socket_that_run_would_use(folder, monkeypatch):
    (folder / "c.toml").write_text('[daemon]\nsocket = "/' + "long" * 30 + '"')

    monkeypatch.setenv("JOBTRAIL_SOCKET", "/short.sock")
    short = await jobtrail("config", "check", folder / "c.toml")
    monkeypatch.setenv("JOBTRAIL_SOCKET", "/" + "long" * 30)
    long = await jobtrail("config", "check", EXAMPLE)

    assert short.code == 0 and re.search(r"socket +/short.sock", short.stdout)
    assert_refused(long, 2, "too long")


async def test_a_sinks_id_selects_only_the_sources_that_spell_ids_in_that_way(embedded, log, folder):
    append(log, whole_life("1.7"))
    sinks = jsonl_sink(folder / "slurm.jsonl", "slurm") + 'id = "1_7"\non = "completed"\n'
    sinks += jsonl_sink(folder / "htcondor.jsonl", "htcondor") + 'id = "1.7"\non = "completed"\n'
    unreachable_slurm = '[sources.hpc]\nscheduler = "slurm"\nsetup = "exit"\n'

    await embedded.start_with(logs_only(log) + unreachable_slurm + sinks)
    await health_is(embedded, lambda health: not any(sink.lag for sink in health.sinks))

    assert [line["to"] for line in lines_of(folder / "htcondor.jsonl")] == ["completed"]
    assert not (folder / "slurm.jsonl").exists()
