"""`config check --connect`: the folders of the store and the socket."""

import errno
import os
import resource
import sqlite3

import pytest

from monitor.cli.checks.store import check_store
from monitor.daemon.config import DaemonConfig
from monitor.store import file_system


def results(folder):
    settings = DaemonConfig(state_dir=folder / "a b/state", socket=folder / "a b/state/jobtrail.sock")
    return [f"{each.step} {each.verdict}: {each.text}" for each in check_store(settings)]


@pytest.mark.parametrize(
    ("mounted", "expected"),
    [
        ("/dev/sda on {} type xfs (rw)", "store ok: on xfs"),
        ("fs:/home on {} type nfs4 (rw,local_lock=all)", "nfs4, a network file system"),
        ("//me@fs/home on {} (smbfs, nodev)", "smbfs, a network file system"),
        ("AFS on {} type afs (rw)", "token has expired"),
        ("tmpfs on {} type tmpfs (rw)", "a reboot would lose"),
    ],
)
def test_the_file_system_is_named(folder, monkeypatch, mounted, expected):
    (folder / "a b").mkdir()
    listing = f"/dev/root on / type ext4 (rw)\n{mounted.format(folder / 'a b')}\nx on {folder}/a type gpfs (rw)"
    (folder / "mount").write_text(f"#!/bin/sh\necho '{listing}'")
    (folder / "mount").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    assert expected in results(folder)[0]


def test_a_file_in_the_way_fails_both(folder):
    (folder / "a b").touch()
    store, *_, socket = results(folder)
    assert "store failed" in store and "Not a directory" in store and "socket failed" in socket


def test_a_store_that_another_host_uses_is_a_warning(folder):
    (folder / "a b/state").mkdir(parents=True)
    (folder / "a b/state/jobtrail.owner").write_text("login9\n")
    assert "store warning: jobtrail on login9" in results(folder)[1]


def test_a_folder_that_can_hold_a_store_is_left_empty(folder):
    assert (file_system.why_unfit_for_store(folder), os.listdir(folder)) == (None, [])


def test_a_file_system_without_room_for_the_write_ahead_log(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        problem = file_system.why_unfit_for_store(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "can't write with its write-ahead log" in problem


def test_a_file_system_that_cannot_share_memory(folder, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **more: connect(f"file:{path}?vfs=unix-none", uri=True, **more)
    )
    assert "can't use its write-ahead log" in file_system.why_unfit_for_store(folder)


def test_locks_that_are_refused_or_do_nothing(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert "can't be locked there (No locks available)" in file_system.why_unfit_for_store(folder)
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    assert "keeps nobody out" in file_system.why_unfit_for_store(folder)
