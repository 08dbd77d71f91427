"""Runs ended jobs again, for `rerun` and for policies."""
