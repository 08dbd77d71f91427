"""The store's tests run under the limit of SQLite before 3.32, whose statements take at most 999 variables."""

import sqlite3

import pytest


@pytest.fixture(autouse=True)
def _limit_of_old_sqlite(monkeypatch):
    connect = sqlite3.connect

    def connect_with_limit(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_limit)
