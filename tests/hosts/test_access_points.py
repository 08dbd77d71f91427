"""The ways that real access points differ: login shells, where HTCondor is, whose jobs, and what time it is there."""

import asyncio
import contextlib
import glob
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.daemon import Daemon, eventually
from tests.support.sources import is_down, is_up, pool_login, source

# Each shell's file for every start, its file for a login, and how it adds to the PATH.
SHELLS = {
    "bash": (".bashrc", ".bash_profile", "export PATH=$PATH:/opt/htcondor"),
    "zsh": (".zshenv", ".zprofile", "path+=(/opt/htcondor)"),
    "tcsh": (".tcshrc", ".login", "setenv PATH ${PATH}:/opt/htcondor"),
    "fish": (".config/fish/config.fish", ".config/fish/conf.d/login.fish", "set -x PATH $PATH /opt/htcondor"),
}
AWKWARD_LOG = "it's a $HOME `id`; !x \\n*.log"


async def write(pool, user, name, text):
    await pool.run(f"mkdir -p $(dirname {name}); printf '%s\\n' {shlex.quote(text)} >{name}", f"{user}@ap")


@pytest.fixture
async def talkative_logins(pool):
    chatter = "echo Welcome; printf '[ no end of line'; sh -c 'echo Quota exceeded >&2'"
    for user, (always, _, _) in SHELLS.items():
        await write(pool, user, always, chatter)
    yield
    await pool.as_root("rm -f " + " ".join(f"/home/{user}/{name}" for user in SHELLS for name in SHELLS[user][:2]))


@pytest.fixture
async def hidden_condor_q(pool):
    await pool.as_root("mkdir -p /opt/htcondor; mv /usr/bin/condor_q /opt/htcondor")
    yield
    await pool.as_root("mv /opt/htcondor/condor_q /usr/bin")


async def submit(pool, user, *lines):
    """Returns the job's id. Start-up files may have printed before it."""
    description = "\n".join(["executable = /bin/false", "request_memory = 32", *lines, "queue"])
    script = f"echo; printf '%s\\n' {shlex.quote(description)} | condor_submit -terse"
    return (await pool.run(script, f"{user}@ap")).split()[-1]


async def test_every_login_shell_serves_even_if_it_prints(pool, daemon, folder, talkative_logins, transport):
    tables = [source(user, transport=transport, **pool_login(pool, folder, user)) for user in SHELLS]
    await daemon.start_with("".join(tables))
    await is_up(daemon)
    jobs = {user: await submit(pool, user, f"log = {AWKWARD_LOG}") for user in SHELLS}
    for user, job in jobs.items():
        await daemon.reaches(job, "failed", 120)
        last = (await daemon.events(job))[-1]
        assert (last.source, last.exit_code, last.via) == (user, 1, "log")
    assert "source is down" not in daemon.output


async def test_htcondor_is_found_once_a_login_shell_has_it(pool, daemon, folder, talkative_logins, hidden_condor_q):
    await daemon.start_with("".join(source(user, **pool_login(pool, folder, user)) for user in SHELLS))
    await is_down(daemon, saying="condor_q is not on this host's PATH")
    for user, (_, at_login, line) in SHELLS.items():
        await write(pool, user, at_login, f"status is-login; and {line}" if user == "fish" else line)
    await is_up(daemon)
    for job in [await submit(pool, user) for user in SHELLS]:
        await daemon.reaches(job, "failed", 120)


async def test_htcondor_is_found_after_setup_in_the_login_shells_own_words(pool, daemon, folder, hidden_condor_q):
    tables = [source(user, setup=line, **pool_login(pool, folder, user)) for user, (*_, line) in SHELLS.items()]
    wrong = source("wrong", setup="module load htcondor", **pool_login(pool, folder, "bash"))
    await daemon.start_with("".join(tables) + wrong)
    await is_up(daemon, *SHELLS)
    assert "module: command not found" in (await is_down(daemon, "wrong", saying="PATH")).reason


async def test_owners_chooses_whose_jobs_are_followed(pool, daemon, folder):
    jobs = {await submit(pool, user, "hold = true"): user for user in ("zsh", "fish", "tcsh")}
    choices = {"default": [], "named": ["fish", "tcsh"], "all": ["*"], "odd": ['x" || true || "', "$(id)'\\x"]}
    login = pool_login(pool, folder, "zsh")
    await daemon.start_with("".join(source(name, owners=owners, **login) for name, owners in choices.items()))
    await is_up(daemon)

    async def owners_seen():
        return {name: {job.owner for job in (await daemon.jobs(*jobs, source=name)).values()} for name in choices}

    expected = {"default": {"zsh"}, "named": {"fish", "tcsh"}, "all": {"zsh", "fish", "tcsh"}, "odd": set()}
    assert await owners_seen() == expected
    await pool.as_root(f"condor_rm {' '.join(jobs)}")
    await eventually(lambda: has_count(daemon, jobs, "removed", 6))
    assert await owners_seen() == expected


async def has_count(daemon, jobs, status, count):
    return [event.to for event in await daemon.events(*jobs)].count(status) == count


async def test_watching_writes_nothing_on_the_access_point(pool, daemon, folder):
    job = await submit(pool, "bash", "hold = true", "log = quiet.log")
    await pool.as_root("touch /run/before")
    await daemon.start_with(source(setup="true", logs=["~/**/*.log"], **pool_login(pool, folder, "bash")))
    await daemon.reaches(job, "held")
    await daemon.client.refresh()
    await daemon.stop()
    # A folder's time also gives away a file that was made and deleted.
    places = "/tmp /var/tmp /home/bash"
    assert await pool.as_root(f"find {places} -newer /run/before; find / -xdev -user bash -newer /run/before") == ""
    await pool.run(f"condor_rm {job}", "bash@ap")


@pytest.fixture
async def in_kathmandu(pool):
    async def move_to(zone):
        restart = "pkill -KILL -x condor_schedd; until condor_q; do sleep 0.5; done"
        await pool.as_root(f"ln -sf /usr/share/zoneinfo/{zone} /etc/localtime; {restart}")

    await move_to("Asia/Kathmandu")
    yield
    await move_to("UTC")


async def test_times_are_the_access_points_in_any_zone_and_whatever_our_clock_says(pool, folder, in_kathmandu):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("libfaketime is not installed")
    fake = {"LD_PRELOAD": libraries[0], "FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1", "TZ": "EST5"}
    old = await submit(pool, "zsh", "hold = true", "log = old.log")
    daemons = {}
    async with contextlib.AsyncExitStack() as stack:
        for hours in (-3, 3):
            (folder / str(hours)).mkdir()
            daemon = daemons[hours] = Daemon(folder / str(hours))
            stack.push_async_callback(daemon.stop)
            stack.push_async_callback(daemon.client.close)
            daemon.env = fake | {"FAKETIME": f"{hours:+}h"}
            # An event in the second that watching begins in is not backfill.
            await pool.run("sleep 2")
            await daemon.start_with(source(**pool_login(pool, folder, "zsh")))
            await is_up(daemon)
        began = datetime.now(UTC) - timedelta(seconds=1)
        logged, unlogged = await submit(pool, "zsh", "log = new.log"), await submit(pool, "zsh")
        for hours, daemon in daemons.items():
            await asyncio.gather(*(daemon.reaches(job, "failed", 120) for job in (logged, unlogged)))
            assert abs((await daemon.source()).last_poll - began - timedelta(hours=hours)) < timedelta(minutes=30)
            assert await daemon.statuses(logged) == ["idle", "running", "failed"]
            for event in await daemon.events(logged, unlogged):
                assert began <= event.time <= datetime.now(UTC) and not event.backfill
            assert {event.backfill for event in await daemon.events(old)} == {True}
    await pool.run(f"condor_rm {old}", "zsh@ap")
