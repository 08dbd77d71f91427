"""Life as a service: its units, and what it owes to whatever supervises it."""
