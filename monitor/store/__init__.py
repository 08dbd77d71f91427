"""Keeps jobs, events and positions in SQLite. All of jobtrail's SQL is here."""
