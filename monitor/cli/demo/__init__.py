"""Holds the user log that `jobtrail demo` shows, which was recorded on a real pool, and the code that plays it."""
