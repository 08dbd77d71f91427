"""The `Backend` record: a broken one, one with only a poller, and one with several formats of log."""

import pytest

from monitor.daemon import config
from monitor.model.errors import UsageError
from monitor.schedulers.registry import is_job_id
from tests.support.backends import TOY_BACKEND, ToyScheduler, importable, install_backend
from tests.support.logs import append, execute, submit
from tests.support.sources import source

# Its second format is the line `#journal`, and then a line of a job, a cause and a time for each event.
TWO_FORMATS = """
from msgspec.structs import replace
from monitor.model.observations import Observation, ParseResult
from monitor.model.status import Cause
from monitor.schedulers.backend import LogFormat
from monitor.schedulers.registry import load_backend

def parse_journal(data, state, zone, modified):
    whole_lines = data[: data.rfind(b"\\n") + 1]
    state.offset += len(whole_lines)
    rows = [line.split() for line in whole_lines.decode().splitlines() if line != "#journal"]
    state.events += len(rows)
    return ParseResult([Observation(job=job, cause=Cause(cause), time=int(time)) for job, cause, time in rows], [])

JOURNAL = LogFormat("journal", lambda first_line: first_line == b"#journal", parse_journal)
BACKEND = replace(load_backend("htcondor"), log_formats=(*load_backend("htcondor").log_formats, JOURNAL))
"""


@pytest.fixture
def install(folder):
    """Installs code as the back end `mine`."""
    site = folder / "site"
    site.mkdir()
    with importable(site):
        yield lambda code: install_backend(site, "mine", code)


def load_config(folder, scheduler):
    (folder / "c.toml").write_text(source(scheduler=scheduler))
    return config.load(folder / "c.toml")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("raise SystemExit(3)", "SystemExit(3)"),
        ("", "has no attribute 'BACKEND'"),
        ("BACKEND = object()", "is not a Backend record"),
        (TOY_BACKEND.replace('    program="toystat",\n', ""), "Missing required argument 'program'"),
        (TOY_BACKEND.replace("re.compile(", "str("), "id_spellings must be compiled"),
        (TOY_BACKEND.replace('"lane"', '"cpus"'), "a submit option can't be named 'cpus'"),
        (TOY_BACKEND.replace('"lane", str', '"lane", float'), "must be a str, an int or a bool"),
        (TOY_BACKEND.replace("def list_queue", "def list_jobs"), "lacks list_queue"),
    ],
    ids=range(9),
)
def test_a_broken_back_end_is_a_config_error_and_spoils_no_other(install, folder, code, message):
    install(code)
    with pytest.raises(UsageError) as refusal:
        load_config(folder, "mine")
    for part in ("[sources.ap]", '"mine" (jobtrail_mine:BACKEND)', message):
        assert part in str(refusal.value).replace("\\'", "'")
    assert load_config(folder, "slurm").sources["ap"].scheduler == "slurm"
    assert is_job_id("1_7") and not is_job_id("1[x]")


def test_an_unknown_scheduler_is_a_config_error_that_names_the_known_ones(folder):
    with pytest.raises(UsageError, match=r'scheduler can\'t be "lsf". Choose from: .*htcondor.*slurm'):
        load_config(folder, "lsf")


async def test_a_back_end_with_no_controller_is_followed_and_refuses_the_rest(install, embedded, folder, monkeypatch):
    install(TOY_BACKEND.replace("    controller=ToyController,\n", ""))
    toy = ToyScheduler(folder / "toy")
    toy.set_jobs({"7.srv": "R"})
    monkeypatch.setenv("PATH", toy.path)
    await embedded.start_with(source(scheduler="mine"))
    assert await embedded.statuses("7") == ["running"]
    with pytest.raises(ValueError, match="ap runs mine, which has no `submit`"):
        await embedded.client.submit("true")
    with pytest.raises(ValueError, match="ap runs mine, which has no `remove`"):
        await embedded.client.remove("7")


async def test_each_file_keeps_its_own_parser_across_a_restart(install, embedded, folder):
    install(TWO_FORMATS)
    user_log, journal = folder / "job.log", folder / "runner.journal"
    append(user_log, submit("1.0"))
    # The choice of a parser waits for the whole first line.
    append(journal, b"#jour")
    await embedded.start_with(source(poll_interval="off", scheduler="mine", logs=[user_log, journal]))
    append(journal, b"nal\n2.0 submitted 1000\n")
    await embedded.client.refresh()
    await embedded.stop()

    append(user_log, execute("1.0"))
    append(journal, b"2.0 started 1001\n")
    await embedded.start()
    assert await embedded.statuses("1.0") == await embedded.statuses("2.0") == ["idle", "running"]
    assert (await embedded.source()).damaged_events == 0
