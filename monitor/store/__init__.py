"""Jobs, events and positions in SQLite."""
