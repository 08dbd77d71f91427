"""The delivery loop, and one file per sink."""
