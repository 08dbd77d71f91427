"""The small campaign that `jobtrail demo` runs: its config, its program, and the steps that show it."""
