"""Whose folders systemd's variables name."""

import os

import pytest

from monitor.model import locations


@pytest.fixture
def given(folder, monkeypatch):
    (folder / "other").mkdir()
    for variable in ("STATE_DIRECTORY", "RUNTIME_DIRECTORY"):
        monkeypatch.setenv(variable, str(folder / "other"))
    monkeypatch.setenv("SYSTEMD_EXEC_PID", "1")
    return folder / "other"


def test_folders_inherited_from_another_service_are_left_alone(given, folder):
    own = folder / ".local/state/jobtrail"
    assert (locations.state_dir(), locations.daemon_socket()) == (own, own / "jobtrail.sock")


def test_a_unit_of_any_name_that_starts_us_keeps_its_folders(given, monkeypatch):
    monkeypatch.setenv("SYSTEMD_EXEC_PID", str(os.getpid()))
    assert (locations.state_dir(), locations.daemon_socket()) == (given, given / "jobtrail.sock")


def test_a_store_that_is_already_there_is_kept_and_a_client_finds_its_daemon(given):
    for name in ("jobtrail.db", "jobtrail.sock"):
        (given / name).touch()
    assert (locations.state_dir(), locations.client_socket()) == (given, given / "jobtrail.sock")
