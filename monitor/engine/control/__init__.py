"""Act on an access point, whatever its scheduler: submit, change jobs, and read their output."""
