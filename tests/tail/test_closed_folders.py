"""Folders that hide logs from a login that is not root, on this machine and over SSH."""

import contextlib
import os

from monitor.hosts.host import Host
from monitor.model.positions import LogPattern
from monitor.tail.closed_folders import ClosedFolders
from monitor.tail.patterns import expand
from tests.support.config_check import check_flags, said
from tests.support.daemon import eventually, run_command
from tests.support.other_user import NOBODY
from tests.support.sources import pool_login

TREE = """mkdir -p runs/open/deep runs/shut/deep runs/unlisted runs/unentered runs/lost+found
touch runs/open/job.log runs/shut/job.log runs/unlisted/job.log runs/unentered/job.log
chmod 0 runs/shut runs/open/deep runs/lost+found; chmod 111 runs/unlisted; chmod 444 runs/unentered"""
TOP = {"runs/shut", "runs/unlisted", "runs/unentered"}
CLOSED = {
    "runs/*/job.log": TOP,
    "runs/**": TOP | {"runs/open/deep"},
    "runs": TOP | {"runs/open/deep"},
    "runs/s*/deep/*.log": {"runs/shut"},
    "runs/o*/job.log": set(),
    "runs/*.log": set(),
    "runs/shut/*.log": {"runs/shut"},
}


async def closed_for_each_pattern(host, home):
    found = {text: (await expand([LogPattern(text, 0)], host, home)).closed for text in CLOSED}
    return {text: {os.path.relpath(path, home) for path in paths} for text, paths in found.items()}


@contextlib.contextmanager
def not_as_root():
    """Makes this process, and those that it starts, the user nobody for a while, if it is root."""
    is_root = os.geteuid() == 0
    if is_root:
        os.setresuid(NOBODY.pw_uid, NOBODY.pw_uid, 0)
    try:
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)


async def test_on_this_machine_only_the_closed_folders_that_could_hold_a_match_count(folder):
    folder.chmod(0o755)
    assert (await run_command("sh", "-ec", f"cd {folder}; umask 022; {TREE}")).code == 0
    host = Host()
    known = ClosedFolders(host.for_searches)
    # The modules that a search needs are imported while they can still be read.
    await closed_for_each_pattern(host, str(folder))
    with not_as_root():
        found = await closed_for_each_pattern(host, str(folder))
        await known.check(
            [f"{folder}/runs/unlisted"], [f"{folder}/runs/{name}" for name in ("shut/deep", "open", "no")]
        )
    await run_command("chmod", "-R", "u+rwx", folder)
    assert found == CLOSED
    assert known.paths == [f"{folder}/runs/shut", f"{folder}/runs/unlisted"]


async def test_over_ssh_the_same_folders_count_and_commands_say_so(pool, connect, daemon, folder):
    home = await pool.workdir()
    await pool.run(f"cd {home}; {TREE}")
    assert await closed_for_each_pattern(connect(**pool_login(pool, folder, "alice")), home) == CLOSED

    arguments = f"{home}/runs/*/job.log", *pool.ssh_arguments, "--poll-interval=off"
    code, lines = await check_flags(*arguments)
    assert code == 1 and f"failed: alice can't search {home}/runs/shut, " in said(lines, "logs")
    await daemon.start(*arguments)
    await daemon.client.refresh()
    assert f"can't read {home}/runs/shut: the folder is closed" in (await daemon.cli("jobs")).stderr
    await pool.run(f"chmod 755 {home}/runs/*")

    async def reads_all():
        [health] = (await daemon.client.refresh()).sources
        return (health.logs, health.problems) == (4, [])

    await eventually(reads_all)
