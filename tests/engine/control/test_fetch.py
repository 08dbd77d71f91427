"""`fetch`, from the local back end on a host that is reached by SSH."""

import os
import re

import pytest

pytestmark = pytest.mark.slow


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


async def test_any_name_comes_back_and_a_second_fetch_brings_only_what_has_changed(workstation):
    made, to = workstation.home / "made", workstation.laptop / "to"
    (made / "deep").mkdir(parents=True)
    names = ["-rf", ".hidden", "a\nb $(x) 'q' %41 \\n", os.fsdecode(b"caf\xe9"), "long" * 50, "deep/x"]
    for name in names:
        (made / name).write_text("old")
    os.link(made / "-rf", made / "hard")
    (made / "soft").symlink_to("deep/x")
    (made / "deep" / "x").chmod(0o4755)
    [job] = await workstation.run("echo out; echo err >&2", stdout="log", stderr="made/../made/log")

    assert (await workstation.client.fetch(job.job, to=to, files="mad?")).success
    expected = {f"made/{name}": "old" for name in [*names, "hard", "soft"]} | {"log": "out\n", "log~2": "err\n"}
    assert contents(to / job.job) == expected
    assert (to / job.job / "made" / "deep" / "x").stat().st_mode & 0o4100 == 0o100

    (made / ".hidden").write_text("new")
    again = await workstation.client.fetch(job.job, to=to, files="made")
    assert [file.path for file in again.files if file.is_new] == [f"{to}/{job.job}/made/.hidden"]
    assert contents(to / job.job) == expected | {"made/.hidden": "new"}


async def test_what_is_not_fetched_is_named_and_the_rest_arrives(workstation):
    first, second = await workstation.run("echo out", count=2, batch="b")
    os.unlink(second.stdout)
    [waiting] = (await workstation.client.submit("sleep", "600", batch="b")).ids
    to = workstation.laptop / "to"

    done = await workstation.daemon.cli("fetch", "--batch", "b", "--to", to)

    assert done.code == 1 and done.stdout == f"Fetched 3 files (4 B) to {to}.\n"
    assert re.search(rf"box/{waiting}.0 was left out: it is (idle|running)", done.stderr)
    assert f"box/{second.job}: {second.stdout} is not there" in done.stderr
    unmatched = await workstation.daemon.cli("fetch", first.job, "--to", to, "--file", "*.root", "--json")
    assert (unmatched.code, unmatched.records[-1]["kind"]) == (1, "missing")
    for arguments, code in {("99",): 4, (): 2, ("1", "--file", "../x"): 2, ("1", "--to", "/dev/null/x"): 2}.items():
        assert (await workstation.daemon.cli("fetch", "--to", to, *arguments)).code == code
    await workstation.client.remove(waiting)


async def test_links_in_the_target_are_not_written_through(workstation):
    first, second = await workstation.run("echo out", count=2)
    to, outside = workstation.laptop / "to", workstation.laptop / "outside"
    (to / second.job).mkdir(parents=True)
    outside.mkdir()
    (outside / "victim").write_text("mine")
    (to / first.job).symlink_to(outside)
    (link := to / second.job / os.path.basename(second.stdout)).symlink_to(outside / "victim")

    fetched = await workstation.client.fetch("1", to=to)

    assert {(note.job, note.kind) for note in fetched.notes} == {(first.job, "failed")}
    assert (contents(outside), link.read_text()) == ({"victim": "mine"}, "out\n")


async def test_a_file_that_is_cut_off_is_not_left_behind_and_comes_with_the_next_fetch(workstation, ssh_server):
    size, to = 150_000_000, workstation.laptop / "to"
    [job] = await workstation.run(f"truncate -s {size} /dev/stdout")
    connection = ssh_server.connections[-1]

    cut = await workstation.client.fetch(job.job, to=to, on_progress=lambda at: at.done_bytes and connection.abort())

    assert not cut.success and "did not arrive: The connection ended" in cut.notes[0].detail
    assert not contents(to)
    os.truncate(job.stdout, 5)
    assert (await workstation.client.fetch(job.job, to=to)).success
    assert sorted(contents(to).values()) == ["", "\0" * 5]


async def test_two_sources_with_one_id_do_not_collide(workstation):
    await workstation.start("[sources.here]", 'scheduler = "local"')
    for source in ("box", "here"):
        await workstation.run(f"echo {source}", source=source, batch="b", stdout="out", workdir="~")
    await workstation.client.fetch(batch="b", to=workstation.laptop)
    assert contents(workstation.laptop).items() >= {"box/1.0/out": "box\n", "here/1.0/out": "here\n"}.items()


async def test_a_terminal_shows_progress(workstation, terminal):
    [job] = await workstation.run("truncate -s 50G /dev/stdout")
    await terminal.start("fetch", job.job, "--to", workstation.laptop, "--socket", workstation.daemon.socket)
    await terminal.has(r"Fetching 2 files \(50 GiB\) .* \d+%")
    await terminal.tmux("send-keys", "C-c")
    await terminal.shows("ended with 130")
    assert not contents(workstation.laptop)
