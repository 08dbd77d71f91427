"""The steps of `config check --connect`, which try the daemon's own parts for real, and change nothing."""
